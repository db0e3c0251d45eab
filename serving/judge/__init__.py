"""The `judge` auditor: a language model reads the prefix. docs/judge.md describes it."""
