"""Tombstones live in history and on a topic, so that losing either brings nothing back."""

import asyncio
import contextlib
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from forewarn.history.erasure import StoredTombstones, sweep
from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.tombstones import Tombstone, Tombstones
from forewarn.streams.kafka.broker import REQUEST_SECONDS, Broker
from forewarn.streams.kafka.producer import Producer, require_delivery
from forewarn.streams.kafka.scanner import Scanner
from forewarn.streams.roles import RECORDER

log = logging.getLogger(__name__)

LOOK_SECONDS = 1
# After a sweep, history is left alone for this many times as long as it took.
_REST = 5

_TOMBSTONE = msgspec.json.Decoder(Tombstone)


class TopicTombstones(Tombstones):
    """Those on the topic."""

    def __init__(self, broker: Broker, scanner: Scanner) -> None:
        super().__init__()
        self._topic, self._scanner = broker.topics.erasures, scanner
        self._positions = [0] * broker.partitions.get(self._topic, 0)

    async def catch_up(self) -> bool:
        """Says whether there were any new ones."""
        news = False
        for number, position in enumerate(self._positions):
            end = (await self._scanner.extent(self._topic, number)).stop
            async for record in self._scanner.read(self._topic, number, position, end):
                with contextlib.suppress(ValueError):
                    stone = _TOMBSTONE.decode(record.value)
                    if stone.time > self.times.get(stone.digest, 0):
                        self.times[stone.digest], news = stone.time, True
            self._positions[number] = end
        return news


class Eraser:
    """Runs beside a recorder. It copies tombstones both ways, and deletes what slipped past one."""

    def __init__(self, broker: Broker, history: History) -> None:
        self.fault: str | None = None
        self.stored = StoredTombstones(history)
        self.ready = threading.Event()
        """History has all that the topic had at the start. Nothing is recorded until then."""
        self.writing = threading.Lock()
        """Held from a batch's screening to the end of its insert."""
        self._broker = broker
        self._history = history
        self._swept = 0
        self._thread = ThreadPoolExecutor(1, "eraser")
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        scanner = Scanner(self._broker, RECORDER)
        producer = Producer(self._broker, deadline=REQUEST_SECONDS)
        job = asyncio.create_task(self._keep(TopicTombstones(self._broker, scanner), producer))
        job.add_done_callback(lambda _: self.stop())
        try:
            await self._stopping.wait()
            job.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await job
        finally:
            producer.close()
            await asyncio.to_thread(scanner.close)
            await asyncio.to_thread(self._thread.shutdown)

    def stop(self) -> None:
        self._stopping.set()

    async def _keep(self, heard: TopicTombstones, producer: Producer) -> None:
        rested, shared = 0.0, -1
        while True:
            try:
                news = await heard.catch_up()
                stones = dict(heard.times) if shared < 0 or news else {}
                await asyncio.wrap_future(self._thread.submit(self._refresh, stones))
                self.ready.set()
                if (count := self.stored.count) != shared:
                    await self._publish(heard, producer)
                    shared = count
                if count != self._swept and (began := time.monotonic()) > rested:
                    await asyncio.wrap_future(self._thread.submit(sweep, self._history))
                    self._swept = count
                    rested = time.monotonic() + _REST * (time.monotonic() - began)
                self.fault = None
            except (ForewarnError, OSError) as error:
                self.fault, shared = f"erasures are waiting: {error}", -1
            await asyncio.sleep(LOOK_SECONDS)

    def _refresh(self, heard: dict[str, float]) -> None:
        with self.writing:
            self.stored.refresh()
            known = self.stored.times
            self.stored.add(Tombstone(d, at) for d, at in heard.items() if at > known.get(d, 0))

    async def _publish(self, heard: TopicTombstones, producer: Producer) -> None:
        if self._broker.has(topic := self._broker.topics.erasures):
            for digest, moment in self.stored.times.items():
                if moment > heard.times.get(digest, 0):
                    value = msgspec.json.encode(Tombstone(digest, moment))
                    producer.send(topic, digest.encode(), value, require_delivery)
            while len(producer):
                await asyncio.sleep(0.01)
                producer.poll()
