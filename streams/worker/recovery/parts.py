"""A part of a checkpoint is a sequence of frames, cut into records of the topic `checkpoints`."""

import asyncio
import uuid
from collections.abc import AsyncIterator

from confluent_kafka import KafkaError, Message

from forewarn.schemas.errors import ForewarnError
from forewarn.streams.bookmark import Extent
from forewarn.streams.worker.context import WorkerContext

_RECORD_BYTES = 120 * 2**10
_RECORDS_IN_FLIGHT = 4
_LENGTH_BYTES = 4


class PartLost(ForewarnError):
    """The broker did not take it, or no longer has all of it."""


class PartWriter:
    def __init__(self, context: WorkerContext, number: int) -> None:
        self.bytes = 0
        self._producer, self._topic = context.background, context.broker.topics.checkpoints
        self._name = uuid.uuid4().hex[:12]
        self._partition = number % context.broker.partitions[self._topic]
        self._buffer = bytearray()
        self._sent = 0
        self._offsets: list[int] = []

    async def add(self, frame: bytes) -> None:
        self.bytes += len(frame)
        self._buffer += len(frame).to_bytes(_LENGTH_BYTES) + frame
        while len(self._buffer) > _RECORD_BYTES:
            await self._send(_RECORDS_IN_FLIGHT)

    async def close(self) -> Extent:
        await self._send(0)
        if min(self._offsets) < 0:
            raise PartLost(f"Kafka did not take a record for {self._topic}")
        return Extent(self._name, self._partition, self._offsets[0], self._offsets[-1] + 1)

    async def _send(self, in_flight: int) -> None:
        value, self._buffer = bytes(self._buffer[:_RECORD_BYTES]), self._buffer[_RECORD_BYTES:]
        self._sent += 1
        self._producer.send(self._topic, self._name.encode(), value, self._landed, self._partition)
        await asyncio.sleep(0)
        while self._sent - len(self._offsets) > in_flight:  # the producer has its own deadline
            await asyncio.sleep(0.005)

    def _landed(self, error: KafkaError | None, message: Message) -> None:
        self._offsets.append(-1 if error else message.offset() or 0)


async def read_part(context: WorkerContext, extent: Extent) -> AsyncIterator[bytes]:
    topic, key = context.broker.topics.checkpoints, extent.name.encode()
    buffer, last = bytearray(), None
    async for record in context.scanner.read(topic, extent.partition, extent.first, extent.end):
        if record.key != key:
            continue
        if last is None and record.offset != extent.first:
            break
        buffer += record.value
        last, at = record.offset, 0
        while (start := at + _LENGTH_BYTES) <= len(buffer):
            if (end := start + int.from_bytes(buffer[at:start])) > len(buffer):
                break
            yield bytes(buffer[start:end])
            at = end
        del buffer[:at]
    if last != extent.end - 1 or buffer:
        raise PartLost("the broker has dropped it")
