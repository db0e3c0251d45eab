"""A checkpoint is the log before some offset, with only the records of the runs that outlast it.

A rebuild folds it like the log itself, so no auditor has to save its state. It is only a short
cut: without it, the rebuild reads the log from the bookmark.
"""

import asyncio
import logging
import zlib
from collections.abc import AsyncIterator
from typing import Literal, NamedTuple, Self

import msgspec
from msgspec import Struct

from forewarn.streams.kafka.record import Record
from forewarn.streams.worker.equipment import Equipment
from forewarn.streams.worker.progress import Pointer

log = logging.getLogger(__name__)

MOST_BYTES = 64 * 2**20
"""Of the events in a partition's checkpoint."""
SAVING_BYTES = 2**20
"""One is written when it spares a rebuild this much, and at least half of its reading."""
_PIECE_BYTES = 512 * 2**10
_RECORDS_A_TURN = 500


class Carried(Struct, array_like=True, gc=False):
    offset: int
    key: bytes
    value: bytes
    timestamp: float
    passed: int = 0


class Checkpoint(Struct):
    steps: list[Carried]
    verdicts: list[Carried]
    version: Literal[1] = 1

    def pieces(self) -> list[bytes]:
        whole = zlib.compress(msgspec.msgpack.encode(self), 1)
        return [whole[at : at + _PIECE_BYTES] for at in range(0, len(whole), _PIECE_BYTES)]


class Log(NamedTuple):
    """A partition of `steps` and of `verdicts`, whose beginning may be a checkpoint."""

    kit: Equipment
    number: int
    pointer: Pointer | None = None
    checkpoint: Checkpoint = Checkpoint([], [])

    @classmethod
    async def open(cls, kit: Equipment, number: int, pointer: Pointer | None) -> Self:
        topic = kit.broker.topics.checkpoints
        if pointer is None or not kit.broker.has(topic):
            return cls(kit, number)
        held = await kit.scanner.extent(topic, pointer.partition)
        records = kit.scanner.read(topic, pointer.partition, pointer.first, pointer.end)
        try:
            if pointer.first < held.start or pointer.end > held.stop:
                raise ValueError("the broker has dropped it")
            pieces = [record.value async for record in records if record.key.decode() == pointer.id]
            checkpoint = msgspec.msgpack.decode(zlib.decompress(b"".join(pieces)), type=Checkpoint)
        except (ValueError, zlib.error) as error:
            log.warning("partition %d is read without its checkpoint: %s", number, error)
            return cls(kit, number)
        return cls(kit, number, pointer, checkpoint)

    def steps(self, start: int, end: int) -> AsyncIterator[Record]:
        horizon = self.pointer.steps if self.pointer else 0
        return self._read(self.kit.broker.topics.steps, self.checkpoint.steps, horizon, start, end)

    def verdicts(self, start: int, end: int) -> AsyncIterator[Record]:
        topic, horizon = (
            self.kit.broker.topics.verdicts,
            self.pointer.verdicts if self.pointer else 0,
        )
        return self._read(topic, self.checkpoint.verdicts, horizon, start, end)

    async def _read(
        self, topic: str, carried: list[Carried], horizon: int, start: int, end: int
    ) -> AsyncIterator[Record]:
        for count, c in enumerate(carried, 1):
            if count % _RECORDS_A_TURN == 0:
                await asyncio.sleep(0)
            if start <= c.offset < end:
                yield Record(
                    topic, self.number, c.offset, c.key, c.value, c.timestamp, None, c.passed
                )
        async for record in self.kit.scanner.read(topic, self.number, max(start, horizon), end):
            yield record
