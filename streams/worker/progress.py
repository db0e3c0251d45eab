"""When a partition's records may be acknowledged, and what is stored with the offset."""

import time
from collections import deque
from typing import Literal, NamedTuple

import msgspec
from confluent_kafka import KafkaError, Message
from msgspec import Struct

from forewarn.streams.kafka.producer import require_delivery
from forewarn.streams.metrics import VERDICT_SECONDS


class Marks(NamedTuple):
    """Offsets in one partition of `steps`, and in the partition of `verdicts` beside it."""

    steps: int
    verdicts: int


class Pointer(Struct, frozen=True):
    """Where a checkpoint's pieces lie, and the offsets up to which it stands for the log."""

    id: str
    partition: int
    first: int
    end: int
    steps: int
    verdicts: int


class Bookmark(Struct, frozen=True):
    """A commit's metadata: from where a rebuild must read.

    `beat` changes with every commit, which tells a gateway that the partition has a live worker.
    """

    steps: int = 0
    verdicts: int = 0
    beat: float = 0
    version: Literal[1] = 1
    checkpoint: Pointer | None = None


def write_bookmark(bookmark: Bookmark) -> str:
    """Ends in NUL, since confluent-kafka reads metadata as a C string and would run past it."""
    return msgspec.json.encode(bookmark).decode() + "\0"


def read_bookmark(metadata: str) -> Bookmark:
    """An offset that an operator has set has no bookmark, and the rebuild then reads everything."""
    try:
        return msgspec.json.decode(metadata.removesuffix("\0"), type=Bookmark)
    except ValueError:
        return Bookmark()


class Span:
    """Neighbouring records, and the count of their effects that are not yet finished."""

    __slots__ = ("outstanding", "position", "rebuild_from", "since", "verdicts_end")

    def __init__(self, position: int, rebuild_from: Marks) -> None:
        self.outstanding = 0
        self.position = position
        self.rebuild_from = rebuild_from
        self.verdicts_end = 0
        self.since = 0.0
        """The time of its first record with work."""

    def delivered(self, error: KafkaError | None, message: Message) -> None:
        require_delivery(error, message)
        self.outstanding -= 1

    def verdict_delivered(self, error: KafkaError | None, message: Message) -> None:
        self.delivered(error, message)
        self.verdicts_end = (message.offset() or 0) + 1
        if self.since > 0:  # a producer's clock sets it
            VERDICT_SECONDS.observe(max(0.0, time.time() - self.since))


class Progress:
    """Runs finish in any order, and a partition is acknowledged in its own."""

    def __init__(self, now: Marks, rebuild_from: Marks) -> None:
        self.finished = Span(now.steps, rebuild_from)
        """Ends the unbroken stretch of records whose outputs are all delivered."""
        self.current = Span(now.steps, rebuild_from)
        self.verdicts_end = now.verdicts
        """Every verdict that is still to be written lands at this offset or later."""
        self._cut: deque[Span] = deque()

    def cut(self, position: int, rebuild_from: Marks) -> None:
        """Closes the current span before the offset `position`, and moves `finished` on."""
        span = self.current
        if position > span.position:
            span.position, span.rebuild_from = position, rebuild_from
            self._cut.append(span)
            self.current = Span(position, rebuild_from)
        while self._cut and not self._cut[0].outstanding:
            self.finished = self._cut.popleft()
            self.verdicts_end = max(self.verdicts_end, self.finished.verdicts_end)
