"""A part of a checkpoint is a sequence of frames, in encrypted records of `checkpoints`."""

import asyncio
import itertools
import uuid
from collections.abc import AsyncIterator

from confluent_kafka import KafkaError, Message
from cramjam import zstd
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from forewarn.schemas.errors import ForewarnError
from forewarn.streams.bookmark import Extent
from forewarn.streams.worker.context import WorkerContext

_RECORD_BYTES = 120 * 2**10
_RECORDS_IN_FLIGHT = 4
_LENGTH_BYTES = 4
_NONCE_BYTES = 12


class PartLost(ForewarnError):
    """The broker did not take it, or no longer has all of it."""


class PartWriter:
    def __init__(self, context: WorkerContext, number: int) -> None:
        self.bytes = 0
        self._producer, self._topic = context.background, context.broker.topics.checkpoints
        self._name = uuid.uuid4().hex[:12]
        self._key = AESGCM.generate_key(128)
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
        first, end = self._offsets[0], self._offsets[-1] + 1
        return Extent(self._name, self._partition, first, end, self._key)

    async def _send(self, in_flight: int) -> None:
        value, self._buffer = bytes(self._buffer[:_RECORD_BYTES]), self._buffer[_RECORD_BYTES:]
        packed = bytes(
            zstd.compress(value, 1)
        )  # which the producer could not, once it is encrypted
        value = AESGCM(self._key).encrypt(self._sent.to_bytes(_NONCE_BYTES), packed, None)
        self._sent += 1
        self._producer.send(self._topic, self._name.encode(), value, self._landed, self._partition)
        await asyncio.sleep(0)
        while self._sent - len(self._offsets) > in_flight:  # the producer has its own deadline
            await asyncio.sleep(0.005)

    def _landed(self, error: KafkaError | None, message: Message) -> None:
        self._offsets.append(-1 if error else message.offset() or 0)


async def read_part(context: WorkerContext, extent: Extent) -> AsyncIterator[bytes]:
    topic, key = context.broker.topics.checkpoints, extent.name.encode()
    buffer, last, numbers = bytearray(), None, itertools.count()
    async for record in context.scanner.read(topic, extent.partition, extent.first, extent.end):
        if record.key != key:
            continue
        if last is None and record.offset != extent.first:
            break
        buffer += _opened(record.value, next(numbers), extent) if extent.cipher else record.value
        last, at = record.offset, 0
        while (start := at + _LENGTH_BYTES) <= len(buffer):
            if (end := start + int.from_bytes(buffer[at:start])) > len(buffer):
                break
            yield bytes(buffer[start:end])
            at = end
        del buffer[:at]
    if last != extent.end - 1 or buffer:
        raise PartLost("the broker has dropped it")


def _opened(value: bytes, number: int, extent: Extent) -> bytes:
    try:
        packed = AESGCM(extent.cipher).decrypt(number.to_bytes(_NONCE_BYTES), value, None)
    except InvalidTag:
        raise PartLost("a record of it is missing or damaged") from None
    return bytes(zstd.decompress(packed))
