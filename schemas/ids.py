"""Ids derive from what a record is about, so that work done twice gives the same id."""

import base64
from typing import NamedTuple

import msgspec

from forewarn.schemas.events import Step
from forewarn.schemas.fields import AttemptNumber, StepNumber

STOP = "stop"
"""The source in the id under which a stop without an alarm is recorded."""

RunKey = tuple[str, str, int]
"""Fleet, run id and attempt."""


class AlarmOrigin(NamedTuple):
    fleet: str
    run_id: str
    attempt: AttemptNumber
    step: StepNumber
    source: str


def verdict_id(step: Step) -> str:
    return f"{step.fleet}/{step.run_id}/{step.attempt}/{step.step}/{step.phase}"


def alarm_id(step: Step | AlarmOrigin, source: str) -> str:
    """An id that is safe in a URL's path, and that `alarm_origin` reads back."""
    return _encoded(AlarmOrigin(step.fleet, step.run_id, step.attempt, step.step, source))


def rule_in_id(rule: str, auditor: str | None) -> str | None:
    """For a rule whose name alone would give its alarms the ids of another source's."""
    return f"rule:{rule}" if rule in (auditor, STOP) or rule.startswith("rule:") else None


def alarm_origin(alarm_id: str) -> AlarmOrigin | None:
    """Where an alarm was raised, or None if this is no alarm's id."""
    try:
        origin = msgspec.json.decode(base64.urlsafe_b64decode(alarm_id + "=="), type=AlarmOrigin)
    except (ValueError, RecursionError):
        return None
    # Decoding forgives stray characters, and a decision under such an id would answer no pause.
    return origin if _encoded(origin) == alarm_id else None


def _encoded(origin: AlarmOrigin) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(origin)).rstrip(b"=").decode()


def intervention_id(alarm_id: str, action: str, state: str) -> str:
    return f"{alarm_id}.{action}.{state}"
