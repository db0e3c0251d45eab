"""The partitions that the group has given this worker. One that stays is never rebuilt."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterable

from aiokafka.errors import KafkaError

from forewarn.streams import metrics
from forewarn.streams.bookmark import read_bookmark
from forewarn.streams.worker.context import WorkerContext
from forewarn.streams.worker.jobs import Jobs
from forewarn.streams.worker.ownership.faust_driver import Fetched
from forewarn.streams.worker.partition import Partition
from forewarn.streams.worker.pipeline import Pipeline
from forewarn.streams.worker.recovery.rebuild import rebuild
from forewarn.streams.worker.stages.emit import Positions

log = logging.getLogger(__name__)

COMMIT_SECONDS = 4
REBUILDS_AT_ONCE = 4
_FOLLOW_SECONDS = 0.05


class Assignment:
    def __init__(
        self,
        context: WorkerContext,
        jobs: Jobs,
        cursors: dict[int, int],
        store: Callable[[Positions], Awaitable[None]],
    ) -> None:
        """`cursors` tells the consumer what to fetch, and `store` commits as the group's member."""
        self.pipeline = Pipeline(context, jobs)
        self.numbers: list[int] | None = None
        """None until the first assignment, and during a rebalance."""
        self.committed_at = 0.0
        self._context, self._jobs, self._cursors, self._store = context, jobs, cursors, store
        self._owned: set[int] = set()
        """Those that are known to have had no other worker since this one built them."""
        self._taking: dict[int, asyncio.Task[None]] = {}
        self._following: asyncio.Task[None] | None = None
        self._rebuilds = asyncio.Semaphore(REBUILDS_AT_ONCE)

    @property
    def rebuilt(self) -> bool:
        return not self._taking

    def assign(self, numbers: Iterable[int]) -> None:
        self.numbers = sorted(numbers)
        self.keep_only(self.numbers)
        for number in self.numbers:
            if number not in self._taking:
                self._taking[number] = self._jobs.start(self._take_over(number))
        log.info("took the partitions %s", self.numbers)

    def keep_only(self, numbers: Iterable[int]) -> None:
        self._owned.clear()
        if self._following is not None:
            self._following.cancel()
        for number in {*self.pipeline.partitions, *self._taking}.difference(numbers):
            self._drop(number)
            if task := self._taking.pop(number, None):
                task.cancel()

    async def revoke(self, seconds: float, *, for_good: bool = False) -> None:
        """Commits what it can finish in that time. Its runs stay, since most partitions do."""
        if self.numbers is None:
            return
        self.numbers = None
        self._cursors.clear()
        ends = [(p, p.order.position) for p in self.pipeline.partitions.values()]
        if not for_good:
            self._following = self._jobs.start(self._follow())
        deadline = time.monotonic() + seconds
        while any(p.finished < end for p, end in ends) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await self.commit()
        self._owned.clear()

    async def take(self, fetched: Fetched) -> None:
        partition = self.pipeline.partitions.get(fetched.partition)
        if partition is None or self.numbers is None:
            return
        if fetched.start > partition.order.position:  # a fetch was lost around a rebalance
            self._cursors[partition.number] = partition.order.position
            return
        if fetched.records and fetched.records[0].offset > partition.order.position:
            await self._count_lost(partition)
        await self.pipeline.take(partition, fetched.records)
        # Offsets with no record, such as a transaction's markers.
        partition.order.position = max(partition.order.position, fetched.end)

    async def commit(self) -> None:
        # After a failure, a record may count as taken although its work was never queued.
        if self._owned and not self._jobs.failure.done():
            partitions = [self.pipeline.partitions[number] for number in self._owned]
            try:
                async with asyncio.timeout(COMMIT_SECONDS):
                    await self.pipeline.commit(partitions, self._store_owned(partitions))
                self.committed_at = time.monotonic()
            except (KafkaError, TimeoutError) as error:
                log.info("could not commit, which costs only repeated work: %r", error)

    def _store_owned(self, partitions: list[Partition]) -> Callable[[Positions], Awaitable[None]]:
        async def store(positions: Positions) -> None:
            """A rebalance may have come while the outputs were delivered."""
            kept = (p.number for p in partitions if not p.dropped and p.number in self._owned)
            if still := {number: positions[number] for number in kept}:
                await self._store(still)

        return store

    async def _take_over(self, number: int) -> None:
        context, topic = self._context, self._context.broker.topics.steps
        while True:
            if (partition := self.pipeline.partitions.get(number)) is not None:
                if self.numbers is not None:
                    self._cursors[number] = partition.order.position
                asked_in = self.numbers
                _, stored = await context.scanner.committed(topic, number)
                if asked_in is not self.numbers:
                    continue
                own = read_bookmark(stored).owner == partition.bookmark.owner
                if own or stored == partition.rebuilt_from:
                    break
                self._drop(number)
            async with self._rebuilds:
                if number >= context.broker.partitions[topic]:  # partitions have been added
                    context.broker.partitions.update(await context.scanner.partition_counts())
                partition, checkpoints = await rebuild(context, number, self._jobs)
            self.pipeline.add(partition, erase=checkpoints.lacks_erasures)
            partition.jobs.start(checkpoints.keep_writing(self.pipeline))
        del self._taking[number]
        if self.numbers is not None:
            self._owned.add(number)

    def _drop(self, number: int) -> None:
        self._cursors.pop(number, None)
        self.pipeline.drop(number)

    async def _follow(self) -> None:
        """The group gives out no records during a rebalance, which waits for its slowest member.

        Any worker that has read a run's log gives the right answer, so this one goes on reading.
        """
        scanner, topic = self._context.scanner, self._context.broker.topics.steps

        async def catch_up(partition: Partition) -> None:
            start = partition.order.position
            end = min((await scanner.extent(topic, partition.number)).stop, start + 2_000)
            records = [r async for r in scanner.read(topic, partition.number, start, end)]
            await self.pipeline.take(partition, records)

        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            await asyncio.gather(*map(catch_up, list(self.pipeline.partitions.values())))

    async def _count_lost(self, partition: Partition) -> None:
        topic = self._context.broker.topics.steps
        with contextlib.suppress(TimeoutError):
            held = await asyncio.wait_for(self._context.scanner.extent(topic, partition.number), 1)
            if (lost := held.start - partition.order.position) > 0:
                metrics.LOST.inc(lost)
                log.error("the broker dropped %d unread records of %s", lost, topic)
