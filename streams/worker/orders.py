"""An attempt's standing orders: a pure function of the decisions in its log."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from forewarn.schemas.events import Decision, Enforcement
from forewarn.streams.roles import CONTROLLER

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
    copy: bool = False
    """It repeats a decision that stands, as a controller may after a restart."""


class Orders:
    __slots__ = ("_answers", "_taken", "decided", "halt", "overruled", "pauses", "warnings")

    def __init__(self) -> None:
        self.decided: set[str] = set()
        """The alarms that have a decision. Like the others, by the alarm's id."""
        self.pauses: dict[str, Pause] = {}
        self.warnings: dict[str, Decision] = {}
        """Until the agent says what came of them."""
        self.halt: Decision | None = None
        """A stop or a rollback, which is final for the attempt."""
        self.overruled = False
        """A stop came after a rollback, so it holds for the attempts that follow too."""
        self._answers: dict[str, Decision] = {}
        self._taken: set[tuple[str, str]] = set()
        """Each alarm and action once, since a second intervention would have the first one's id."""

    def decide(self, decision: Decision, time: float) -> Ruling:
        alarm, action = decision.alarm_id or "", decision.action
        self.decided.add(alarm)
        if decision.mode == "shadow" or action not in _STRICTNESS:
            return Ruling(decision)
        copy = (alarm, action) in self._taken
        if (first := self._answers.get(alarm)) is not None:
            return Ruling(None, f"that pause was already answered: {_told(first)}", copy)
        if copy:
            return Ruling(None, f"that alarm has had its {action}: choose another action", copy)
        if self.halt is not None and _STRICTNESS[action] <= _STRICTNESS[self.halt.action]:
            return _moot(decision, f"the attempt is over: {_told(self.halt)}")
        if action == "pause" and (alarm, "resume") in self._taken:
            return _moot(decision, "the run was already resumed")
        if action == "warn" and alarm in self.pauses and decision.by == CONTROLLER:
            return _moot(decision, "the run was paused")
        self._taken.add((alarm, action))
        if action == "pause":
            self.pauses[alarm] = Pause(decision, time)
            return Ruling(decision)
        if self.pauses.pop(alarm, None) is not None:
            self._answers[alarm] = decision
        if action == "warn":
            self.warnings[alarm] = decision
        elif action != "resume":
            self.overruled, self.halt = self.halt is not None, decision
            self.pauses.clear()
        return Ruling(decision)

    def follow(self, earlier: "Orders") -> None:
        self.overruled, self.halt = True, earlier.halt
        self.pauses.clear()

    def forget_reasons(self) -> None:
        pauses = (pause.decision for pause in self.pauses.values())
        for decision in (*pauses, *self.warnings.values(), *self._answers.values(), self.halt):
            if decision is not None:
                decision.reason = None

    def note(self, enforcement: Enforcement) -> None:
        if enforcement.action == "warn":
            self.warnings.pop(enforcement.alarm_id or "", None)


def _told(decision: Decision) -> str:
    return decision.action + (f" by {decision.by}" if decision.by else "")


def _moot(decision: Decision, cause: str) -> Ruling:
    """It is recorded as `none`, so that no actuator acts on it."""
    reason = f"{decision.action} came too late, since {cause}"
    return Ruling(replace(decision, action="none", reason=reason), cause)
