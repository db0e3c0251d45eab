"""Reads stretches of a partition outside any group, for a worker's rebuild."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from forewarn.streams.kafka.broker import (
    OUTAGE_SECONDS,
    Broker,
    BrokerUnavailable,
    partition_counts,
)
from forewarn.streams.kafka.record import Record

_T = TypeVar("_T")
_CHUNK_RECORDS = 500
_TRY_SECONDS = 3


class Scanner:
    """Each call tries again through an outage, and raises BrokerUnavailable when it is too long."""

    def __init__(self, broker: Broker, role: str) -> None:
        self._broker = broker
        settings: dict[str, object] = {"enable.partition.eof": True, "fetch.wait.max.ms": 10}
        settings["queued.max.messages.kbytes"] = 16 * 2**10
        self._consumer = broker.consumer(role, **settings)
        self._thread = ThreadPoolExecutor(1, "scanner")
        self._next: tuple[str, int, int] | None = None

    async def committed(self, topic: str, partition: int) -> tuple[int, str]:
        """The role's committed offset, negative if it has none, and the text stored with it."""
        place = [TopicPartition(topic, partition)]
        (found,) = await self._call(lambda: self._consumer.committed(place, _TRY_SECONDS))
        return found.offset, found.metadata or ""

    async def extent(self, topic: str, partition: int) -> range:
        """The offsets that the broker holds."""
        place = TopicPartition(topic, partition)
        return range(
            *await self._call(lambda: self._consumer.get_watermark_offsets(place, _TRY_SECONDS))
        )

    async def partition_counts(self) -> dict[str, int]:
        broker = self._broker
        return await self._call(
            lambda: partition_counts(
                AdminClient(broker.client_config()), broker.servers, broker.topics
            )
        )

    async def read(self, topic: str, partition: int, start: int, end: int) -> AsyncIterator[Record]:
        """What the broker still holds from `start` up to, and without, `end`."""
        while start < end:
            records, start = await self._call(
                lambda at=start: self._read_chunk(topic, partition, at, end)  # type: ignore[misc]
            )
            for record in records:
                yield record

    def close(self) -> None:
        self._thread.submit(self._consumer.close)
        self._thread.shutdown()

    async def _call(self, call: Callable[[], _T]) -> _T:
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                return await asyncio.get_running_loop().run_in_executor(self._thread, call)
            except (KafkaException, BrokerUnavailable) as error:
                if time.monotonic() > deadline:
                    raise BrokerUnavailable(
                        f"cannot read from Kafka at {self._broker.servers}: {error}"
                    ) from None
                await asyncio.sleep(0.2)

    def _read_chunk(
        self, topic: str, partition: int, start: int, end: int
    ) -> tuple[list[Record], int]:
        if self._next != (topic, partition, start):
            self._consumer.assign([TopicPartition(topic, partition, start)])
        self._next = None
        records: list[Record] = []
        position, deadline = start, time.monotonic() + _TRY_SECONDS
        while position == start:
            if time.monotonic() > deadline:
                raise BrokerUnavailable("no answer")
            for message in self._consumer.consume(_CHUNK_RECORDS, 0.01):
                error, offset = message.error(), message.offset() or 0
                if error is None:
                    position = offset + 1
                    if offset < end:
                        records.append(Record.of(message))
                elif error.code() == KafkaError._PARTITION_EOF:
                    position = max(position, offset)
                else:
                    raise KafkaException(error)
        if position < end:
            self._next = (topic, partition, position)
        else:
            self._consumer.unassign()
        return records, position
