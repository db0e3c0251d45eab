"""The error that users see."""


class ForewarnError(Exception):
    """A fault that the user can act on. Its message names the cause and is shown as one line."""
