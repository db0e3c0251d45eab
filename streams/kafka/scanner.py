"""Reads stretches of partitions outside any group, several at once."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable, Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from tenacity import AsyncRetrying

from forewarn.streams.kafka.broker import (
    Broker,
    BrokerUnavailable,
)
from forewarn.streams.kafka.record import Record
from forewarn.streams.kafka.retries import through_outage

_T = TypeVar("_T")
_Position = tuple[str, int, int]

CLIENTS = 8
_CHUNK_RECORDS = 500
_SEEK_RECORDS = 5_000
"""Over a gap of more than this, it is quicker to seek than to read on."""
_TRY_SECONDS = 3


class _Client:
    def __init__(self, consumer: Consumer) -> None:
        self.consumer = consumer
        self.next: _Position | None = None
        """Where it is fetching ahead."""


class Scanner:
    """Each call tries again through an outage, and raises BrokerUnavailable when it is too long."""

    def __init__(self, broker: Broker, role: str) -> None:
        self._broker, self._role = broker, role
        self._threads = ThreadPoolExecutor(CLIENTS, "scanner")
        self._free = asyncio.Semaphore(CLIENTS)
        self._clients: list[_Client] = []
        self._idle: list[_Client] = []

    async def committed(self, topic: str, partition: int) -> tuple[int, str]:
        """The role's committed offset, negative if it has none, and the text stored with it."""
        place = [TopicPartition(topic, partition)]
        (found,) = await self._call(lambda client: client.consumer.committed(place, _TRY_SECONDS))
        return found.offset, found.metadata or ""

    async def extent(self, topic: str, partition: int) -> range:
        """The offsets that the broker holds."""
        place = TopicPartition(topic, partition)
        ends = await self._call(lambda c: c.consumer.get_watermark_offsets(place, _TRY_SECONDS))
        return range(*ends)

    async def partition_counts(self) -> dict[str, int]:
        return await self._call(lambda _: self._broker.partition_counts())

    async def read(self, topic: str, partition: int, start: int, end: int) -> AsyncIterator[Record]:
        """What the broker still holds from `start` up to, and without, `end`."""
        while start < end:
            at = topic, partition, start
            records, start = await self._call(partial(_read_chunk, at, end, range(start, end)), at)
            for record in records:
                yield record

    async def pick(
        self, topic: str, partition: int, offsets: Sequence[int]
    ) -> AsyncIterator[Record]:
        """What the broker still holds at these offsets, which rise."""
        wanted, position = set(offsets), -_SEEK_RECORDS - 1
        while (index := bisect_left(offsets, position)) < len(offsets):
            position = offsets[index] if offsets[index] - position > _SEEK_RECORDS else position
            at, end = (topic, partition, position), offsets[-1] + 1
            records, position = await self._call(partial(_read_chunk, at, end, wanted), at)
            for record in records:
                yield record

    def close(self) -> None:
        self._threads.shutdown()
        for client in self._clients:
            client.consumer.close()

    async def _call(self, call: Callable[[_Client], _T], at: _Position | None = None) -> _T:
        failure = f"cannot read from Kafka at {self._broker.servers}"
        return await AsyncRetrying(**through_outage(failure))(self._try, call, at)

    async def _try(self, call: Callable[[_Client], _T], at: _Position | None) -> _T:
        await self._free.acquire()
        client = self._take_client(at)
        job = asyncio.get_running_loop().run_in_executor(self._threads, call, client)
        job.add_done_callback(partial(self._give_back, client))
        return await asyncio.shield(job)  # the thread keeps the client until it is done

    def _take_client(self, at: _Position | None) -> _Client:
        """One that is in the midst of another read is taken last."""
        fit = [c for place in (at, None) for c in self._idle if c.next == place]
        if not fit and len(self._clients) < CLIENTS and (at or not self._idle):
            settings: dict[str, object] = {"enable.partition.eof": True, "fetch.wait.max.ms": 10}
            settings |= {"queued.max.messages.kbytes": 2**9, "max.partition.fetch.bytes": 2**17}
            self._clients.append(_Client(self._broker.consumer(self._role, **settings)))
            return self._clients[-1]
        self._idle.remove(client := (fit or self._idle)[0])
        return client

    def _give_back(self, client: _Client, job: "asyncio.Future[_T]") -> None:
        job.exception()  # or a caller that was cancelled would leave it to be logged
        self._idle.append(client)
        self._free.release()


def _read_chunk(
    at: _Position, end: int, wanted: Container[int], client: _Client
) -> tuple[list[Record], int]:
    (topic, partition, start), consumer = at, client.consumer
    if client.next != at:
        # This also finds the partition's leader, which an assignment alone takes a second to do.
        low, high = consumer.get_watermark_offsets(TopicPartition(topic, partition), _TRY_SECONDS)
        if max(start, low) >= min(end, high):
            return [], end
        consumer.assign([TopicPartition(topic, partition, max(start, low))])
    client.next = None
    records: list[Record] = []
    position, deadline = start, time.monotonic() + _TRY_SECONDS
    while position == start:
        if time.monotonic() > deadline:
            raise BrokerUnavailable("no answer")
        for message in consumer.consume(_CHUNK_RECORDS, 0.002):
            error, offset = message.error(), message.offset() or 0
            if error is None:
                position = offset + 1
                if offset in wanted:
                    records.append(Record.of(message))
            elif error.code() == KafkaError._PARTITION_EOF:
                position = max(position, offset)
            else:
                raise KafkaException(error)
    if position < end:
        client.next = topic, partition, position
    else:
        consumer.unassign()
    return records, position
