"""Counts JSON's values before it is parsed, since `[{},{},…` parses to 25 times its size."""

import itertools
import json
import re

# Up to the next comma, array or object that is not in a string.
_VALUE = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+"?|[^",\[{]++)*+(?:[,\[{]|\Z)', re.DOTALL)


def may_hold_more(text: bytes, values: int) -> bool:
    """A quick look, which also counts what is in strings."""
    return len(text) > values and sum(map(text.count, (b",", b"[", b"{"))) > values


def holds_more(text: bytes, values: int) -> bool:
    return may_hold_more(text, values) and (
        not json.detect_encoding(text).startswith("utf-8")
        or any(itertools.islice(_VALUE.finditer(text), values + 2, None))
    )


def count_values(text: bytes) -> int:
    """One for each comma, array and object."""
    return sum(found[0].endswith((b",", b"[", b"{")) for found in _VALUE.finditer(text))
