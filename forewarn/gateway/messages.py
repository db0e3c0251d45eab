"""The bodies of the gateway's own requests and replies."""

from typing import Literal

from msgspec import Struct

from forewarn.schemas.fields import Label, Reason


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


class Query(Struct):
    sql: str


class Choice(Struct):
    """A person's decision about an alarm."""

    action: Literal["resume", "warn", "pause", "rollback", "stop"]
    by: Label | None = None
    reason: Reason | None = None


class Judgement(Struct):
    """Whether an alarm was right."""

    correct: bool
    by: Label | None = None


class Accepted(Struct):
    alarm_id: str
