"""Whether steps are being audited, as a gateway sees it from the workers' commits."""

import threading
import time
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaException, TopicPartition

from forewarn.streams import metrics
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.roles import WORKER

SILENCE_SECONDS = 10
_LOOK_SECONDS = 0.5
_TRY_SECONDS = 3


class _Progress(NamedTuple):
    offset: int
    bookmark: str | None
    beat_at: float | None
    """When the bookmark was last seen to change. Only this process's clock is trusted."""
    moved_at: float
    """When the offset last moved, or had nowhere to move to."""


class Watch:
    """Runs in a thread of its own."""

    def __init__(self, broker: Broker, stall_seconds: float) -> None:
        self.lag = 0
        """The records on `steps` that no worker has finished, as last seen."""
        self._stopping = threading.Event()
        self._broker = broker
        self._stall_seconds = stall_seconds
        self._progress: dict[int, _Progress] = {}
        self._unreachable: str | None = "Kafka has not answered yet"

    @property
    def fault(self) -> str | None:
        if self._unreachable:
            return self._unreachable
        now = time.monotonic()
        for number, seen in self._progress.items():
            if seen.beat_at is None or now - seen.beat_at > SILENCE_SECONDS:
                return f"no worker serves partition {number}"
            if now - seen.moved_at > self._stall_seconds:
                return f"the worker of partition {number} is stuck"
        return None

    def run(self) -> None:
        # In the workers' group to read its offsets. It never subscribes, so it is no member.
        consumer = self._broker.consumer(WORKER)
        try:
            while not self._stopping.is_set():
                try:
                    self._look(consumer)
                    self._unreachable = None
                except KafkaException:
                    self._unreachable = f"cannot reach Kafka at {self._broker.servers}"
                consumer.poll(0)  # or its log lines pile up
                self._stopping.wait(_LOOK_SECONDS)
        finally:
            consumer.close()

    def stop(self) -> None:
        self._stopping.set()

    def _look(self, consumer: Consumer) -> None:
        topic = self._broker.topics.steps
        places = [TopicPartition(topic, n) for n in range(self._broker.partitions[topic])]
        progress, lag = {}, 0
        for commit in consumer.committed(places, _TRY_SECONDS):
            first, end = consumer.get_watermark_offsets(commit, _TRY_SECONDS)
            behind = max(0, end - max(commit.offset, first))
            lag += behind
            now = time.monotonic()
            last = self._progress.get(commit.partition)
            last = last or _Progress(commit.offset, commit.metadata, None, now)
            progress[commit.partition] = _Progress(
                commit.offset,
                commit.metadata,
                now if commit.metadata != last.bookmark else last.beat_at,
                now if commit.offset != last.offset or not behind else last.moved_at,
            )
        self._progress, self.lag = progress, lag
        metrics.LAG.set(lag)
