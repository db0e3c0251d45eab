"""Writing to Kafka, without ever blocking the caller."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import Any

import confluent_kafka
import msgspec
from confluent_kafka import KafkaError, Message

from forewarn.schemas.masking import NO_MASK, Mask
from forewarn.streams import metrics
from forewarn.streams.asks import HEADER
from forewarn.streams.kafka.broker import OUTAGE_SECONDS, Broker, BrokerUnavailable
from forewarn.streams.kafka.record import Record

RECORD_BYTES = 1_040_000
"""Event Hubs hangs up on a request of over 1,046,528 bytes."""

OnDelivery = Callable[[KafkaError | None, Message], None]


class Producer:
    """Delivers each partition's records in the order sent. For use by one thread.

    Callers bound `len(producer)`.
    """

    def __init__(
        self, broker: Broker, deadline: float = OUTAGE_SECONDS, linger_ms: int = 2
    ) -> None:
        self._broker = broker
        self._dead_letters = broker.topics.dead_letters
        self._has_work = asyncio.Event()
        settings = {
            "enable.idempotence": True,
            "compression.type": broker.compression,
            "linger.ms": linger_ms,
            "message.max.bytes": RECORD_BYTES,
            "message.timeout.ms": int(deadline * 1000),
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": 2**31 - 1,
        }
        self._client = confluent_kafka.Producer(broker.client_config() | settings)

    def __len__(self) -> int:
        return len(self._client)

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
        headers: Any = [(HEADER, ask)] if ask else None
        self._client.produce(
            topic, value, key, partition, on_delivery, timestamp=milliseconds, headers=headers
        )
        self._has_work.set()

    def send_dead_letter(
        self, record: Record, causes: list[str], on_delivery: OnDelivery, mask: Mask = NO_MASK
    ) -> None:
        letter = record.dead_letter(causes, mask)
        self.send(self._dead_letters, letter.id.encode(), msgspec.json.encode(letter), on_delivery)
        metrics.DEAD_LETTERS.inc()

    def poll(self, timeout: float = 0) -> None:
        self._client.poll(timeout)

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
        try:
            self._client.close()
        except BrokerUnavailable:  # an `on_delivery` heard of the purge
            return


def require_delivery(error: KafkaError | None, message: Message) -> None:
    """The `on_delivery` of a role that must not go on without its output: `poll` then raises."""
    if error is not None:
        raise BrokerUnavailable(f"Kafka did not take a record for {message.topic()}: {error.str()}")
