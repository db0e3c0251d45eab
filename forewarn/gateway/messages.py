"""The bodies of the gateway's own requests and replies."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from forewarn.schemas.fields import Fleet, Label, Name, Reason, RecordId
from forewarn.streams.worker.bundles.status import RolloutStatus


class Problem(Struct):
    error: str


class RefusedEvent(Struct):
    """`index` counts the request's events from 0, and is null when none could be read."""

    index: int | None
    cause: str


class Receipt(Struct, omit_defaults=True):
    """The accepted events are in Kafka, also when others were refused."""

    accepted: int
    error: str | None = None
    refused: list[RefusedEvent] = []


class Health(Struct):
    status: Literal["ok", "unavailable"]
    faults: dict[str, str]


class Bundles(Struct):
    """Where a process takes bundles from, and what its worker has taken up."""

    location: str
    auditor: str | None
    """The folder of its `--auditor`, and null for the default bundle."""
    fleets: dict[str, RolloutStatus] | None
    """Those that have a promotion. Null in a process with no worker."""
    fault: str | None = None
    """Why the worker cannot read the store, if it cannot."""


class Query(Struct):
    """With `types` each line is an array: the columns' names, their types, and then the rows."""

    sql: str
    types: bool = False


class Choice(Struct):
    """A person's decision about an alarm."""

    action: Literal["resume", "warn", "pause", "rollback", "stop"]
    by: Label | None = None
    reason: Reason | None = None


class Stopping(Struct):
    """Who stops a run, and why."""

    by: Label | None = None
    reason: Reason | None = None


class Judgement(Struct):
    """Whether an alarm was right. Null withdraws the mark that `by` gave."""

    correct: bool | None
    by: Label | None = None


class Accepted(Struct, omit_defaults=True):
    """After a decision, `pauses` counts those that still hold the run, if any do."""

    alarm_id: str
    pauses: int = 0


class Erasure(Struct, forbid_unknown_fields=True):
    """Without `fleet`, a subject goes from all of the token's fleets, and a run from `default`."""

    subject: Name | None = None
    run_id: Name | None = None
    fleet: Fleet | None = None

    def __post_init__(self) -> None:
        if (self.subject is None) == (self.run_id is None):
            raise ValueError("name either a `subject` or a `run_id` to erase")


class Resending(Struct):
    """The ids of dead letters."""

    ids: Annotated[list[RecordId], Meta(min_length=1, max_length=200)]
