"""Values that were cut to fit an event, and the marks that show where."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from forewarn.schemas import limits

_WHOLE = ("[cut]", "[too large]", "[items cut]")
_WITHIN = re.compile(r"\[[\d,]{1,20} (?:characters|items) cut\]")
_PART_OF_A_WORD = re.compile(r"\A[\w.+/=-]{1,400}(?=[^\w.+/=-])")
_MARK_BYTES = 40
_LEAST_SHARE = 100


def is_cut(value: Any) -> bool:
    """Whether any part of a JSON value is missing."""
    if isinstance(value, str):
        return value in _WHOLE or (" cut]" in value and _WITHIN.search(value) is not None)
    if isinstance(value, dict):
        return any(map(is_cut, value)) or any(map(is_cut, value.values()))
    return isinstance(value, list) and any(map(is_cut, value))


def json_size(value: Any) -> int:
    return len(msgspec.json.encode(value))


def ends_of(text: str, length: int) -> tuple[str, str]:
    """They hold no part of a word, since half of a secret cannot be recognised and masked."""
    ends = text[:length][::-1], text[len(text) - length :]
    head, tail = (_PART_OF_A_WORD.sub("", end) for end in ends)
    return head[::-1], tail


def cut_to(value: Any, size: int) -> Any:
    """A JSON value within so many bytes. Its short parts stay whole, and a text keeps its ends."""
    if (whole := json_size(value)) <= size:
        return value
    if size < _LEAST_SHARE or not isinstance(value, str | list | dict):
        return "[cut]"
    if isinstance(value, str):
        half, text = len(value) // 2, value
        while whole > size:
            half = half * (size - _MARK_BYTES) // whole
            head, tail = ends_of(value, half)
            text = f"{head}[{len(value) - len(head) - len(tail):,} characters cut]{tail}"
            whole = json_size(text)
        return text
    if isinstance(value, list):
        items = _shares(((1, item) for item in value), size)
        return items + [f"[{len(value) - len(items):,} items cut]"] * (len(items) < len(value))
    parts = ((json_size(key) + 2, item) for key, item in value.items())
    fields = dict(zip(value, _shares(parts, size), strict=False))
    return fields | ({"[items cut]": len(value) - len(fields)} if len(fields) < len(value) else {})


def cut_below(value: Any, levels: int = limits.NESTING) -> Any:
    """Without what is nested deeper than an event allows."""
    if not isinstance(value, list | dict):
        return value
    if not levels:
        return "[cut]"
    if isinstance(value, list):
        return [cut_below(item, levels - 1) for item in value]
    return {key: cut_below(item, levels - 1) for key, item in value.items()}


def _shares(parts: Iterable[tuple[int, Any]], size: int) -> list[Any]:
    """The first parts that there is room for. The large ones share what the small ones leave.

    Each comes with the bytes that its key and its comma take.
    """
    kept, sizes = [], []
    room = spare = size - _MARK_BYTES
    for around, part in parts:
        own = json_size(part)
        if (spare := spare - around - min(own, _LEAST_SHARE)) < 0:
            break
        room -= around
        kept.append(part)
        sizes.append(own)
    for done, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        share = min(sizes[at], room // (len(sizes) - done))
        kept[at] = cut_to(kept[at], share)
        room -= share
    return kept
