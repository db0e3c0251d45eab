"""Breaks a running Forewarn while agents use it, and then checks its history: docs/chaos.md."""
