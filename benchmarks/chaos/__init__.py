"""Breaks a running Forewarn while agents use it, and checks its history: docs/figures.md."""
