"""Tells a copy of an event from a different event under the same id."""

import struct
from typing import Literal
from zlib import crc32

import msgspec
from msgspec import Struct

from forewarn.schemas.events import End, Start, Step

Novelty = Literal["new", "copy", "different", "reused"]
"""`different` is about one event. `reused` says that another run has taken this attempt's id."""

_canonical = msgspec.json.Encoder(order="sorted").encode
_ENTRY = struct.Struct("<III")


def call_digest(step: Step) -> int:
    """Of what the gate sees."""
    return crc32(_canonical((step.agent, step.role, step.tool, step.arguments, step.message)))


def result_digest(step: Step) -> int:
    """Of the rest, without the time, which a sender may renew when it tries again."""
    if step.phase == "pending":
        return 0
    return crc32(_canonical((step.thought, step.result, step.error)))


def start_digest(start: Start) -> int:
    names = start.agent_version, start.group, start.subject, start.parent_run_id
    return crc32(_canonical((start.instructions, start.from_step, start.tag_map, names)))


class Digests(Struct, array_like=True, gc=False):
    """Of one attempt's events, in 12 bytes a step."""

    task: int | None = None
    """The CRC-32 of its text, once `start` has come."""
    start: int | None = None
    ended: bool = False
    reused: bool = False
    done: int = 0
    """How many steps have come in that phase."""
    highest: int = -1
    """Of the slots. A step has two: twice its number when pending, and one more when done."""
    entries: bytearray = bytearray()

    @property
    def steps(self) -> int:
        """One more than the highest number so far."""
        return self.highest // 2 + 1

    def take(self, event: Start | Step | End) -> Novelty:
        """Notes the event if it is new. A step must have its number."""
        if type(event) is Step:
            done = event.phase == "done"
            return self.take_step(event.step, done, call_digest(event), result_digest(event))
        if type(event) is Start:
            return self._take_start(crc32(event.task.encode()), start_digest(event))
        if self.ended:
            return "copy"
        self.ended = not self.reused
        return "reused" if self.reused else "new"

    def take_step(self, number: int, done: bool, call: int, result: int) -> Novelty:
        slot = 2 * number + done
        if slot <= self.highest:
            if (known := self.find(number, done)) is not None:
                return "copy" if known == (call, result) else self._differs(self.ended)
            if not done and (known := self.find(number, True)) and known[0] != call:
                return self._differs(self.ended)
        if self.reused:
            return "reused"
        if slot > self.highest:
            self.highest = slot
        self.entries += _ENTRY.pack(slot, call, result)
        self.done += done
        return "new"

    def find(self, number: int, done: bool) -> tuple[int, int] | None:
        """The digests of that step's call and of its result."""
        slot, at = (2 * number + done).to_bytes(4, "little"), len(self.entries)
        while (at := self.entries.rfind(slot, 0, at + 3)) >= 0:
            if at % _ENTRY.size == 0:
                return _ENTRY.unpack_from(self.entries, at)[1:]
        return None

    def _take_start(self, task: int, rest: int) -> Novelty:
        if self.task is None and not self.reused:
            self.task, self.start = task, rest
            return "new"
        if task == self.task and self.start in (None, rest):
            return "copy"
        return self._differs(self.ended or task != self.task)

    def _differs(self, another_run: bool) -> Novelty:
        self.reused |= another_run
        return "reused" if self.reused else "different"
