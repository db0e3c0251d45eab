"""The controller role: it answers each alarm with a decision, on the run's own log."""

import contextlib
import time
from collections.abc import Iterator

import msgspec
from confluent_kafka import Consumer, TopicPartition
from tenacity import Retrying

from forewarn.schemas.records import Intervention
from forewarn.serving.policy.policy import Policies
from forewarn.serving.stages.decide import CountedAlarm
from forewarn.streams import metrics
from forewarn.streams.acting.decider import MINUTE, Decider
from forewarn.streams.ingest import to_records
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.consumer import BatchConsumer
from forewarn.streams.kafka.producer import require_delivery
from forewarn.streams.kafka.record import Record
from forewarn.streams.kafka.retries import through_outage
from forewarn.streams.roles import CONTROLLER
from forewarn.streams.telemetry.tracing import TRACING

_ALARM = msgspec.json.Decoder(CountedAlarm)
_INTERVENTION = msgspec.json.Decoder(Intervention)
_TRY_SECONDS = 3


class Controller(BatchConsumer):
    def __init__(self, broker: Broker, policies: Policies) -> None:
        super().__init__(broker, CONTROLLER, [broker.topics.alarms], linger=0.02)
        self._policies = policies
        self._decider = Decider()

    def joined(self) -> None:
        """Counts the last minute's interventions, so that `max_per_minute` does not start again."""
        for attempt in Retrying(self.rest, **through_outage("the controller cannot read")):
            with attempt, contextlib.closing(self.broker.consumer(CONTROLLER)) as consumer:
                earlier = sorted(self._last_minute(consumer), key=lambda one: one.time)
        for one in earlier:
            self._decider.recall(one, self._policies.of(one.fleet))

    def handle(self, records: list[Record]) -> None:
        decisions = []
        for record in records:
            try:
                alarm = _ALARM.decode(record.value)
            except (ValueError, RecursionError):
                continue  # the recorder makes it a dead letter
            policy, began = self._policies.of(alarm.fleet), time.time_ns()
            decisions.append(self._decider.decide(alarm, policy, time.time()))
            metrics.DECISIONS.labels(decisions[-1].action).inc()
            TRACING.decided(decisions[-1], began)
        for topic, key, value in to_records(decisions, self.broker.topics):
            self.producer.send(topic, key, value, require_delivery)

    def _last_minute(self, consumer: Consumer) -> Iterator[Intervention]:
        topic, since = self.broker.topics.interventions, round(1000 * (time.time() - MINUTE))
        places = [TopicPartition(topic, n, since) for n in range(self.broker.partitions[topic])]
        firsts = [at for at in consumer.offsets_for_times(places, _TRY_SECONDS) if at.offset >= 0]
        ends = {at.partition: consumer.get_watermark_offsets(at, _TRY_SECONDS)[1] for at in firsts}
        consumer.assign(firsts)
        while ends:
            if (message := consumer.poll(_TRY_SECONDS)) is None or message.error():
                raise TimeoutError(f"{topic} gave no records")
            record = Record.of(message)
            if record.offset + 1 >= ends.get(record.partition, 0):
                ends.pop(record.partition, None)
            with contextlib.suppress(ValueError, RecursionError):
                yield _INTERVENTION.decode(record.value)
