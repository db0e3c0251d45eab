"""A worker's hold on its partitions, from one rebalance to the next."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable

import msgspec

from forewarn.streams import metrics
from forewarn.streams.ingest import to_records
from forewarn.streams.kafka.record import Record
from forewarn.streams.roles import WORKER
from forewarn.streams.spans import records as span_records
from forewarn.streams.telemetry.tracing import TRACING
from forewarn.streams.worker.carrying import carry
from forewarn.streams.worker.equipment import Equipment
from forewarn.streams.worker.partition import Partition
from forewarn.streams.worker.progress import Bookmark, write_bookmark
from forewarn.streams.worker.rebuild import rebuild
from forewarn.streams.worker.scheduler import Scheduler
from forewarn.streams.worker.timers import TIMER_KEY

log = logging.getLogger(__name__)

QUEUED_BYTES = 16 * 2**20
UNDELIVERED_RECORDS = 20_000
_WORK_OVERHEAD = 500
_TIMERS_PER_RECORD = 200
_RELEASED_BYTES = 250_000
_TICK_SECONDS = 0.02
_CARRY_SECONDS = 2


class Tenure:
    def __init__(self, equipment: Equipment, numbers: Iterable[int]) -> None:
        self.numbers = sorted(numbers)
        self.partitions: dict[int, Partition] = {}
        """Those that are rebuilt."""
        self.over = False
        self._with = equipment
        self._topics = equipment.broker.topics
        self._producer = equipment.producer
        self.scheduler = Scheduler(equipment)

    @property
    def rebuilt(self) -> bool:
        return len(self.partitions) == len(self.numbers)

    async def run(self) -> None:
        """Serves until it is cancelled."""
        kit = self._with
        if kit.broker.window is None:  # partitions may have been added
            kit.broker.partitions.update(await kit.scanner.partition_counts())
        lost: set[str] = set()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.scheduler.run())
                tasks.create_task(self._keep_cutting())
                for number in self.numbers:
                    self.partitions[number] = await rebuild(number, kit, lost)
                if kit.broker.window is None:  # the embedded broker's runs end with it
                    tasks.create_task(self._keep_carrying())
        finally:
            trials = [run.trial for p in self.partitions.values() for run in p.runs.values()]
            if count := sum(trial is not None and not trial.over for trial in trials):
                metrics.SHADOWS_GIVEN_UP.labels("rebuild").inc(count)

    def bundles_in_use(self) -> set[str] | None:
        """None while a rebuild may yet find more."""
        if not self.rebuilt:
            return None
        used = self.scheduler.bundles_in_use()
        for partition in self.partitions.values():
            used.update(run.bundle.id for run in partition.runs.values())
            used.update(bundle.id for bundle in partition.pins.found.values())
        return used

    async def take(self, record: Record) -> None:
        """Takes records in any order and any number of times, and folds each once, in order."""
        while record.partition in self.numbers and not self.over:
            partition = self.partitions.get(record.partition)
            if partition is None or self._is_full():
                await asyncio.sleep(_TICK_SECONDS)
            elif record.offset > partition.position:
                await self.catch_up(partition, record.offset)
            else:
                self._fold(partition, record)
                return

    async def catch_up(self, partition: Partition, end: int) -> None:
        """Reads what lies before `end` from the log. Faust skips records around a rebalance."""
        scanner, topic = self._with.scanner, self._topics.steps
        held = await scanner.extent(topic, partition.number)
        if (lost := held.start - partition.position) > 0:
            metrics.LOST.inc(lost)
            log.error("the broker dropped %d unread records of %s", lost, topic)
            partition.position = held.start
        async for record in scanner.read(topic, partition.number, partition.position, end):
            while self._is_full() and not self.over:
                await asyncio.sleep(_TICK_SECONDS)
            if self.over:
                return
            self._fold(partition, record)
        # Offsets with no record, such as a transaction's markers.
        partition.position = max(partition.position, end)

    def write_timers(self, *, hurry: bool = False) -> int:
        count = self._write_span_timers(hurry)
        for partition in self.partitions.values():
            timers = partition.due_timers(time.monotonic(), hurry=hurry)
            timers += partition.due_pauses(time.time(), self._with.policies)
            count += len(timers)
            for at in range(0, len(timers), _TIMERS_PER_RECORD):
                value = msgspec.json.encode(timers[at : at + _TIMERS_PER_RECORD])
                self._producer.send(
                    self._topics.steps, TIMER_KEY, value, lambda *_: None, partition.number
                )
        return count

    def positions(self) -> dict[int, tuple[int, str]]:
        """What may be committed now: each partition's offset, and its bookmark."""
        self._cut()
        positions = {}
        for number, partition in self.partitions.items():
            span = partition.progress.finished
            pointer = partition.checkpoint
            needed = pointer is not None and span.rebuild_from.steps < pointer.steps
            bookmark = Bookmark(
                *span.rebuild_from, time.time(), checkpoint=pointer if needed else None
            )
            positions[number] = (span.position, write_bookmark(bookmark))
        return positions

    async def finish(self) -> None:
        """Takes no more records, and waits for the outputs of those taken."""
        self.over = True
        while any(p.progress.finished.position < p.position for p in self.partitions.values()):
            await asyncio.sleep(_TICK_SECONDS)
            self._cut()

    def _write_span_timers(self, hurry: bool) -> int:
        """Returns how many traces and runs are still to be written out."""
        topic, window, count = self._topics.steps, self._with.broker.window, 0
        folds = {number: partition.spans for number, partition in self.partitions.items()}
        holding = hurry and any(spans.holds for spans in folds.values())
        room = math.inf
        if window is not None:
            # A worker cannot wait for room in its own topic, so it lets spans out by degrees.
            room = 0 if any(window.is_full((topic, n)) for n in folds) else _RELEASED_BYTES
        for number, spans in folds.items():
            timers = spans.due_timers(time.monotonic(), room, hurry, may_end=hurry and not holding)
            count += len(timers)
            for at in range(0, len(timers), _TIMERS_PER_RECORD):
                value = msgspec.json.encode(
                    span_records.Parcel([*timers[at:][:_TIMERS_PER_RECORD]])
                )
                self._producer.send(topic, span_records.KEY, value, lambda *_: None, number)
        return count + holding

    def _is_full(self) -> bool:
        return self.scheduler.load > QUEUED_BYTES or len(self._producer) > UNDELIVERED_RECORDS

    def _fold(self, partition: Partition, record: Record) -> None:
        if record.offset < partition.position:
            return
        work, misplaced, refused, passages = partition.take(record, time.monotonic())
        span = partition.progress.current
        if work:
            span.since = span.since or record.timestamp
            size = len(record.value) // len(work) + _WORK_OVERHEAD
            for run, item in work:
                self.scheduler.submit(run, item, span, size)
        if misplaced:
            if record.key.startswith(span_records.KEY):
                TRACING.ingested(misplaced, round(record.timestamp * 1e9))
            for topic, key, value in to_records(misplaced, self._topics):
                span.outstanding += 1
                self._producer.send(topic, key, value, span.delivered, timestamp=record.time)
        if passages:
            for key, value in span_records.to_records(passages):
                span.outstanding += 1
                self._producer.send(self._topics.steps, key, value, span.delivered)
        if refused:
            span.outstanding += 1
            self._producer.send_dead_letter(record, refused, span.delivered, self._with.screen.mask)

    async def _keep_carrying(self) -> None:
        while True:
            await asyncio.sleep(_CARRY_SECONDS)
            for partition in self.partitions.values():
                await carry(partition, self._with)

    async def _keep_cutting(self) -> None:
        while True:
            self._cut()
            await asyncio.sleep(_TICK_SECONDS)

    def _cut(self) -> None:
        window = self._with.broker.window
        for number, partition in self.partitions.items():
            partition.progress.cut(partition.position, partition.rebuild_from())
            if window is not None:
                position = partition.progress.finished.position
                window.finished(WORKER, (self._topics.steps, number), position)
