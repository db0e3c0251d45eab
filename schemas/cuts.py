"""The marks that an SDK leaves where it had to cut a value to fit an event."""

import re
from typing import Any

_WHOLE = ("[cut]", "[too large]", "[items cut]")
_WITHIN = re.compile(r"\[[\d,]{1,20} (?:characters|items) cut\]")


def is_cut(value: Any) -> bool:
    """Whether any part of a JSON value is missing."""
    if isinstance(value, str):
        return value in _WHOLE or (" cut]" in value and _WITHIN.search(value) is not None)
    if isinstance(value, dict):
        return any(map(is_cut, value)) or any(map(is_cut, value.values()))
    return isinstance(value, list) and any(map(is_cut, value))
