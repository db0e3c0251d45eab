"""Verdicts as evaluation events, on the spans that their steps came from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from opentelemetry import trace
from opentelemetry.context import Context

from forewarn.schemas.events import SpanRef
from forewarn.schemas.records import Alarm, Verdict
from forewarn.streams.telemetry.tracing import context_of

if TYPE_CHECKING:
    from opentelemetry.logs import Logger

Which = Literal["none", "alarms", "all"]
EVENT = "gen_ai.evaluation.result"


class _Evaluations:
    def __init__(self) -> None:
        self.logger: Logger | None = None
        self.which: Which = "none"

    def tell(self, span: SpanRef, verdict: Verdict, alarms: Sequence[Alarm]) -> None:
        """A rule's alarm makes the label `alarm` too."""
        status = "alarm" if alarms else verdict.status
        if self.logger is None or (self.which == "alarms" and status != "alarm"):
            return
        told: dict[str, Any] = {
            "gen_ai.evaluation.name": "forewarn",
            "gen_ai.evaluation.score.value": verdict.score,
            "gen_ai.evaluation.score.label": status,
            "gen_ai.evaluation.explanation": "; ".join(a.reason for a in alarms) or verdict.cause,
            "forewarn.verdict_id": verdict.id,
            "forewarn.bundle": verdict.bundle,
            "forewarn.calibrated": verdict.calibrated,
        }
        self.logger.emit(
            event_name=EVENT,
            timestamp=round(verdict.time.timestamp() * 1e9),
            context=trace.set_span_in_context(trace.NonRecordingSpan(context_of(span)), Context()),
            attributes={name: value for name, value in told.items() if value is not None},
        )


EVALUATIONS = _Evaluations()
