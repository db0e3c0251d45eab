"""What Forewarn says about a run. Each record is one JSON object on its topic."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from forewarn.schemas.fields import (
    Action,
    Arm,
    AttemptNumber,
    Fleet,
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


class DeadLetter(Struct, kw_only=True, gc=False):
    """A Kafka record that was refused, whole or in part. `size` is its length before any cut."""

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
