"""Faust's app and Kafka driver, with the changes that a worker needs. Tied to the pinned release.

Faust's own acknowledgements are off, because it commits past a record that has none and takes a
failed commit for done. The worker commits through `commit_positions` instead, as the same member
of the group, so the broker refuses the commit of a worker that has lost its partition.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, cast

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ChannelT, StreamT
from faust.types.auth import CredentialsT
from mode import ServiceT

from forewarn.streams.kafka.address import Security
from forewarn.streams.kafka.broker import SESSION_SECONDS, Broker
from forewarn.streams.kafka.record import Record, ask_in

BUFFERED_RECORDS = 1024
_RECORDS_A_TURN = 64


class _Thread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: driver.Transport) -> AIOKafkaConsumer:
        consumer = super()._create_worker_consumer(transport)
        # Faust fixes this at 1,500 ms, which a step would often have to wait.
        consumer._fetch_max_wait_ms = cast(App, self.app).broker.fetch_wait_ms
        return consumer

    async def on_thread_stop(self) -> None:
        # With the broker away, leaving the group fails, and Faust would print a traceback.
        with contextlib.suppress(KafkaError, asyncio.CancelledError):
            await super().on_thread_stop()

    async def commit_positions(self, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        await self.call_thread(self._ensure_consumer().commit, offsets)


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def _drain_messages(self, fetcher: ServiceT) -> None:
        """Hands each record to the agent.

        Faust's own loop starts four tasks for each, which is most of an agent's cost, and drops
        records by offsets that a rebalance can leave stale. The worker checks offsets itself.
        """
        try:
            while not (self.should_stop or fetcher.should_stop):
                await asyncio.sleep(0)
                handed = 0
                async for _, message in self.getmany(timeout=1.0):
                    await self.callback(message)
                    if (handed := handed + 1) % _RECORDS_A_TURN == 0:
                        await asyncio.sleep(0)
        except self.consumer_stopped_errors:
            if not self.app.should_stop:
                raise

    def on_buffer_full(self, tp: TP) -> None:
        """A full buffer already holds the fetcher back. Faust would also sleep for a second."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust would report a stall, since it sees no commit of its own."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _ConsumerOnly(BootStrategy):
    def kafka_producer(self) -> Iterable[ServiceT]:
        return []


class App(faust.App):
    """Consumes in the group of `role`. It opens no port, no folder and no producer."""

    BootStrategy = _ConsumerOnly

    def __init__(self, broker: Broker, role: str, loop: asyncio.AbstractEventLoop) -> None:
        self.broker = broker
        super().__init__(broker.group(role), loop=loop, **tuned_settings(broker))

    async def commit_positions(self, topic: str, positions: Mapping[int, tuple[int, str]]) -> None:
        """Takes an offset and its metadata for each partition. Raises aiokafka's KafkaError."""
        offsets = {TopicPartition(topic, n): OffsetAndMetadata(*at) for n, at in positions.items()}
        await cast(_Thread, cast(_Consumer, self.consumer)._thread).commit_positions(offsets)

    def end_offset(self, topic: str, partition: int) -> int:
        """As of the latest fetch, and 0 before the first or during a rebalance."""
        place = TP(topic, partition)
        if self.rebalancing or place not in self.consumer.assignment():
            return 0
        try:
            return self.consumer.highwater(place) or 0
        except AssertionError:  # aiokafka's thread has just lost the partition
            return 0

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        pass


async def records(stream: StreamT[bytes]) -> AsyncIterator[Record]:
    """The stream's records. Those already buffered come without a turn of the loop for each."""
    buffer = cast(ChannelT[bytes], stream.channel).queue
    async for event in stream.events():
        while True:
            m = event.message
            yield Record(
                m.topic,
                m.partition,
                m.offset,
                m.key or b"",
                m.value or b"",
                m.timestamp or -1,
                ask_in(m.headers),
            )
            if buffer.empty():
                break
            event = buffer.get_nowait()


def tuned_settings(broker: Broker) -> dict[str, Any]:
    return {
        "broker": [f"kafka://{server.strip()}" for server in broker.servers.split(",")],
        "broker_credentials": _credentials(broker.security),
        "env_prefix": "FOREWARN_FAUST",  # or a BROKER_URL meant for another program would win
        "key_serializer": "raw",
        "value_serializer": "raw",
        "web_enabled": False,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "table_standby_replicas": 0,
        "monitor": _no_monitor(),
        "cython_optimizations": True,
        "stream_buffer_maxsize": BUFFERED_RECORDS,
        "stream_recovery_delay": 0,
        "broker_max_poll_records": 2000,
        "broker_session_timeout": SESSION_SECONDS,
        "broker_heartbeat_interval": 1,
        "consumer_auto_offset_reset": "earliest",
    }


def _credentials(security: Security) -> CredentialsT | None:
    if security.user:
        return faust.SASLCredentials(
            username=security.user,
            password=security.password,
            ssl_context=security.tls,
            mechanism=security.mechanism,
        )
    return faust.SSLCredentials(tls) if (tls := security.tls) else None


def _no_monitor() -> faust.Monitor:
    """Faust's own measures each record four times, for figures that nobody reads here."""

    def nothing(*_: object, **__: object) -> None:
        pass

    hooks = ("on_message_in", "on_message_out", "on_stream_event_in", "on_stream_event_out")
    monitor: faust.Monitor = type("NoMonitor", (faust.Monitor,), dict.fromkeys(hooks, nothing))()
    return monitor
