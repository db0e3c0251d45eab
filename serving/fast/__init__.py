"""The `fast` auditor."""
