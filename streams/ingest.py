"""The way into the log: events become records, keyed by their run."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from confluent_kafka import KafkaError, Message

from forewarn.schemas.events import Decision, Event, LabelEvent
from forewarn.schemas.masking import NO_MASK, SECRETS, Mask
from forewarn.schemas.payloads import pack_events
from forewarn.schemas.spans import Span
from forewarn.schemas.topics import Topics, run_key
from forewarn.streams.asks import Ask
from forewarn.streams.kafka.broker import REQUEST_SECONDS, Broker, BrokerUnavailable
from forewarn.streams.kafka.producer import Producer
from forewarn.streams.spans import records as span_records
from forewarn.streams.telemetry.tracing import TRACING

RECORD_BYTES = 64 * 2**10
UNDELIVERED_BYTES = 128 * 2**20
PUBLISH_SECONDS = 30
_LINGER_MS = 5
_NO_ROOM = f"Kafka had no room within {PUBLISH_SECONDS} s"


def to_records(events: Iterable[Event], topics: Topics) -> Iterator[tuple[str, bytes, bytes]]:
    """Topic, key and value. A run's events share records, which is what makes workers fast."""
    by_run: defaultdict[tuple[str, bytes], list[Event]] = defaultdict(list)
    for event in events:
        topic = topics.steps
        if isinstance(event, LabelEvent):
            topic, event = topics.outcomes, SECRETS.of(event)
        by_run[topic, run_key(event.fleet, event.run_id)].append(event)
    for (topic, key), batch in by_run.items():
        for value in pack_events(batch, RECORD_BYTES):
            yield topic, key, value


class Ingest:
    """For use on one event loop, on which `keep_polling` must run."""

    def __init__(self, broker: Broker, mask: Mask = NO_MASK) -> None:
        self.mask = mask
        # An agent waits for what it asks. Other records wait a moment, to share a request to Kafka.
        self._prompt, self._bulk = (
            Producer(broker, deadline=REQUEST_SECONDS, linger_ms=linger)
            for linger in (0, _LINGER_MS)
        )
        self.topics = broker.topics
        self._refusal = broker.refusal
        self._undelivered = 0

    async def keep_polling(self) -> None:
        await asyncio.gather(self._prompt.keep_polling(), self._bulk.keep_polling())

    def close(self) -> None:
        self._prompt.close()
        self._bulk.close()

    async def publish(
        self, events: Sequence[Event], ask: Ask | None = None, *, awaited: bool = False
    ) -> None:
        """Returns once the broker has them all. After BrokerUnavailable it may have some.

        `awaited` says that an agent waits for this, although it asks nothing.
        """
        events = [*map(self.mask.of, events)] if self.mask else events
        if not all(isinstance(event, Decision) for event in events):  # a stop always has room
            self._need_room()
        records, steps = list(to_records(events, self.topics)), self.topics.steps
        asked = -1
        if ask is not None:
            last = (e for e in reversed(events) if not isinstance(e, LabelEvent))
            place = (steps, next((run_key(e.fleet, e.run_id) for e in last), None))
            asked = max((at for at, one in enumerate(records) if one[:2] == place), default=-1)
        began = time.time_ns()
        await self._deliver(records, ask, asked, awaited)
        TRACING.ingested(events, began)

    async def publish_spans(self, spans: Sequence[Span], ask: Ask | None = None) -> None:
        self._need_room()
        records = [(self.topics.steps, *one) for one in span_records.to_records(spans)]
        await self._deliver(records, ask, len(records) - 1)

    async def publish_record(self, topic: str, key: bytes, value: bytes) -> None:
        """For one of our own, which has been on that topic before."""
        await self._deliver([(topic, key, value)])

    def _need_room(self) -> None:
        if refusal := self._refusal():
            raise BrokerUnavailable(refusal)

    async def _deliver(
        self,
        records: Sequence[tuple[str, bytes, bytes]],
        ask: Ask | None = None,
        asked: int = -1,
        awaited: bool = False,
    ) -> None:
        if self._undelivered > UNDELIVERED_BYTES:
            raise BrokerUnavailable("too many events are waiting for Kafka")
        if not records:
            return
        left, loop = len(records), asyncio.get_running_loop()
        answer: asyncio.Future[str | None] = loop.create_future()

        def conclude(failure: str | None) -> None:
            if not answer.done():
                answer.set_result(failure)

        def on_delivery(error: KafkaError | None, message: Message) -> None:
            nonlocal left
            left -= 1
            self._undelivered -= len(message)
            if error is not None or not left:
                conclude(None if error is None else f"Kafka did not take the events: {error.str()}")

        send = (self._prompt if awaited or (ask and ask.fleet is None) else self._bulk).send
        for at, (topic, key, value) in enumerate(records):
            header = msgspec.json.encode(ask) if ask and at == asked else None
            send(topic, key, value, on_delivery, ask=header)
            self._undelivered += len(value)
        timer = loop.call_later(PUBLISH_SECONDS, conclude, _NO_ROOM)
        failure = await answer
        timer.cancel()
        if failure:
            raise BrokerUnavailable(failure)
