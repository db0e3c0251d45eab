"""What agents, controllers and people say about a run."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from forewarn.schemas import limits
from forewarn.schemas.fields import (
    DEFAULT_FLEET,
    Action,
    Amount,
    Arm,
    AttemptNumber,
    Fleet,
    Label,
    Mode,
    Name,
    Phase,
    Reason,
    RecordId,
    StepCount,
    StepNumber,
    Tokens,
    to_moment,
)
from forewarn.schemas.tools import Tool as Tool

UNNUMBERED = -1
"""The `step` of one that was sent without a number. No auditor sees it, and no JSON holds it."""


class BaseEvent(Struct, kw_only=True, omit_defaults=True, tag_field="type", gc=False):
    """The fields of every event."""

    run_id: Name
    fleet: Fleet = DEFAULT_FLEET
    attempt: AttemptNumber = 0
    time: datetime | float | None = None
    version: Literal[1] = 1

    def __post_init__(self) -> None:
        if self.time is not None:
            self.time = to_moment(self.time)


class Start(BaseEvent, tag="start", kw_only=True):
    """An attempt at a run begins.

    With `or_step`, one that has begun already takes the `task` as its user's next message.
    With `backfill`, it is a recording of the past, and its alarms are only recorded.
    """

    task: str = ""
    instructions: str = ""
    from_step: StepNumber = 0
    tags: dict[str, str] | list[str] = {}
    agent_version: Label | None = None
    group: Label | None = None
    subject: Label | None = None
    parent_run_id: Label | None = None
    model: Label | None = None
    tools: list[Tool] = []
    or_step: bool = False
    backfill: bool = False

    def __post_init__(self) -> None:
        BaseEvent.__post_init__(self)
        if self.tags and len(msgspec.json.encode(self.tags)) > limits.TAGS_BYTES:
            raise ValueError(f"`tags` are larger than the limit of {limits.TAGS_BYTES:,} bytes")

    @property
    def tag_map(self) -> dict[str, str]:
        """The tags as they come out: those of a list are names with an empty value."""
        return self.tags if isinstance(self.tags, dict) else dict.fromkeys(self.tags, "")


class SpanRef(Struct, frozen=True, omit_defaults=True, gc=False):
    """The OpenTelemetry span of a step. `incomplete` says that some of its content is missing.

    One span may show several steps, and `part` tells those apart that have no number.
    """

    trace_id: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
    span_id: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]
    incomplete: bool = False
    part: Label = ""


class Step(BaseEvent, tag="step", kw_only=True):
    """One thing that an agent, a user or the system did or said."""

    step: StepNumber = UNNUMBERED
    agent: Label | None = None
    role: Literal["agent", "user", "system"] = "agent"
    thought: str | None = None
    message: str | None = None
    tool: Label | None = None
    arguments: Any = None
    result: Any = None
    error: Any = None
    call_id: str | None = None
    phase: Phase = "done"
    otel_span: SpanRef | None = None
    tokens_in: Tokens | None = None
    tokens_out: Tokens | None = None
    cost: Amount | None = None
    seconds: Amount | None = None


class End(BaseEvent, tag="end", kw_only=True):
    """An attempt is over. `steps` is one more than its last step's number."""

    status: Literal["finished", "crashed", "stopped"] = "finished"
    steps: StepCount | None = None


class Outcome(BaseEvent, tag="outcome", kw_only=True):
    """How an attempt turned out, and its decisive step if that is known. A label."""

    success: bool | None = None
    step: StepNumber | None = None
    agent: Label | None = None
    reason: Reason | None = None
    source: Label | None = None


class Decision(BaseEvent, tag="decision", kw_only=True):
    """A controller's or a person's answer to an alarm. A `stop` needs no alarm."""

    alarm_id: RecordId | None = None
    action: Action = "none"
    by: Label | None = None
    reason: Reason | None = None
    mode: Mode | None = None
    arm: Arm | None = None


class Enforcement(BaseEvent, tag="enforcement", kw_only=True):
    """What the agent did about an intervention."""

    alarm_id: RecordId | None = None
    action: Action = "none"
    state: Literal["enforced", "failed"] = "enforced"
    reason: Reason | None = None


class Feedback(BaseEvent, tag="feedback", kw_only=True):
    """Whether an alarm was right. A label."""

    alarm_id: RecordId | None = None
    correct: bool | None = None
    by: Label | None = None


LabelEvent = Outcome | Feedback
Event = Start | Step | End | Outcome | Decision | Enforcement | Feedback


def is_unsettled(event: Event) -> bool:
    """Whether its run's worker has to place it, and then writes it to the log again."""
    if type(event) is Step:
        return event.step == UNNUMBERED
    return type(event) is Start and event.or_step


def as_text(value: Any) -> str:
    """A step's arguments, result or error as text: a string as it is, anything else as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else msgspec.json.encode(value).decode()


def as_json(value: Any) -> Any:
    """Arguments or a result, parsed if they are a JSON object or array that came as text."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return msgspec.json.decode(value)
        except (ValueError, RecursionError):
            return value
    return value
