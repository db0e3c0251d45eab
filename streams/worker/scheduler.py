"""Audits many runs at once, each in its own order, and publishes what comes of it."""

import asyncio
import time
from collections import Counter
from datetime import UTC, datetime
from typing import cast

import msgspec

from forewarn.schemas.events import Step
from forewarn.schemas.records import Alarm, Intervention, Verdict
from forewarn.schemas.topics import run_key
from forewarn.serving.audit import audit_steps, unaudited
from forewarn.streams import metrics
from forewarn.streams.asks import Ask, Reply
from forewarn.streams.worker.equipment import Equipment
from forewarn.streams.worker.failures import Failures
from forewarn.streams.worker.gate import Gate
from forewarn.streams.worker.heritage import inherit
from forewarn.streams.worker.ordering import Audit, Refuse
from forewarn.streams.worker.progress import Span
from forewarn.streams.worker.run import Answered, Inherit, Question, Run, Work

CONCURRENT_BATCHES = 64
# A batch gathers while more runs keep getting ready, since a small one costs more a step.
_LINGER_SECONDS = 0.002
_MOST_LINGERS = 10
# A batch goes on with its runs' further steps for this long, and then lets others in.
_TURN_SECONDS = 0.1
_UNSENT_REPLIES = 50_000

_encode = msgspec.json.Encoder().encode


class Scheduler:
    def __init__(self, equipment: Equipment) -> None:
        self.gate = Gate(equipment.policies, self._reply)
        self.load = 0
        """Roughly the bytes of the work that waits."""
        self.failures = Failures()
        self._with = equipment
        self._bundle = equipment.bundle
        self._topics = equipment.broker.topics
        self._producer = equipment.producer
        self._heirs: list[Run] = []
        self._ready: list[Run] = []
        self._urgent = False
        """Some of the ready runs have had a turn already, or an agent waits for one."""
        self._wake = asyncio.Event()

    def submit(self, run: Run, work: Work, span: Span, size: int) -> None:
        """`span` stays unfinished until the broker has every record that the work gives."""
        span.outstanding += 1
        self.load += size
        run.queue.append((work, span, size))
        if type(work) is Question:
            self._urgent = True
        if not run.scheduled and self._advance(run):
            self._ready.append(run)
            self._wake.set()

    async def run(self) -> None:
        """Serves until it is cancelled, which abandons the work that is left."""
        slots = asyncio.Semaphore(max(CONCURRENT_BATCHES, self._bundle.batches_at_once))
        size = self._bundle.auditor.batch_size
        async with asyncio.TaskGroup() as batches:
            while True:
                await self._wake.wait()
                if not self._urgent:
                    await self._gather(size)
                self._wake.clear()
                ready, self._ready, self._urgent = self._ready, [], False
                while self._heirs:
                    batches.create_task(self._inherit(self._heirs.pop()))
                for at in range(0, len(ready), size):
                    await slots.acquire()
                    batches.create_task(self._take_turn(ready[at : at + size], slots))
                    await asyncio.sleep(0)

    async def _gather(self, size: int) -> None:
        for _ in range(_MOST_LINGERS):
            before = len(self._ready)
            await asyncio.sleep(_LINGER_SECONDS)
            if self._urgent or not before < len(self._ready) < size:
                return

    def _advance(self, run: Run) -> bool:
        """Works through a run's queue up to its next audit, and says whether there is one."""
        while run.queue and not isinstance(run.queue[0][0], Audit):
            if isinstance(run.queue[0][0], Inherit):
                run.scheduled = True
                self._heirs.append(run)
                self._wake.set()
                return False
            work, span, size = run.queue.pop(0)
            self._do(run, work, span)
            span.outstanding -= 1
            self.load -= size
        run.scheduled = bool(run.queue)
        return run.scheduled

    def _do(self, run: Run, work: Work, span: Span) -> None:
        if isinstance(work, Question):
            self.gate.ask(run, work)
        elif isinstance(work, Answered):
            self._reply(*work)
        elif isinstance(work, Refuse):
            verdict = unaudited(self._bundle, work.step, work.cause, datetime.now(UTC), True)
            self._conclude(run, work.step, verdict, None, span)
            metrics.VERDICTS.labels(verdict.status).inc()
        elif (intervention := run.apply(work, self._bundle)) is not None:
            self._publish(intervention, span)
            if (alarm := run.next_withheld()) is not None:
                self._publish(alarm, span)
            self.gate.review(run)

    async def _inherit(self, run: Run) -> None:
        work, span, size = run.queue.pop(0)
        await inherit(
            run, cast(Inherit, work), self._bundle, self._with.scanner, self._topics.steps
        )
        span.outstanding -= 1
        self.load -= size
        if self._advance(run):
            self._ready.append(run)
            self._wake.set()

    async def _take_turn(self, runs: list[Run], slots: asyncio.Semaphore) -> None:
        ends = time.monotonic() + _TURN_SECONDS
        while runs and time.monotonic() < ends:
            await self._audit(runs)
            runs = [run for run in runs if self._advance(run)]
        slots.release()
        if runs:
            self._ready += runs
            self._urgent = True
            self._wake.set()

    async def _audit(self, runs: list[Run]) -> None:
        heads = [run.queue.pop(0) for run in runs]
        checks = [
            run.check(cast(Audit, head[0]), self._bundle)
            for run, head in zip(runs, heads, strict=True)
        ]
        results = await audit_steps(
            self._bundle, checks, datetime.now(UTC), self._with.audit_seconds
        )
        for run, check, (_, span, size), result in zip(runs, checks, heads, results, strict=True):
            self._conclude(run, check.step, *result, span)
            span.outstanding -= 1
            self.load -= size
        statuses = Counter(verdict.status for verdict, _ in results)
        for status, count in statuses.items():
            metrics.VERDICTS.labels(status).inc(count)
        if statuses.keys() == {"unaudited"} and not self._bundle.outage:
            self.failures.add([run.key for run in runs], results[0][0].cause, time.monotonic())
        else:
            self.failures.clear()

    def _conclude(
        self, run: Run, step: Step, verdict: Verdict, alarm: Alarm | None, span: Span
    ) -> None:
        verdict, alarms = run.conclude(step, verdict, alarm, self._with.policies.of(step.fleet))
        self._publish(verdict, span)
        for raised in alarms:
            self._publish(raised, span)

    def _reply(self, ask: Ask, reply: Reply) -> None:
        """A reply that goes missing is asked for again, so nothing waits for its delivery."""
        topic, producer = self._topics.replies, self._with.replier
        if ask.partition < self._with.broker.partitions[topic] and len(producer) < _UNSENT_REPLIES:
            producer.send(topic, ask.id.encode(), _encode(reply), lambda *_: None, ask.partition)

    def _publish(self, record: Verdict | Alarm | Intervention, span: Span) -> None:
        span.outstanding += 1
        key, value = run_key(record.fleet, record.run_id), _encode(record)
        if isinstance(record, Verdict):
            self._producer.send(self._topics.verdicts, key, value, span.verdict_delivered)
        elif isinstance(record, Alarm):
            self._producer.send(self._topics.alarms, key, value, span.delivered)
            metrics.ALARMS.inc()
        else:
            self._producer.send(self._topics.interventions, key, value, span.delivered)
