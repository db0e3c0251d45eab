"""The worker role: a Faust agent on `steps`, with its rebalances, commits and clock."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine
from typing import Any

from aiokafka.errors import KafkaError
from faust.types import TP, StreamT

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.masking import Mask
from forewarn.streams import metrics
from forewarn.streams.acting.policy import Policies
from forewarn.streams.asks import LONGEST_WAIT_SECONDS
from forewarn.streams.erasures import LOOK_SECONDS, Heard
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.producer import Producer
from forewarn.streams.kafka.scanner import Scanner
from forewarn.streams.roles import WORKER
from forewarn.streams.watch import SILENCE_SECONDS
from forewarn.streams.worker.equipment import Equipment
from forewarn.streams.worker.faust_driver import App, records
from forewarn.streams.worker.lineup import Lineup
from forewarn.streams.worker.screen import Screen
from forewarn.streams.worker.tenure import Tenure
from forewarn.streams.worker.timers import Patience

log = logging.getLogger(__name__)

BEAT_SECONDS = 0.5
_HANDOVER_SECONDS = 4
_STALL_SECONDS = 3
# librdkafka makes a request for each partition, so a short wait keeps the broker busy.
_LINGER_MS = 25


class Worker:
    """Made and run on one event loop."""

    def __init__(
        self,
        broker: Broker,
        lineup: Lineup,
        policies: Policies,
        patience: Patience,
        audit_seconds: float,
        mask: Mask,
    ) -> None:
        topics = broker.topics
        downstream = [topic for topic in topics if topic != topics.steps]
        producer = Producer(broker, paced=downstream, linger_ms=_LINGER_MS)
        replier = Producer(broker, deadline=LONGEST_WAIT_SECONDS, linger_ms=0)
        shadower = Producer(broker, paced=downstream, linger_ms=_LINGER_MS)
        scanner = Scanner(broker, WORKER)
        self._erased = Heard(broker, scanner)
        clients, screen = (producer, replier, shadower, scanner), Screen(mask, self._erased)
        self._equipment = Equipment(
            broker, lineup, policies, patience, audit_seconds, *clients, screen
        )
        self._topic = topics.steps
        self._tenure: Tenure | None = None
        self._tenure_tasks: list[asyncio.Task[None]] = []
        self._committed_at = 0.0
        self._failed = False
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        self._app = App(broker, WORKER, loop=asyncio.get_running_loop())
        self._app.agent(self._app.topic(topics.steps, acks=False), name="audit")(self._agent)
        self._app.on_partitions_assigned.connect(self._assigned)
        self._app.on_partitions_revoked.connect(self._revoked)

    @property
    def fault(self) -> str | None:
        """Why this worker is not auditing, if it is not."""
        tenure = self._tenure
        if tenure is None:
            return "it is waiting for its partitions"
        if not tenure.rebuilt:
            return "it is rebuilding its runs"
        if tenure.numbers and time.monotonic() - self._committed_at > SILENCE_SECONDS:
            return "it cannot commit to Kafka"
        return self._equipment.lineup.outage or tenure.scheduler.fault(time.monotonic())

    async def run(self) -> None:
        """Returns after `stop`. Raises if the worker cannot go on, with nothing lost."""
        kit = self._equipment
        producers = (kit.producer, kit.replier, kit.shadower)
        tasks = [*(self._spawn(p.keep_polling()) for p in producers), self._spawn(self._faust())]
        tasks.append(self._spawn(kit.lineup.follow(self._bundles_in_use)))
        try:
            await self._ended
        finally:
            await self._revoked()
            for task in tasks:
                task.cancel()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._app.stop(), 2 * _HANDOVER_SECONDS)
            for producer in producers:
                producer.close()
            await asyncio.to_thread(kit.scanner.close)

    def stop(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    def give_up_gaps(self) -> bool:
        """Stops waiting for missing steps, and says whether any run was."""
        return self._tenure is not None and self._tenure.write_timers(hurry=True) > 0

    @property
    def shadowing(self) -> bool:
        """Whether shadow verdicts are still to come."""
        waiting = self._tenure is not None and self._tenure.scheduler.shadows.load > 0
        return waiting or len(self._equipment.shadower) > 0

    def _bundles_in_use(self) -> set[str] | None:
        return self._tenure.bundles_in_use() if self._tenure else None

    async def _agent(self, stream: StreamT[bytes]) -> None:
        try:
            async for record in records(stream):
                if self._tenure is not None:
                    await self._tenure.take(record)
        except Exception as error:  # Faust would restart the agent, on a state half changed
            self._fail(error)

    async def _follow_erasures(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if await self._erased.catch_up() and self._tenure is not None:
                for partition in self._tenure.partitions.values():
                    partition.forget_erased()

    async def _faust(self) -> None:
        await self._erased.catch_up()  # before the first record
        following = self._spawn(self._follow_erasures())
        self._ended.add_done_callback(lambda _: following.cancel())
        await self._app.start()
        await self._app.wait_until_stopped()
        raise ForewarnError(f"the worker's Faust app stopped: {self._app.crash_reason!r}")

    async def _assigned(self, _app: Any, /, *arguments: Any, **_: Any) -> None:
        assigned: set[TP] = arguments[0]
        await self._revoked()
        if not self._ended.done():
            tenure = self._tenure = Tenure(self._equipment, (tp.partition for tp in assigned))
            self._tenure_tasks = [
                self._spawn(job)
                for job in (tenure.run(), self._keep_time(tenure), self._watch_tails(tenure))
            ]
            log.info("took the partitions %s", tenure.numbers)

    async def _revoked(self, *_: object, **__: object) -> None:
        """Hands over what is finished. The next owner, even if it is this worker, rebuilds."""
        tenure, self._tenure = self._tenure, None
        tasks, self._tenure_tasks = self._tenure_tasks, []
        if tenure is None:
            return
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(tenure.finish(), _HANDOVER_SECONDS)
        for task in tasks:
            task.cancel()
        await self._commit(tenure)

    async def _keep_time(self, tenure: Tenure) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            if not tenure.over:
                tenure.write_timers()
                metrics.OPEN_RUNS.set(sum(p.open_runs for p in tenure.partitions.values()))
                metrics.PAUSED_RUNS.set(sum(len(p.paused) for p in tenure.partitions.values()))
                tenure.scheduler.gate.review_all()
                await self._commit(tenure)

    async def _watch_tails(self, tenure: Tenure) -> None:
        """Records that Faust skipped at a partition's end have no later one to betray them."""
        seen: dict[int, tuple[int, int]] = {}
        while True:
            await asyncio.sleep(_STALL_SECONDS)
            for number, partition in list(tenure.partitions.items()):
                position, end = seen.get(number, (0, 0))
                if position == partition.position < end:
                    await tenure.catch_up(partition, end)
                seen[number] = (partition.position, self._app.end_offset(self._topic, number))

    async def _commit(self, tenure: Tenure) -> None:
        # After a failure, a record may count as taken although its work was never queued.
        if not self._failed and (positions := tenure.positions()):
            try:
                async with asyncio.timeout(_HANDOVER_SECONDS):
                    await self._app.commit_positions(self._topic, positions)
                self._committed_at = time.monotonic()
            except (KafkaError, TimeoutError) as error:
                log.info("could not commit, which costs only repeated work: %r", error)

    def _spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) is not None:
                self._fail(error)

        task = asyncio.create_task(job)
        task.add_done_callback(check)
        return task

    def _fail(self, error: BaseException) -> None:
        self._failed = True
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if not self._ended.done():
            self._ended.set_exception(error)
