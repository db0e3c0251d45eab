"""Gives a step that came without a number the next one, or that of the step which it is part of."""

import struct
from collections.abc import Iterator
from zlib import crc32

from forewarn.schemas.digests import call_digest, result_digest
from forewarn.schemas.events import Step
from forewarn.serving.stages.run import Order

_NAME = struct.Struct("<II")
"""A digest of what a step is known by, and its number."""
_MOST_NAMESAKES = 64


def number_of(order: Order, step: Step) -> int:
    """It notes the step's names, so that its other phase and its copies get the same number."""
    names = order.names = bytearray() if order.names is None else order.names
    part = step.otel_span.part if step.otel_span else ""
    if given := part or step.call_id:
        keys = [crc32(given.encode())]
    else:
        # Two steps with no id may be alike, as in a loop. Only a `time` shows one to be a copy.
        keys = [call_digest(step), *([crc32(str(step.time).encode())] if step.time else [])]
    if part:
        number = next(_named(names, keys[0]), None)
    else:
        number = _earlier(order, step, [[*_named(names, key)] for key in keys])
    number = max(order.digests.steps, order.first) if number is None else number
    for key in keys:
        if number not in _named(names, key):
            names += _NAME.pack(key, number)
    return number


def _earlier(order: Order, step: Step, namesakes: list[list[int]]) -> int | None:
    """Some frameworks give several calls one id, so what is called counts too."""
    find, call = order.digests.find, call_digest(step)
    unfinished = [n for n in reversed(namesakes[0]) if find(n, True) is None]
    alike = [n for n in unfinished if find(n, False) == (call, 0)]
    if step.phase == "pending":
        finished = namesakes[0] if step.call_id else []
        alike += [n for n in finished if (find(n, False) or find(n, True) or (None,))[0] == call]
        return next(iter(alike), None)
    whole = call, result_digest(step)
    copies = [n for n in namesakes[-1] if (step.call_id or step.time) and find(n, True) == whole]
    return next(iter(copies + alike + (unfinished if step.call_id else [])), None)


def _named(names: bytearray, key: int) -> Iterator[int]:
    """The latest first."""
    wanted, at, left = key.to_bytes(4, "little"), len(names), _MOST_NAMESAKES
    while left and (at := names.rfind(wanted, 0, at + 3)) >= 0:
        if at % _NAME.size == 0:
            left -= 1
            yield _NAME.unpack_from(names, at)[1]
