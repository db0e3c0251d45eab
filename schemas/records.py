"""What Forewarn says about a run. Each record is one JSON object on its topic."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from forewarn.schemas.fields import (
    Action,
    Arm,
    AttemptNumber,
    Fleet,
    Label,
    Mode,
    Name,
    Phase,
    RecordId,
    Score,
    StepNumber,
)

Offset = Annotated[int, Meta(ge=0, lt=2**63 - 1)]


class BaseRecord(Struct, kw_only=True, gc=False):
    """The fields of every record about a run. The first record with an `id` stands."""

    id: RecordId
    fleet: Fleet
    run_id: Name
    attempt: AttemptNumber
    time: datetime
    version: Literal[1] = 1


class Verdict(BaseRecord, kw_only=True):
    """The audit of the prefix that ends with one step. An unaudited one has no score."""

    step: StepNumber
    phase: Phase
    status: Literal["continue", "alarm", "unaudited"]
    score: Score | None
    bundle: str
    calibrated: bool
    incomplete: bool
    cause: str | None = None
    model_tokens: int = 0


class ShadowVerdict(Verdict, kw_only=True):
    """A candidate bundle's verdict, on which nothing acts."""


class Alarm(BaseRecord, kw_only=True):
    """A finding that a run has gone wrong: raised at `step`, and caused at `blamed_step`."""

    step: StepNumber
    blamed_step: StepNumber
    agent: str | None
    reason: str
    score: Score | None
    source: str
    bundle: str | None
    calibrated: bool
    tags: dict[str, str] = {}


class Intervention(BaseRecord, kw_only=True):
    """What was asked for in answer to an alarm, or what came of that."""

    alarm_id: RecordId
    action: Action
    state: Literal["requested", "enforced", "failed", "expired"]
    by: str | None = None
    reason: str | None = None
    mode: Mode | None = None
    arm: Arm | None = None
    tags: dict[str, str] = {}


class ExplainedIntervention(Intervention, kw_only=True):
    """An intervention on its topic and in a webhook, with what is known of its alarm."""

    source: str | None = None
    step: StepNumber | None = None
    blamed_step: StepNumber | None = None
    agent: str | None = None
    alarm_reason: str | None = None


class Notice(Struct, kw_only=True, gc=False):
    """A bundle's false-alarm rate in the last `days` went `over` its budget, or is `within` again.

    `number` counts the notices of one fleet, `agent_version` and bundle. With `of` "all", the
    budget and the rate are shares of all runs. `known` runs have an outcome.
    """

    id: RecordId
    time: datetime
    version: Literal[1] = 1
    kind: Literal["drift"] = "drift"
    state: Literal["over", "within"]
    number: Annotated[int, Meta(ge=1, lt=2**32)]
    fleet: Fleet
    agent_version: Label | None
    bundle: str
    budget: Score
    of: Literal["successful", "all"]
    rate: Score
    low: Score
    high: Score
    runs: Offset
    known: Offset
    days: float


class DeadLetter(Struct, kw_only=True, gc=False):
    """A Kafka record that was refused, whole or in part. `size` is its length before any cut.

    With `masked`, its `value` lacks secrets that the record has.
    """

    id: RecordId
    time: datetime
    version: Literal[1] = 1
    cause: str
    topic: str
    partition: Offset
    offset: Offset
    key: bytes
    value: bytes
    size: Offset
    masked: bool = False


class SignOut(Struct, kw_only=True, gc=False):
    """Ends a session of the console, which would have lasted until `time`. A private record."""

    id: RecordId
    time: datetime
    version: Literal[1] = 1
