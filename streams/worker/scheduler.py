"""Audits many runs at once, each in its own order, and publishes what comes of it."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable
from datetime import UTC, datetime
from typing import cast

import msgspec
from opentelemetry.trace import use_span

from forewarn.schemas.events import Step
from forewarn.schemas.records import Alarm, Intervention, Verdict
from forewarn.schemas.topics import run_key
from forewarn.serving.audit import Check, audit_steps, unaudited
from forewarn.serving.bundle import Bundle
from forewarn.serving.model_auditor import ModelAuditor
from forewarn.streams import metrics
from forewarn.streams.asks import Ask, Reply
from forewarn.streams.telemetry.evaluations import EVALUATIONS
from forewarn.streams.telemetry.tracing import TRACING
from forewarn.streams.worker.equipment import Equipment
from forewarn.streams.worker.failures import Failures
from forewarn.streams.worker.gate import Gate
from forewarn.streams.worker.heritage import inherit
from forewarn.streams.worker.lanes import Lanes
from forewarn.streams.worker.ordering import Audit, Begin, Refuse
from forewarn.streams.worker.progress import Span
from forewarn.streams.worker.run import Answered, Inherit, Question, Run, Work
from forewarn.streams.worker.shadows import Shadows

CONCURRENT_BATCHES = 64
BACKLOG_BYTES = 2**20
"""With more work waiting than this, shadows stand still."""
# A batch goes on with its runs' further steps for this long, and then lets others in.
_TURN_SECONDS = 0.1
_UNSENT_REPLIES = 50_000

_Results = list[tuple[Verdict, Alarm | None]]
_encode = msgspec.json.Encoder().encode


class Scheduler:
    def __init__(self, equipment: Equipment) -> None:
        self.gate = Gate(equipment.policies, self._reply)
        self.load = 0
        """Roughly the bytes of the work that waits."""
        self.shadows = Shadows(equipment, lambda: self.load > BACKLOG_BYTES)
        self._with = equipment
        self._topics = equipment.broker.topics
        self._producer = equipment.producer
        self._lanes = Lanes(_shape, self._take_turn)
        self._heirs: Lanes[Run] = Lanes(lambda _: (1, CONCURRENT_BATCHES), self._inherit)
        self._failures: dict[str, Failures] = {}

    def submit(self, run: Run, work: Work, span: Span, size: int) -> None:
        """`span` stays unfinished until the broker has every record that the work gives."""
        span.outstanding += 1
        self.load += size
        run.queue.append((work, span, size))
        if not run.scheduled and self._advance(run):
            self._lanes.add(run.bundle, run)
        if type(work) is Question:
            self._lanes.hurry(run.bundle)

    async def run(self) -> None:
        """Serves until it is cancelled, which abandons the work that is left."""
        async with asyncio.TaskGroup() as tasks:
            for lanes in (self._lanes, self._heirs, self.shadows.lanes):
                tasks.create_task(lanes.run())

    def bundles_in_use(self) -> set[str]:
        """A run that is forgotten may still have work here."""
        return self._lanes.busy | self._heirs.busy | self.shadows.lanes.busy

    def fault(self, now: float) -> str | None:
        return next(filter(None, (f.fault(now) for f in self._failures.values())), None)

    def _advance(self, run: Run) -> bool:
        """Works through a run's queue up to its next audit, and says whether there is one."""
        while run.queue and not isinstance(run.queue[0][0], Audit):
            if isinstance(run.queue[0][0], Inherit):
                run.scheduled = True
                self._heirs.add(run.bundle, run)
                self._heirs.hurry(run.bundle)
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
            verdict = unaudited(run.bundle, work.step, work.cause, datetime.now(UTC), True)
            self._conclude(run, work.step, verdict, None, span)
            metrics.VERDICTS.labels(verdict.status).inc()
        elif records := run.apply(work):
            for record in records:
                if isinstance(record, Alarm):  # of a gated call that had to wait
                    TRACING.raised(record, "pending")
                self._publish(record, span)
            self.gate.review(run)
        elif type(work) is Begin and work.start is not None:
            run.trial = self.shadows.begin(work.start, run.bundle)

    async def _inherit(self, bundle: Bundle, runs: list[Run]) -> list[Run]:
        for run in runs:
            work, span, size = run.queue.pop(0)
            await inherit(run, cast(Inherit, work), self._with)
            span.outstanding -= 1
            self.load -= size
            if self._advance(run):
                self._lanes.add(bundle, run)
        return []

    async def _take_turn(self, bundle: Bundle, runs: list[Run]) -> list[Run]:
        ends = time.monotonic() + _TURN_SECONDS
        while runs and time.monotonic() < ends:
            await self._audit(bundle, runs)
            runs = [run for run in runs if self._advance(run)]
        return runs

    async def _audit(self, bundle: Bundle, runs: list[Run]) -> None:
        heads = [run.queue.pop(0) for run in runs]
        checks = [run.check(cast(Audit, head[0])) for run, head in zip(runs, heads, strict=True)]
        auditing = audit_steps(bundle, checks, datetime.now(UTC), self._with.audit_seconds)
        results = await (_traced(auditing, checks, bundle) if TRACING.share else auditing)
        for run, check, (_, span, size), result in zip(runs, checks, heads, results, strict=True):
            self._conclude(run, check.step, *result, span)
            span.outstanding -= 1
            self.load -= size
            if run.trial is not None:
                self.shadows.add(run.trial, check, size)
        statuses = Counter(verdict.status for verdict, _ in results)
        for status, count in statuses.items():
            metrics.VERDICTS.labels(status).inc(count)
        if statuses.keys() == {"unaudited"} and not bundle.outage:
            failures = self._failures.setdefault(bundle.id, Failures())
            failures.add([run.key for run in runs], results[0][0].cause, time.monotonic())
        elif bundle.id in self._failures and _asked(bundle, checks):
            del self._failures[bundle.id]

    def _conclude(
        self, run: Run, step: Step, verdict: Verdict, alarm: Alarm | None, span: Span
    ) -> None:
        verdict, alarms = run.conclude(step, verdict, alarm, self._with.policies.of(step.fleet))
        self._publish(verdict, span)
        for raised in alarms:
            TRACING.raised(raised, step.phase)
            self._publish(raised, span)
        if step.otel_span is not None:
            EVALUATIONS.tell(step.otel_span, verdict, alarms)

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
            TRACING.intervened(record)


async def _traced(auditing: Awaitable[_Results], checks: list[Check], bundle: Bundle) -> _Results:
    """A model's requests become children of the first sampled step. Its batches hold only one."""
    sampled = [at for at, check in enumerate(checks) if TRACING.samples(check.step)]
    if not sampled:
        return await auditing
    spans = [TRACING.auditing(checks[at].step, bundle.id) for at in sampled]
    with use_span(spans[0]):
        results = await auditing
    for at, span in zip(sampled, spans, strict=True):
        TRACING.concluded(span, results[at][0])
    return results


def _asked(bundle: Bundle, checks: list[Check]) -> bool:
    auditor = bundle.auditor
    return not isinstance(auditor, ModelAuditor) or any(
        auditor.asked(c.prefix.state) for c in checks
    )


def _shape(bundle: Bundle) -> tuple[int, int]:
    at_once = bundle.auditor.runs_at_once if isinstance(bundle.auditor, ModelAuditor) else 0
    return bundle.auditor.batch_size, max(CONCURRENT_BATCHES, at_once)
