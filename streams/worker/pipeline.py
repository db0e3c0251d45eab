"""A record's one way through a worker, and the clock that feeds timers into the log."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec.structs import replace

from forewarn.streams import metrics
from forewarn.streams.asks import Ask, Reply, read_ask
from forewarn.streams.bookmark import write_bookmark
from forewarn.streams.kafka.record import Record
from forewarn.streams.spans.records import SpanTimer
from forewarn.streams.worker.context import WorkerContext
from forewarn.streams.worker.jobs import Jobs
from forewarn.streams.worker.partition import Partition
from forewarn.streams.worker.stages.decode import decode
from forewarn.streams.worker.stages.detect import DetectStage
from forewarn.streams.worker.stages.emit import EmitStage, Positions
from forewarn.streams.worker.stages.messages import Barrier, Erase, Replied, Restore
from forewarn.streams.worker.timers import Timer

QUEUED_BYTES = 16 * 2**20
UNDELIVERED_RECORDS = 20_000
FLEET_BYTES = 2**20
"""While more of a fleet's work waits, its gateways get no receipt, and so hold it back."""
_SLICE_BYTES = 32 * 2**10
_WAIT_SECONDS = 0.005


class Pipeline:
    def __init__(self, context: WorkerContext, jobs: Jobs) -> None:
        self.partitions: dict[int, Partition] = {}
        self.emit = EmitStage(context)
        self.detect = DetectStage(context, self.emit, jobs)
        self.copying = asyncio.Lock()
        """One checkpoint at a time copies its runs' records, which takes large buffers."""
        self._context, self._jobs = context, jobs

    async def take(self, partition: Partition, records: Iterable[Record]) -> None:
        """They follow on from the partition's position, or repeat what lies before it."""
        decoder, order = self._context.decoder, partition.order
        taken, now = _SLICE_BYTES if self._is_full() else 0, time.time()
        for record in records:
            if taken >= _SLICE_BYTES:
                await asyncio.sleep(0)
                while self._is_full() and not partition.dropped:
                    await asyncio.sleep(_WAIT_SECONDS)
                taken, now = 0, time.time()
            if record.offset < order.position or partition.dropped:
                continue
            taken += len(record.value) + 100
            items = decode(record, decoder)
            work, outputs = order.take(record, items, now)
            for run, works in work.items():
                self.detect.submit(partition, run, works, record)
            if outputs:
                self.emit.send(outputs, record)
            if record.ask and (ask := read_ask(record.ask)) and ask.fleet is not None:
                self._jobs.start(self._give_receipt(ask, ask.fleet))

    def add(self, partition: Partition, *, erase: bool) -> None:
        """It serves at once. Each of its open runs waits only for its own prefix."""
        self.partitions[partition.number] = partition
        if erase:
            self.erase(partition)
        for run in list(partition.runs.live.values()):
            if opened := [Restore(n) for n, seen in run.audited.items() if seen.open]:
                self.detect.submit(partition, run, opened, _now_in(partition))

    def drop(self, number: int) -> None:
        if (partition := self.partitions.pop(number, None)) is not None:
            partition.dropped = True
            partition.jobs.cancel()
            self.detect.drop(partition)

    def erase(self, partition: Partition) -> None:
        for run in partition.erase():
            self.detect.submit(partition, run, [Erase()], _now_in(partition))

    def after_work(self, partition: Partition, key: str, reached: Callable[[], None]) -> None:
        """Calls back once all the work is done that this live run has now."""
        if (run := partition.runs.live[key]) in partition.queues:
            self.detect.submit(partition, run, [Barrier(reached)], _now_in(partition))
        else:
            reached()

    def tick(self, now: float) -> int:
        """Writes the timers that are due, and returns their number."""
        count, partitions = 0, self.partitions.values()
        for partition in partitions:
            timers: list[Timer | SpanTimer] = [
                *partition.order.due_timers(now, partition.log_start),
                *partition.order.spans.due_timers(now),
                *partition.decide.due_timers(now),
            ]
            self.emit.timers(partition.number, timers)
            self.emit.send(partition.decide.review_due(now))
            count += len(timers)
        for fleet in [fleet for fleet, load in self.detect.loads.items() if not load.bytes]:
            del self.detect.loads[fleet]
        metrics.OPEN_RUNS.set(sum(partition.order.quota.taken for partition in partitions))
        metrics.PAUSED_RUNS.set(sum(len(partition.decide.paused) for partition in partitions))
        return count

    async def commit(
        self, partitions: Sequence[Partition], store: Callable[[Positions], Awaitable[None]]
    ) -> None:
        positions = {
            p.number: (p.finished, write_bookmark(replace(p.bookmark, beat=time.time())))
            for p in partitions
        }
        await self.emit.commit(positions, store)

    def bundles_in_use(self) -> set[str]:
        used = self.detect.bundles_in_use()
        for partition in self.partitions.values():
            seen = (one for run in partition.runs.live.values() for one in run.audited.values())
            used.update(one.bundle for one in seen if one.open)
        return used

    def _is_full(self) -> bool:
        return self.detect.load > QUEUED_BYTES or len(self._context.producer) > UNDELIVERED_RECORDS

    async def _give_receipt(self, ask: Ask, fleet: str) -> None:
        ends, loads = time.monotonic() + ask.seconds, self.detect.loads
        while fleet in loads and loads[fleet].bytes > FLEET_BYTES and time.monotonic() < ends:
            await asyncio.sleep(_WAIT_SECONDS)
        self.emit.send([Replied(ask, Reply())])


def _now_in(partition: Partition) -> Record:
    """For work that comes of no record."""
    return Record("", partition.number, partition.order.position, b"", b"", 0)
