"""The `judge` auditor: a language model reads the prefix. docs/reference/judge.md describes it."""
