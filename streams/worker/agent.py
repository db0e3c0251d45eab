"""The worker role: a Faust agent on `steps`, with its rebalances and its clock."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import Any

from faust.types import StreamT

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.masking import Mask
from forewarn.serving.policy.policy import Policies
from forewarn.serving.stages.decode import Decoder
from forewarn.streams.asks import LONGEST_WAIT_SECONDS
from forewarn.streams.erasures import LOOK_SECONDS, TopicTombstones
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.producer import Producer
from forewarn.streams.kafka.scanner import Scanner
from forewarn.streams.roles import WORKER
from forewarn.streams.watch import SILENCE_SECONDS
from forewarn.streams.worker.bundles.router import BundleRouter
from forewarn.streams.worker.context import WorkerContext
from forewarn.streams.worker.jobs import Jobs
from forewarn.streams.worker.limits import RunLimits
from forewarn.streams.worker.ownership.assignment import Assignment
from forewarn.streams.worker.ownership.faust_driver import App, Fetched
from forewarn.streams.worker.partition import Partition

BEAT_SECONDS = 0.5
_TICK_SECONDS = 0.25
_HANDOVER_SECONDS = 1
_STOP_SECONDS = 4
# librdkafka makes a request for each partition, so a short wait keeps the broker busy.
_LINGER_MS = 25


class Worker:
    """Made and run on one event loop."""

    def __init__(
        self,
        broker: Broker,
        router: BundleRouter,
        policies: Policies,
        limits: RunLimits,
        audit_seconds: float,
        mask: Mask,
    ) -> None:
        scanner = Scanner(broker, WORKER)
        self._erased = TopicTombstones(broker, scanner)
        self._context = WorkerContext(
            broker,
            router,
            policies,
            limits,
            audit_seconds,
            Decoder(mask, self._erased),
            scanner,
            producer=Producer(broker, linger_ms=_LINGER_MS),
            replier=Producer(broker, deadline=LONGEST_WAIT_SECONDS, linger_ms=0),
            background=Producer(broker, linger_ms=_LINGER_MS),
        )
        self._jobs, self._stopping = Jobs(), asyncio.Event()
        app = self._app = App(broker, WORKER, broker.topics.steps, asyncio.get_running_loop())
        self._assignment = Assignment(self._context, self._jobs, app.cursors, app.commit_positions)
        app.agent(app.fetches, name="audit")(self._agent)
        app.on_partitions_assigned.connect(self._assigned)
        app.on_partitions_revoked.connect(self._revoked)

    @property
    def partitions(self) -> Mapping[int, Partition]:
        return self._assignment.pipeline.partitions

    @property
    def fault(self) -> str | None:
        """Why this worker is not auditing, if it is not."""
        assignment, now = self._assignment, time.monotonic()
        if assignment.numbers is None:
            return "it is waiting for its partitions"
        if not assignment.rebuilt:
            return "it is rebuilding its runs"
        if assignment.numbers and now - assignment.committed_at > SILENCE_SECONDS:
            return "it cannot commit to Kafka"
        return self._context.router.outage or assignment.pipeline.detect.fault(now)

    async def run(self) -> None:
        """Returns after `stop`. Raises if the worker cannot go on, with nothing lost."""
        context, jobs = self._context, self._jobs
        producers = (context.producer, context.replier, context.background)
        for job in (*(p.keep_polling() for p in producers), self._faust(), self._keep_time()):
            jobs.start(job)
        jobs.start(self._keep_committing())
        jobs.start(context.router.follow(self._bundles_in_use))
        ends: list[asyncio.Future[Any]] = [jobs.failure, jobs.start(self._until_stopped())]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if jobs.failure.done():
                raise jobs.failure.result()
            await self._assignment.revoke(_STOP_SECONDS, for_good=True)
        finally:
            self._stopping.set()
            self._assignment.keep_only(())
            jobs.cancel()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._app.stop(), 2 * _STOP_SECONDS)
            for producer in producers:
                producer.close()
            await asyncio.to_thread(context.scanner.close)

    def stop(self) -> None:
        self._stopping.set()

    async def _until_stopped(self) -> None:
        await self._stopping.wait()

    def _bundles_in_use(self) -> set[str] | None:
        """None while a rebuild may yet find more."""
        return self._assignment.pipeline.bundles_in_use() if self._assignment.rebuilt else None

    async def _agent(self, stream: StreamT[Fetched]) -> None:
        try:
            async for fetched in stream:
                await self._assignment.take(fetched)
        except Exception as error:  # Faust would restart the agent, on a state half changed
            self._jobs.fail(error)

    async def _faust(self) -> None:
        await self._erased.catch_up()  # before the first record
        self._jobs.start(self._follow_erasures())
        await self._app.start()
        await self._app.wait_until_stopped()
        raise ForewarnError(f"the worker's Faust app stopped: {self._app.crash_reason!r}")

    async def _follow_erasures(self) -> None:
        pipeline = self._assignment.pipeline
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if await self._erased.catch_up():
                for partition in pipeline.partitions.values():
                    pipeline.erase(partition)

    async def _assigned(self, _app: Any, /, *arguments: Any, **_: Any) -> None:
        if not self._stopping.is_set():
            self._assignment.assign(place.partition for place in arguments[0])

    async def _revoked(self, *_: object, **__: object) -> None:
        await self._assignment.revoke(_HANDOVER_SECONDS)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self._assignment.numbers is not None:
                self._assignment.pipeline.tick(time.time())

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            await self._assignment.commit()
