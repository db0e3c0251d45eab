"""The alarms of an attempt: its auditor's, its rules', and those about unaudited steps."""

import logging
import time
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from forewarn.schemas.events import Step
from forewarn.schemas.fields import Phase
from forewarn.schemas.ids import alarm_id
from forewarn.schemas.records import Alarm, Verdict
from forewarn.serving.quotes import quote_step
from forewarn.streams import metrics
from forewarn.streams.acting.policy import Policy
from forewarn.streams.acting.rules import UNAUDITED, RuleError, facts_of

log = logging.getLogger(__name__)

_LOG_SECONDS = 60
_logged_at: dict[tuple[str, str], float] = {}


class Raised(Struct, frozen=True, gc=False):
    source: str
    blamed_step: int
    reason: str
    by_auditor: bool

    @classmethod
    def of_auditor(cls, alarm: Alarm) -> "Raised":
        return cls(alarm.source, alarm.blamed_step, alarm.reason, True)


class FullVerdict(Verdict, kw_only=True):
    """A verdict on its topic, with the alarms that came of it.

    A rebuild takes them from here, since neither the model nor the rules need be the same by then.
    """

    raised: list[Raised] | None = None


class Finding(NamedTuple):
    step: int
    phase: Phase
    raised: Raised
    since: float


class Findings:
    __slots__ = ("_approved", "_forgiven", "by_id", "warned_at", "withheld")

    def __init__(self) -> None:
        self.by_id: dict[str, Finding] = {}
        self.warned_at: dict[str, int] = {}
        """The gated step with which each warning went out."""
        self.withheld: dict[int, Alarm] = {}
        """Gated calls that the auditor would alarm on, if its last alarm were not still open.

        Each gets its own once that closes, so that approving one call releases no other.
        """
        self._forgiven: set[str] = set()
        self._approved: set[int] = set()

    def add(self, alarm: str, step: int, phase: Phase, raised: Raised) -> bool:
        """Says whether it is new. A step's two phases give one alarm."""
        if alarm in self.by_id:
            return False
        self.by_id[alarm] = Finding(step, phase, raised, time.monotonic())
        return True

    def forgive(self, alarm: str, *, resumed: bool) -> int | None:
        """The run went on in spite of this alarm. Returns the gated step that this approves."""
        self._forgiven.add(alarm)
        found = self.by_id.get(alarm)
        if found and found.phase == "pending" and (resumed or found.raised.by_auditor):
            self._approved.add(found.step)
            return found.step
        return None

    def is_forgiven(self, alarm: Alarm) -> bool:
        """A call that was let through is not held against the run again."""
        return alarm.id in self._forgiven or alarm.blamed_step in self._approved


def by_policy(
    step: Step, verdict: Verdict, policy: Policy, tags: Mapping[str, str]
) -> tuple[list[Raised], list[str]]:
    """The alarms that a fleet's settings give a step, and the rules that could not tell."""
    found, faults = [], []
    facts = facts_of(step, tags) if policy.rules else {}
    for rule in policy.rules:
        try:
            matches, verb = rule.matches(facts), "matched"
        except RuleError as error:
            faults.append(f"the rule `{rule.name}` could not be evaluated: {error}")
            _count_fault(step, rule.name, faults[-1])
            matches, verb = rule.match_on_error, "could not be evaluated on"
        if matches:
            words = f"the rule {rule.name} {verb} {quote_step(step)}"
            reason = f"{rule.reason} ({words})" if rule.reason else words
            found.append(Raised(rule.name, step.step, reason, False))
    if verdict.status == "unaudited" and policy.unaudited != "continue":
        found.append(Raised(UNAUDITED, step.step, f"it is unaudited: {verdict.cause}", False))
    return found, faults


def as_alarm(step: Step, verdict: Verdict, raised: Raised, tags: dict[str, str]) -> Alarm:
    """One that no auditor raised has no score, bundle or promise."""
    return Alarm(
        id=alarm_id(step, raised.source),
        fleet=step.fleet,
        run_id=step.run_id,
        attempt=step.attempt,
        time=verdict.time,
        step=step.step,
        blamed_step=step.step,
        agent=step.agent,
        reason=raised.reason,
        score=verdict.score if raised.by_auditor else None,
        source=raised.source,
        bundle=verdict.bundle if raised.by_auditor else None,
        calibrated=verdict.calibrated and raised.by_auditor,
        tags=tags,
    )


def in_full(verdict: Verdict, raised: list[Raised], faults: list[str]) -> FullVerdict:
    full = FullVerdict(**asdict(verdict), raised=raised)
    full.cause = "; ".join(filter(None, [verdict.cause, *faults[:5]])) or None
    return full


def _count_fault(step: Step, rule: str, fault: str) -> None:
    metrics.RULE_ERRORS.labels(step.fleet, rule).inc()
    now = time.monotonic()
    if now - _logged_at.get((step.fleet, rule), -_LOG_SECONDS) >= _LOG_SECONDS:
        _logged_at[step.fleet, rule] = now
        log.warning("fleet %r, run %r, step %d: %s", step.fleet, step.run_id, step.step, fault)
