"""An attempt's standing orders: a pure function of the decisions in its log."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from forewarn.schemas.events import Decision, Enforcement

_STRICTNESS = {"resume": 0, "warn": 1, "pause": 2, "rollback": 3, "stop": 4}


@dataclass(slots=True)
class Pause:
    decision: Decision
    since: float
    """In Unix time, from its record, so that a rebuild keeps its deadline."""
    timed_at: float = -float("inf")
    """When this worker last wrote the timer that ends it."""


class Ruling(NamedTuple):
    recorded: Decision | None
    """What becomes an intervention."""
    refusal: str | None = None


class Orders:
    __slots__ = ("_answers", "_released", "decided", "halt", "pauses", "warnings")

    def __init__(self) -> None:
        self.decided: set[str] = set()
        """The alarms that have a decision. Like the others, by the alarm's id."""
        self.pauses: dict[str, Pause] = {}
        self.warnings: dict[str, Decision] = {}
        """Until the agent says what came of them."""
        self.halt: Decision | None = None
        """A stop or a rollback, which is final for the attempt."""
        self._answers: dict[str, Decision] = {}
        self._released: set[str] = set()
        """Alarms that were resumed before any pause."""

    def decide(self, decision: Decision, time: float) -> Ruling:
        alarm, action = decision.alarm_id or "", decision.action
        self.decided.add(alarm)
        if decision.mode == "shadow" or action not in _STRICTNESS:
            return Ruling(decision)
        if (first := self._answers.get(alarm)) is not None:
            return Ruling(None, f"that pause was already answered: {_told(first)}")
        if self.halt is not None and _STRICTNESS[action] <= _STRICTNESS[self.halt.action]:
            return _moot(decision, f"the attempt is over: {_told(self.halt)}")
        if alarm in self._released and action in ("pause", "resume"):
            return _moot(decision, "the run was already resumed")
        if action == "pause":
            self.pauses.setdefault(alarm, Pause(decision, time))
            return Ruling(decision)
        if self.pauses.pop(alarm, None) is not None:
            self._answers[alarm] = decision
        elif action == "resume":
            self._released.add(alarm)
        if action == "warn":
            self.warnings[alarm] = decision
        elif action != "resume":
            self.halt = decision
            self.pauses.clear()
        return Ruling(decision)

    def note(self, enforcement: Enforcement) -> None:
        if enforcement.action == "warn":
            self.warnings.pop(enforcement.alarm_id or "", None)


def _told(decision: Decision) -> str:
    return decision.action + (f" by {decision.by}" if decision.by else "")


def _moot(decision: Decision, cause: str) -> Ruling:
    """It is recorded as `none`, so that no actuator acts on it."""
    reason = f"{decision.action} came too late, since {cause}"
    return Ruling(replace(decision, action="none", reason=reason), cause)
