"""The last stage: it produces what the others give, and commits what has been delivered."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

import msgspec
from confluent_kafka import KafkaError, Message
from msgspec.structs import asdict

from forewarn.schemas.events import Event, Step
from forewarn.schemas.records import Alarm, Intervention, Verdict
from forewarn.schemas.topics import NUMBERED_KEY, run_key
from forewarn.schemas.traces.passages import Passage
from forewarn.serving.stages.tasks import Detection
from forewarn.streams import metrics
from forewarn.streams.ingest import to_records
from forewarn.streams.kafka.producer import require_delivery
from forewarn.streams.kafka.record import Record
from forewarn.streams.spans import records as spans
from forewarn.streams.telemetry.evaluations import EVALUATIONS
from forewarn.streams.telemetry.tracing import TRACING
from forewarn.streams.worker.context import WorkerContext
from forewarn.streams.worker.stages.messages import FullVerdict, Numbered, Output, Refusal, Replied
from forewarn.streams.worker.timers import TIMER_KEY, Timer

log = logging.getLogger(__name__)

Positions = Mapping[int, tuple[int, str]]
"""By partition, an offset and its bookmark."""

_LOG_SECONDS = 60
_UNSENT_REPLIES = 50_000
_TIMERS_PER_RECORD = 200
_encode = msgspec.json.Encoder().encode


class _Batch:
    """The records that were produced between two commits."""

    __slots__ = ("undelivered",)

    def __init__(self) -> None:
        self.undelivered = 0

    def delivered(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            require_delivery(error, message)
        self.undelivered -= 1


class EmitStage:
    def __init__(self, context: WorkerContext) -> None:
        self._context, self._topics = context, context.broker.topics
        self._batches = deque([_Batch()])
        self._logged_at: dict[tuple[str, str], float] = {}

    async def commit(
        self, positions: Positions, store: Callable[[Positions], Awaitable[None]]
    ) -> None:
        """All that came of the records before `positions` has been produced. It is safe to cancel.

        A failed delivery raises in the producer's `poll`, and so is never counted as made.
        """
        produced = list(self._batches)
        self._batches.append(_Batch())
        while any(batch.undelivered for batch in produced):
            await asyncio.sleep(0.005)
        while self._batches[0] in produced:
            self._batches.popleft()
        await store(positions)

    def conclusion(
        self,
        record: Record,
        step: Step,
        detection: Detection,
        alarms: Sequence[Alarm],
        now: float,
    ) -> None:
        verdict, findings = detection.verdict, detection.findings
        for rule in detection.undecided:
            self._report(verdict, rule, now)
        told = FullVerdict(**asdict(verdict), raised=list(findings)) if findings else verdict
        key = run_key(step.fleet, step.run_id)
        self._produce(self._topics.verdicts, key, _encode(told), record.partition)
        if record.timestamp > 0:  # a producer's clock sets it
            metrics.VERDICT_SECONDS.observe(max(0.0, now - record.timestamp))
        for alarm in alarms:
            self._alarm(alarm, step.phase)
        if step.otel_span is not None:
            EVALUATIONS.tell(step.otel_span, verdict, alarms)

    def send(self, outputs: Iterable[Output], record: Record | None = None) -> None:
        """All but replies need the `record` that they came of."""
        events: list[Event] = []
        numbered: list[Event] = []
        passages, refused = [], []
        for output in outputs:
            if isinstance(output, Replied):
                self._reply(output)
            elif isinstance(output, Alarm):  # one that had to wait for the last to close
                self._alarm(output, "pending")
            elif isinstance(output, Intervention):
                key = run_key(output.fleet, output.run_id)
                self._produce(self._topics.interventions, key, _encode(output))
                TRACING.intervened(output)
            elif isinstance(output, Numbered):
                numbered.append(output.event)
            elif isinstance(output, Passage):
                passages.append(output)
            elif isinstance(output, Refusal):
                refused.append(output.cause)
            else:
                events.append(output)
        if record is not None and (events or numbered or passages or refused):
            self._pass_on(record, events, numbered, passages, refused)

    def timers(self, partition: int, timers: Sequence[Timer | spans.SpanTimer]) -> None:
        for at in range(0, len(timers), _TIMERS_PER_RECORD):
            some = timers[at : at + _TIMERS_PER_RECORD]
            if own := [timer for timer in some if isinstance(timer, Timer)]:
                self._produce(self._topics.steps, TIMER_KEY, _encode(own), partition)
            if parcel := [timer for timer in some if isinstance(timer, spans.SpanTimer)]:
                value = _encode(spans.SpanBatch([*parcel]))
                self._produce(self._topics.steps, spans.KEY, value, partition)

    def _pass_on(
        self,
        record: Record,
        events: list[Event],
        numbered: list[Event],
        passages: list[Passage],
        refused: list[str],
    ) -> None:
        context, steps = self._context, self._topics.steps
        for topic, key, value in to_records(events, self._topics):
            self._produce(topic, key, value, None, record)
        for _, key, value in to_records(numbered, self._topics):
            self._produce(steps, NUMBERED_KEY + key, value, record.partition, record)
        TRACING.ingested(numbered, round(record.timestamp * 1e9))
        for key, value in spans.to_records(passages):
            home = context.broker.home(steps, key.removeprefix(spans.KEY))
            self._produce(steps, key, value, home)
        if refused:
            (batch := self._batches[-1]).undelivered += 1
            mask = context.decoder.mask
            context.producer.send_dead_letter(record, refused, batch.delivered, mask)

    def _report(self, verdict: Verdict, rule: str, now: float) -> None:
        metrics.RULE_ERRORS.labels(fleet := verdict.fleet, rule).inc()
        if now - self._logged_at.get((fleet, rule), 0) >= _LOG_SECONDS:
            self._logged_at[fleet, rule] = now
            where = fleet, verdict.run_id, verdict.step
            log.warning("fleet %r, run %r, step %d: %s", *where, verdict.cause)

    def _alarm(self, alarm: Alarm, phase: str) -> None:
        self._produce(self._topics.alarms, run_key(alarm.fleet, alarm.run_id), _encode(alarm))
        TRACING.raised(alarm, phase)
        metrics.ALARMS.inc()

    def _reply(self, replied: Replied) -> None:
        """A reply that goes missing is asked for again, so nothing waits for its delivery."""
        (ask, reply), topic, producer = replied, self._topics.replies, self._context.replier
        known = ask.partition < self._context.broker.partitions[topic]
        if known and len(producer) < _UNSENT_REPLIES:
            producer.send(topic, ask.id.encode(), _encode(reply), lambda *_: None, ask.partition)

    def _produce(
        self,
        topic: str,
        key: bytes,
        value: bytes,
        partition: int | None = None,
        dated_as: Record | None = None,
    ) -> None:
        batch, time = self._batches[-1], dated_as.time if dated_as else None
        batch.undelivered += 1
        self._context.producer.send(topic, key, value, batch.delivered, partition, time)
