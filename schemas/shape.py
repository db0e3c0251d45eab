"""Measures and divides JSON without parsing it, since `[{},{},…` parses to 25 times its size."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

_CHUNK_BYTES = 2**18
_OTHERS = bytes(set(range(256)) - set(b",[{"))


def may_hold_more(text: bytes, values: int) -> bool:
    """A quick look, which also counts what is in strings."""
    chunks = (text[at : at + _CHUNK_BYTES] for at in range(0, len(text), _CHUNK_BYTES))
    return len(text) > values and _exceed((len(c.translate(None, _OTHERS)) for c in chunks), values)


def holds_more(text: bytes, values: int) -> bool:
    if not may_hold_more(text, values):
        return False
    return not json.detect_encoding(text).startswith("utf-8") or _exceed(_counts(text), values)


def count_values(text: bytes) -> int:
    """One for each comma, array and object."""
    return sum(_counts(text))


def items_of(array: bytes) -> Iterator[bytes]:
    """What stands between the commas of a text that begins with `[` and ends with `]`."""
    start, depth = 1, 0
    for offset, chunk in _without_strings(array):
        opens = (chunk == ord("[")) | (chunk == ord("{"))
        closes = (chunk == ord("]")) | (chunk == ord("}"))
        depths = (opens.view("i1") - closes.view("i1")).cumsum(dtype="i4") + depth
        depth = int(depths[-1])
        for comma in ((chunk == ord(",")) & (depths == 1)).nonzero()[0].tolist():
            yield array[start : offset + comma]
            start = offset + comma + 1
    yield array[start:-1]


def _exceed(counts: Iterator[int], most: int) -> bool:
    return any(total > most for total in itertools.accumulate(counts))


def _counts(text: bytes) -> Iterator[int]:
    return (len(chunk.tobytes().translate(None, _OTHERS)) for _, chunk in _without_strings(text))


def _without_strings(text: bytes) -> Iterator[tuple[int, Any]]:
    """Chunks as arrays of bytes, each with its offset, and with zeros for what is in strings."""
    import numpy

    escaped = inside = False
    for offset in range(0, len(text), _CHUNK_BYTES):
        part = text[offset : offset + _CHUNK_BYTES]
        part = (b"_" + part[1:] if escaped else part).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        chunk = numpy.frombuffer(part, "u1")
        quoted = numpy.logical_xor.accumulate(chunk == ord('"')) ^ inside
        escaped, inside = part.endswith(b"\\"), bool(quoted[-1])
        yield offset, chunk * ~quoted
