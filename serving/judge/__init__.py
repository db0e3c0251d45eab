"""The `judge` auditor: a language model reads the prefix."""
