"""One trace for a step, from the gateway to its interventions.

Its ids, and whether it is sampled, derive from the step, as the ids of records do. So no header
need carry them: they hold for a record with many steps, a user's own producer or controller, and
a person who answers a pause hours later.
"""

import hashlib
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any
from zlib import crc32

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, SpanKind, TraceFlags

from forewarn.schemas.events import UNNUMBERED, Decision, Event, SpanRef, Step
from forewarn.schemas.ids import AlarmOrigin, alarm_origin
from forewarn.schemas.records import Alarm, Intervention, Verdict
from forewarn.streams.roles import CONTROLLER

DERIVED: ContextVar[tuple[int, int] | None] = ContextVar("derived", default=None)
"""The trace id and span id of the span that is being started."""

_Place = Step | AlarmOrigin | Alarm


class _Tracing:
    """Off, and nearly free, until `export.exporting` gives it a tracer."""

    def __init__(self) -> None:
        self.tracer: trace.Tracer | None = None
        self.share = 0.0

    def samples(self, place: _Place) -> bool:
        # A CRC is linear, so it is multiplied to keep a run's steps from falling in a pattern.
        mixed = crc32(place.run_id.encode(), place.step) * 0x9E3779B1 & 0xFFFFFFFF
        return mixed < self.share * 2**32

    def ingested(self, events: Iterable[Event], began_ns: int) -> None:
        """Once the broker has them."""
        for step in events if self.share else ():
            if isinstance(step, Step) and step.step != UNNUMBERED and self.samples(step):
                links = [Link(context_of(step.otel_span))] if step.otel_span else []
                # A gated step's trace begins at the gate, and its result is a second root.
                options = {"kind": SpanKind.PRODUCER, "start_time": began_ns, "links": links}
                self._start(step, "ingest", f"ingest/{step.phase}", None, {}, **options).end()

    def auditing(self, step: Step, bundle: str) -> Span:
        """For a step that is sampled. `concluded` ends it."""
        own, parent = f"audit/{step.phase}", f"ingest/{step.phase}"
        facts = {"phase": step.phase, "bundle": bundle}
        return self._start(step, "audit", own, parent, facts, kind=SpanKind.CONSUMER)

    def concluded(self, span: Span, verdict: Verdict) -> None:
        span.set_attributes(_named({"status": verdict.status, "score": verdict.score}))
        if verdict.status == "unaudited":
            span.set_status(trace.StatusCode.ERROR, "unaudited")
        span.end()

    def raised(self, alarm: Alarm, phase: str) -> None:
        if self.share and self.samples(alarm):
            facts = {"source": alarm.source, "blamed_step": alarm.blamed_step}
            self._start(alarm, "alarm", alarm.id, f"audit/{phase}", facts).end()

    def decided(self, decision: Decision, began_ns: int) -> None:
        alarm = decision.alarm_id or ""
        if self.share and (origin := alarm_origin(alarm)) and self.samples(origin):
            facts = {"action": decision.action, "mode": decision.mode}
            self._start(
                origin, "decide", f"decide/{alarm}", alarm, facts, start_time=began_ns
            ).end()

    def intervened(self, record: Intervention) -> None:
        alarm = record.alarm_id
        if self.share and (origin := alarm_origin(alarm)) and self.samples(origin):
            parent = f"decide/{alarm}" if record.by == CONTROLLER else alarm
            facts = {"action": record.action, "state": record.state}
            self._start(origin, "intervene", record.id, parent, facts).end()

    def _start(
        self,
        place: _Place,
        name: str,
        own: str,
        parent: str | None,
        facts: Mapping[str, Any],
        **options: Any,
    ) -> Span:
        if self.tracer is None:
            return trace.INVALID_SPAN
        step = f"{place.fleet}/{place.run_id}/{place.attempt}/{place.step}"
        trace_id, context = _number(step, 16), Context()
        if parent is not None:
            above = _context(trace_id, _number(f"{step}/{parent}", 8))
            context = trace.set_span_in_context(NonRecordingSpan(above), context)
        names = {name: getattr(place, name) for name in ("fleet", "run_id", "attempt", "step")}
        token = DERIVED.set((trace_id, _number(f"{step}/{own}", 8)))
        try:
            attributes = _named({**names, **facts})
            return self.tracer.start_span(name, context, attributes=attributes, **options)
        finally:
            DERIVED.reset(token)


TRACING = _Tracing()


def context_of(span: SpanRef) -> SpanContext:
    return _context(int(span.trace_id, 16), int(span.span_id, 16))


def _context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, True, TraceFlags(TraceFlags.SAMPLED))


def _number(text: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size])


def _named(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {f"forewarn.{name}": value for name, value in facts.items() if value is not None}
