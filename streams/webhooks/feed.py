"""An endpoint's own place in the topics of interventions and notices."""

import logging

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from tenacity import Retrying

from forewarn.streams.kafka.broker import REQUEST_SECONDS, Broker, BrokerUnavailable
from forewarn.streams.kafka.record import Record
from forewarn.streams.kafka.retries import through_outage
from forewarn.streams.roles import WEBHOOKS
from forewarn.streams.webhooks import metrics

log = logging.getLogger(__name__)

_Place = tuple[str, int]
_POLL_SECONDS = 0.1
_GROUP_IS_ACTIVE = (
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.REBALANCE_IN_PROGRESS,
)


class Feed:
    """Once it exists, every later record will be read, also by a later process."""

    def __init__(self, broker: Broker, name: str) -> None:
        self._name = name
        topics = list(filter(broker.has, (broker.topics.interventions, broker.topics.notices)))
        self._places = [(topic, n) for topic in topics for n in range(broker.partitions[topic])]
        self._next: dict[_Place, int] = {}
        settings = {
            "enable.auto.commit": True,  # of the offsets that `done` stores, and no others
            "enable.auto.offset.store": False,
            "auto.commit.interval.ms": 500,
            "queued.max.messages.kbytes": 2**10,
        }
        self._consumer = broker.consumer(f"{WEBHOOKS}.{name}", **settings)
        try:
            # A new topic has no leaders for a moment, and a new cluster no coordinator for groups.
            failure = f"the webhook {name} cannot read {topics[0]}"
            trying = Retrying(**through_outage(failure, 2 * REQUEST_SECONDS))
            trying(self._commit_start, trying(self._ends))
        except BrokerUnavailable:
            self.close()
            raise
        self._consumer.subscribe(topics, on_assign=lambda *_: self._next.clear())

    def read(self) -> Record | None:
        """One at a time, so that Kafka's poll interval has to cover one record's retries only."""
        if (message := self._consumer.poll(_POLL_SECONDS)) is None:
            return None
        if (error := message.error()) is not None:
            if error.fatal():
                raise BrokerUnavailable(f"the webhook {self._name} cannot read: {error.str()}")
            log.warning("the webhook %s could not read: %s", self._name, error.str())
            return None
        record = Record.of(message)
        place = (record.topic, record.partition)
        if (lost := record.offset - self._next.get(place, record.offset)) > 0:
            log.warning("the broker dropped %d records before the webhook %s", lost, self._name)
            metrics.LOST.labels(self._name).inc(lost)
        self._next[place] = record.offset + 1
        return record

    def done(self, record: Record) -> None:
        position = TopicPartition(record.topic, record.partition, record.offset + 1)
        try:
            self._consumer.store_offsets(offsets=[position])
        except KafkaException as error:  # the partition has moved, and its new owner posts again
            log.warning("the webhook %s could not commit: %s", self._name, error.args[0].str())

    def close(self) -> None:
        self._consumer.close()

    def _ends(self) -> dict[_Place, int]:
        return {
            place: self._consumer.get_watermark_offsets(TopicPartition(*place), REQUEST_SECONDS)[1]
            for place in self._places
        }

    def _commit_start(self, ends: dict[_Place, int]) -> None:
        """Comes before joining: a group that starts at "latest" misses what arrives meanwhile."""
        commits = self._consumer.committed([TopicPartition(*at) for at in ends], REQUEST_SECONDS)
        begun = {commit.topic for commit in commits if commit.offset >= 0}
        start = [TopicPartition(*at, end) for at, end in ends.items() if at[0] not in begun]
        if not start:
            return
        try:
            self._consumer.commit(offsets=start, asynchronous=False)
        except KafkaException as error:
            if error.args[0].code() not in _GROUP_IS_ACTIVE:  # else another process was first
                raise
