"""The topics and the roles' commits, as seen from outside their groups."""

import asyncio
import time
from collections.abc import Iterable

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import PartitionMetadata  # type: ignore[attr-defined]

from benchmarks.chaos.waiting import until
from forewarn.schemas.topics import DEFAULT_PREFIX
from forewarn.streams.kafka import broker as brokers
from forewarn.streams.kafka.scanner import Scanner
from forewarn.streams.roles import CONTROLLER, RECORDER, WORKER

_TRY_SECONDS = 30
_AIM_SECONDS = 15


class Offsets:
    def __init__(self, kafka: str, partitions: int, recorder: str = RECORDER) -> None:
        """`recorder` is the name of its group."""
        self.broker = brokers.connect(kafka, DEFAULT_PREFIX, partitions)
        self.topics = topics = self.broker.topics
        self._inputs = {WORKER: topics.steps, CONTROLLER: topics.alarms, RECORDER: topics.verdicts}
        groups = {WORKER: WORKER, CONTROLLER: CONTROLLER, RECORDER: recorder}
        self._views = {role: self.broker.consumer(group) for role, group in groups.items()}

    def close(self) -> None:
        for view in self._views.values():
            view.close()

    def in_flight(self) -> int | None:
        """The records that the roles have yet to acknowledge, if Kafka says."""
        try:
            return sum(self._behind(r, t, self._ends(t)) for r, t in self._inputs.items())
        except KafkaException:
            return None

    def layout(self) -> dict[tuple[str, int], PartitionMetadata]:
        """Each partition's leader and replicas, or nothing if Kafka does not say."""
        try:
            topics = self._views[WORKER].list_topics(timeout=_TRY_SECONDS).topics
        except KafkaException:
            return {}
        return {(name, n): p for name, t in topics.items() for n, p in t.partitions.items()}

    def await_commit(self, role: str, partitions: Iterable[int]) -> None:
        """Returns as the role first acknowledges all that one of these partitions now holds.

        That is the worst moment to die, if it acknowledged too early.
        """
        topic, numbers = self._inputs[role], list(partitions)
        ends, deadline = self._ends(topic), time.monotonic() + _AIM_SECONDS
        before = self._committed(role, topic, numbers)
        behind = [n for n, at in zip(numbers, before, strict=True) if at < ends[n]]
        while behind and time.monotonic() < deadline:
            now = self._committed(role, topic, behind)
            if any(at >= ends[n] for n, at in zip(behind, now, strict=True)):
                return

    async def drain(self) -> None:
        """Follows the last step downstream. It waits for no record that may have been lost."""
        topics = self.topics
        recorded = (topics.verdicts, topics.alarms, topics.interventions, topics.dead_letters)
        for role, topic in [
            (WORKER, topics.steps),
            (CONTROLLER, topics.alarms),
            (WORKER, topics.steps),
            *((RECORDER, topic) for topic in (topics.steps, *recorded)),
        ]:
            await self._catch_up(role, topic)

    async def read(self, topic: str) -> list[bytes]:
        scanner = Scanner(self.broker, "chaos")
        try:
            ends = enumerate(await asyncio.to_thread(self._ends, topic))
            return [r.value for n, end in ends async for r in scanner.read(topic, n, 0, end)]
        finally:
            scanner.close()

    async def _catch_up(self, role: str, topic: str) -> None:
        ends = await asyncio.to_thread(self._ends, topic)
        await until(f"the {role} has read {topic}", lambda: not self._behind(role, topic, ends))
        await asyncio.sleep(0.5)  # so that a saboteur is blamed only for what it has really lost

    def _behind(self, role: str, topic: str, ends: list[int]) -> int:
        committed = self._committed(role, topic, range(len(ends)))
        return sum(max(0, end - at) for end, at in zip(ends, committed, strict=True))

    def _committed(self, role: str, topic: str, partitions: Iterable[int]) -> list[int]:
        places = [TopicPartition(topic, number) for number in partitions]
        return [max(0, at.offset) for at in self._views[role].committed(places, _TRY_SECONDS)]

    def _ends(self, topic: str) -> list[int]:
        # The offset for the time -1 is a partition's end, and one request gives them all.
        places = [
            TopicPartition(topic, number, -1) for number in range(self.broker.partitions[topic])
        ]
        return [at.offset for at in self._views[WORKER].offsets_for_times(places, _TRY_SECONDS)]
