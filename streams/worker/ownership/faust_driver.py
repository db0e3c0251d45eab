"""Faust's app and Kafka driver, with the changes that a worker needs. Tied to the pinned release.

Faust's own acknowledgements are off, because it commits past a record that has none and takes a
failed commit for done. The worker commits through `commit_positions` instead, as the same member
of the group, so the broker refuses the commit of a worker that has lost its partition.
"""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.abc import AbstractTokenProvider
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.structs import OffsetAndMetadata
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types.auth import CredentialsT
from mode import ServiceT
from mode.utils.queues import FlowControlEvent, ThrowableQueue

from forewarn.streams.kafka.address import IDLE_SECONDS, Security
from forewarn.streams.kafka.broker import SESSION_SECONDS, Broker
from forewarn.streams.kafka.record import Record, ask_in
from forewarn.streams.kafka.tokens import NoToken, TokenSource

_T = TypeVar("_T")

FETCHED_RECORDS = 1_000
BUFFERED_FETCHES = 2
_FETCH_SECONDS = 0.1


@dataclass(slots=True)
class Fetched:
    """All of a partition's records from the offset `start` up to `end`."""

    partition: int
    start: int
    end: int
    records: list[Record]


class _Assignor(StickyPartitionAssignor):  # type: ignore[misc]
    """Faust's own would move most partitions whenever a worker comes or goes.

    This has its name, since Kafka refuses another while a dead worker that used it is a member.
    """

    name = RoundRobinPartitionAssignor.name


class _Thread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: driver.Transport) -> AIOKafkaConsumer:
        consumer = super()._create_worker_consumer(transport)
        # Faust fixes this at 1,500 ms, which a step would often have to wait.
        consumer._fetch_max_wait_ms = cast(App, self.app).broker.fetch_wait_ms
        # Only one: aiokafka joins once for each, which can keep two workers rebalancing for ever.
        consumer._partition_assignment_strategy = (_Assignor,)
        return consumer

    async def on_thread_stop(self) -> None:
        # With the broker away, leaving the group fails, and Faust would print a traceback.
        with contextlib.suppress(KafkaError, asyncio.CancelledError):
            await super().on_thread_stop()

    async def on_own_loop(self, job: Coroutine[Any, Any, _T]) -> _T:
        """Faust's queue of calls to this thread would hold one behind another."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job, self.thread_loop))

    async def fetch(self, topic: str, cursors: Mapping[int, int]) -> list[Fetched]:
        consumer = self._ensure_consumer()
        wanted = {TopicPartition(topic, number): at for number, at in cursors.items()}
        subscription = consumer._subscription
        if subscription.reassignment_in_progress or wanted.keys() - consumer.assignment():
            return await asyncio.sleep(0.01, [])
        assignment = subscription.subscription.assignment
        states = {place: assignment.state_value(place) for place in wanted}
        for place, state in states.items():
            # Without a valid position it has asked for what the broker has dropped.
            if state.has_valid_position and state.position != wanted[place]:
                consumer.seek(place, wanted[place])
        starts = {place: s.position for place, s in states.items() if s.has_valid_position}
        if not starts:
            return await asyncio.sleep(0.01, [])
        with subscription.fetch_context():
            found = await consumer._fetcher.fetched_records(starts, _FETCH_SECONDS, FETCHED_RECORDS)
        if not assignment.active:
            return []
        fetches = []
        for place, start in starts.items():
            number, state = place.partition, states[place]
            if state.has_valid_position and state.position != start:
                records = [
                    Record(
                        topic,
                        number,
                        m.offset,
                        m.key or b"",
                        m.value or b"",
                        m.timestamp / 1000,
                        ask_in(m.headers) if m.headers else None,
                    )
                    for m in found.get(place, ())
                ]
                fetches.append(Fetched(number, start, state.position, records))
        return fetches


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def _drain_messages(self, fetcher: ServiceT) -> None:
        """Hands whole fetches to the agent.

        Faust's own loop starts four tasks for each record, which is most of an agent's cost, and
        goes by offsets that a rebalance can leave stale.
        """
        app, thread = cast(App, self.app), cast(_Thread, self._thread)
        try:
            while not (self.should_stop or fetcher.should_stop):
                for fetched in await thread.on_own_loop(thread.fetch(app.source, {**app.cursors})):
                    if app.cursors.get(fetched.partition) == fetched.start:
                        app.cursors[fetched.partition] = fetched.end
                        await app.fetches.put(fetched)  # type: ignore[arg-type]
        except self.consumer_stopped_errors:
            if not self.app.should_stop:
                raise

    async def perform_seek(self) -> None:
        """Faust would go back to the commit, where a partition that was kept is further on."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust would report a stall, since it sees no commit of its own."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _ConsumerOnly(BootStrategy):
    def kafka_producer(self) -> Iterable[ServiceT]:
        return []


class App(faust.App):
    """Consumes one topic in the group of `role`. It opens no port, no folder and no producer."""

    BootStrategy = _ConsumerOnly

    def __init__(
        self, broker: Broker, role: str, source: str, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.broker, self.source = broker, source
        self.cursors: dict[int, int] = {}
        """The partitions to fetch, each with its next offset. The worker sets and removes them."""
        super().__init__(broker.group(role), loop=loop, **tuned_settings(broker))
        # Faust would empty a queue of its own at each rebalance.
        unstopped = FlowControlEvent(initially_suspended=False, loop=loop)
        queue: ThrowableQueue[Any] = ThrowableQueue(BUFFERED_FETCHES, flow_control=unstopped)
        self.fetches: faust.Channel[Fetched] = faust.Channel(self, queue=queue, loop=loop)
        self._subscribed = self.topic(source, acks=False)
        self.topics.add(self._subscribed)

    async def commit_positions(self, positions: Mapping[int, tuple[int, str]]) -> None:
        """Takes an offset and its metadata for each partition. Raises aiokafka's KafkaError."""
        thread = cast(_Thread, cast(_Consumer, self.consumer)._thread)
        offsets = {
            TopicPartition(self.source, n): OffsetAndMetadata(*at) for n, at in positions.items()
        }
        await thread.on_own_loop(thread._ensure_consumer().commit(offsets))

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        pass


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
        "stream_recovery_delay": 0,
        "broker_session_timeout": SESSION_SECONDS,
        "broker_heartbeat_interval": 1,
        # If a broker does not yet know a new topic, nobody gets a partition until this is over.
        "consumer_metadata_max_age_ms": 10_000,
        "consumer_connections_max_idle_ms": 1000 * IDLE_SECONDS,
        "consumer_auto_offset_reset": "earliest",
    }


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """aiokafka cannot renew a connection's token. The broker hangs up, and it connects anew."""

    def __init__(self, source: TokenSource) -> None:
        self._source = source

    async def token(self) -> str:
        try:
            return (await asyncio.to_thread(self._source.get)).value
        except NoToken as error:
            raise KafkaConnectionError(str(error)) from None  # which it tries again after

    def extensions(self) -> dict[str, str]:
        return self._source.extensions


def _credentials(security: Security) -> CredentialsT | None:
    if security.tokens:
        return faust.OAuthCredentials(oauth_cb=_Tokens(security.tokens), ssl_context=security.tls)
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
