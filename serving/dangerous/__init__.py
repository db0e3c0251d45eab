"""The built-in rule `dangerous-command`."""
