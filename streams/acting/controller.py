"""The controller role: it answers each alarm with a decision, on the run's own log."""

import time

import msgspec

from forewarn.schemas.records import Alarm
from forewarn.streams import metrics
from forewarn.streams.acting.decider import Decider
from forewarn.serving.policy.policy import Policies
from forewarn.streams.ingest import to_records
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.consumer import BatchConsumer
from forewarn.streams.kafka.producer import require_delivery
from forewarn.streams.kafka.record import Record
from forewarn.streams.roles import CONTROLLER
from forewarn.streams.telemetry.tracing import TRACING

_ALARM = msgspec.json.Decoder(Alarm)


class Controller(BatchConsumer):
    def __init__(self, broker: Broker, policies: Policies) -> None:
        super().__init__(broker, CONTROLLER, [broker.topics.alarms], linger=0.02)
        self._policies = policies
        self._decider = Decider()

    def handle(self, records: list[Record]) -> None:
        decisions = []
        for record in records:
            try:
                alarm = _ALARM.decode(record.value)
            except (ValueError, RecursionError):
                continue  # the recorder makes it a dead letter
            policy, began = self._policies.of(alarm.fleet), time.time_ns()
            decisions.append(self._decider.decide(alarm, policy, time.monotonic()))
            metrics.DECISIONS.labels(decisions[-1].action).inc()
            TRACING.decided(decisions[-1], began)
        for topic, key, value in to_records(decisions, self.broker.topics):
            self.producer.send(topic, key, value, require_delivery)
