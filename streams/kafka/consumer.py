"""The loop of a role that holds no state: read, handle, deliver, and only then commit."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaException, TopicPartition

from forewarn.streams.kafka.broker import Broker, BrokerUnavailable
from forewarn.streams.kafka.producer import Producer
from forewarn.streams.kafka.record import Record

log = logging.getLogger(__name__)

BATCH_RECORDS = 20_000
BATCH_BYTES = 16 * 2**20
_CHUNK_RECORDS = 200
_OUTSIDE = "it is waiting for its partitions"


class Interrupted(Exception):
    """Raised by a handler that is told to stop before its batch is done."""


class BatchConsumer(ABC):
    """Runs in a thread of its own. Any number of copies share the partitions."""

    def __init__(self, broker: Broker, role: str, topics: Sequence[str], linger: float) -> None:
        """A batch is handled at most `linger` seconds after it was begun."""
        self.broker = broker
        self.producer = Producer(broker)
        self.stopping = threading.Event()
        self.fault: str | None = _OUTSIDE
        """Why the role is not working, if it is not."""
        self.group = role
        self._role = role
        self.topics = list(topics)
        self._linger = linger

    @abstractmethod
    def handle(self, records: list[Record]) -> Callable[[], None] | None:
        """Must be safe to repeat. What it gives to `producer` is delivered before the commit.

        It may return the rest of its work, which runs while the next batch is read and handled.
        """

    def joined(self) -> None:  # noqa: B027
        """The role has been given its partitions, and has read nothing of them yet."""

    def run(self) -> None:
        consumer, thread = self.broker.consumer(self.group), ThreadPoolExecutor(1, self._role)
        behind: tuple[list[Record], Future[None]] | None = None
        try:
            consumer.subscribe(self.topics, on_assign=self._joined, on_revoke=self._left)
            while not self.stopping.is_set():
                rest = self.handle(records) if (records := self._read(consumer)) else None
                if behind is not None:
                    self._finish(consumer, *behind)
                behind = (records, thread.submit(rest)) if rest else None
                if records and not rest:
                    self._finish(consumer, records)
            if behind is not None:
                self._finish(consumer, *behind)
        except Interrupted:
            log.warning("the %s stopped in mid-batch, and will read that batch again", self._role)
        finally:
            self.stopping.set()
            thread.shutdown()
            consumer.close()
            self.producer.close()

    def stop(self) -> None:
        self.stopping.set()

    def rest(self, seconds: float) -> None:
        """Between two tries. Raises Interrupted if the role stops meanwhile."""
        if self.stopping.wait(seconds):
            raise Interrupted

    def _joined(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self.joined()
        self.fault = None

    def _left(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self.fault = _OUTSIDE

    def _read(self, consumer: Consumer) -> list[Record]:
        records: list[Record] = []
        size, deadline = 0, time.monotonic() + self._linger
        while size < BATCH_BYTES and len(records) < BATCH_RECORDS:
            if (left := deadline - time.monotonic()) <= 0:
                break
            for message in consumer.consume(_CHUNK_RECORDS, left):
                if (error := message.error()) is None:
                    records.append(Record.of(message))
                    size += len(records[-1].value)
                elif error.fatal():
                    raise BrokerUnavailable(f"the {self._role} cannot read: {error.str()}")
                else:
                    log.warning("the %s could not read: %s", self._role, error.str())
        return records

    def _finish(
        self, consumer: Consumer, records: list[Record], rest: Future[None] | None = None
    ) -> None:
        if rest is not None:
            rest.result()
        while len(self.producer) and not self.stopping.is_set():
            self.producer.poll(0.01)
        if not len(self.producer):
            self._commit(consumer, records)

    def _commit(self, consumer: Consumer, records: list[Record]) -> None:
        positions = {(record.topic, record.partition): record.offset + 1 for record in records}
        offsets = [TopicPartition(*place, position) for place, position in positions.items()]
        try:
            # A commit that fails costs only repeated work, so nothing waits for its answer.
            consumer.commit(offsets=offsets, asynchronous=True)
        except KafkaException as error:
            log.warning("the %s could not commit: %s", self._role, error.args[0].str())
