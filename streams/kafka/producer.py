"""Writing to Kafka, without ever blocking the caller."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, NamedTuple

import confluent_kafka
import msgspec
from confluent_kafka import KafkaError, Message

from forewarn.schemas.masking import NO_MASK, Mask
from forewarn.streams import metrics
from forewarn.streams.asks import HEADER
from forewarn.streams.kafka.broker import OUTAGE_SECONDS, Broker, BrokerUnavailable
from forewarn.streams.kafka.record import Record
from forewarn.streams.kafka.window import Place, Window

OnDelivery = Callable[[KafkaError | None, Message], None]


class _Waiting(NamedTuple):
    key: bytes
    value: bytes
    on_delivery: OnDelivery
    milliseconds: int
    ask: bytes | None


class Producer:
    """Delivers each partition's records in the order sent. For use by one thread.

    Records for a `paced` topic wait here while the embedded broker has no room for them. A role
    paces only the topics downstream of it: waiting on one that feeds it would be a deadlock.
    Callers bound `len(producer)`.
    """

    def __init__(
        self,
        broker: Broker,
        paced: Collection[str] = (),
        deadline: float = OUTAGE_SECONDS,
        linger_ms: int = 2,
    ) -> None:
        self._broker = broker
        self._dead_letters = broker.topics.dead_letters
        self._paced = paced
        self._waiting: dict[Place, deque[_Waiting]] = {}
        self._has_work = asyncio.Event()
        settings = {
            "enable.idempotence": True,
            "compression.type": "lz4",
            "linger.ms": linger_ms,
            "message.max.bytes": 2**20,
            "message.timeout.ms": int(deadline * 1000),
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": 2**31 - 1,
        }
        self._client = confluent_kafka.Producer(broker.client_config() | settings)

    def __len__(self) -> int:
        return len(self._client) + sum(map(len, self._waiting.values()))

    def send(
        self,
        topic: str,
        key: bytes,
        value: bytes,
        on_delivery: OnDelivery,
        partition: int | None = None,
        timestamp: datetime | None = None,
        ask: bytes | None = None,
    ) -> None:
        """`on_delivery` is called once, from `poll`, with the broker's answer or the failure."""
        if partition is None:
            partition = self._broker.home(topic, key)
        milliseconds = round(timestamp.timestamp() * 1000) if timestamp else 0  # 0 is now
        window = self._broker.window
        if window is None or topic not in window.readers:
            headers: Any = [(HEADER, ask)] if ask else None
            self._client.produce(
                topic, value, key, partition, on_delivery, timestamp=milliseconds, headers=headers
            )
        else:
            place, record = (topic, partition), _Waiting(key, value, on_delivery, milliseconds, ask)
            if topic in self._paced and (place in self._waiting or window.is_full(place)):
                self._waiting.setdefault(place, deque()).append(record)
            else:
                self._send_counted(window, place, record)
        self._has_work.set()

    def send_dead_letter(
        self, record: Record, causes: list[str], on_delivery: OnDelivery, mask: Mask = NO_MASK
    ) -> None:
        letter = record.dead_letter(causes, mask)
        self.send(self._dead_letters, letter.id.encode(), msgspec.json.encode(letter), on_delivery)
        metrics.DEAD_LETTERS.inc()

    def poll(self, timeout: float = 0) -> None:
        self._client.poll(timeout)
        if window := self._broker.window:
            for place, records in list(self._waiting.items()):
                while records and not window.is_full(place):
                    self._send_counted(window, place, records.popleft())
                if not records:
                    del self._waiting[place]

    async def keep_polling(self) -> None:
        """Serves deliveries on the event loop, until it is cancelled."""
        while True:
            await self._has_work.wait()
            await asyncio.sleep(0.002)
            self.poll()
            if not len(self):
                self._has_work.clear()

    def close(self) -> None:
        """Drops what is undelivered, none of which was acknowledged to anyone."""
        self._client.purge()
        self._waiting.clear()
        try:
            self._client.close()
        except BrokerUnavailable:  # an `on_delivery` heard of the purge
            return

    def _send_counted(self, window: Window, place: Place, record: _Waiting) -> None:
        size = len(record.key) + len(record.value)

        def on_delivery(error: KafkaError | None, message: Message) -> None:
            window.landed(place, size, -1 if error else message.offset() or 0)
            record.on_delivery(error, message)

        window.sent(place, size)
        self._client.produce(
            place[0],
            record.value,
            record.key,
            place[1],
            on_delivery,
            timestamp=record.milliseconds,
            headers=[(HEADER, record.ask)] if record.ask else None,
        )


def require_delivery(error: KafkaError | None, message: Message) -> None:
    """The `on_delivery` of a role that must not go on without its output: `poll` then raises."""
    if error is not None:
        raise BrokerUnavailable(f"Kafka did not take a record for {message.topic()}: {error.str()}")
