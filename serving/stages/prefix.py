"""What the auditor, the checks and the rules keep of one attempt, and what an alarm needs."""

import logging
import sys
from collections.abc import Collection, Sequence
from types import EllipsisType

from forewarn.schemas.events import Start, Step
from forewarn.schemas.masking import SECRETS
from forewarn.serving.auditor import Blame
from forewarn.serving.bundle import Bundle
from forewarn.serving.checks.checker import NO_EVIDENCE, Checker
from forewarn.serving.checks.names import CheckName, Hit
from forewarn.serving.policy.past import Past
from forewarn.serving.policy.policy import Policy
from forewarn.serving.quotes import quote_step
from forewarn.serving.rules import FRESH

log = logging.getLogger(__name__)


class Prefix:
    """It lives in memory alone. Only `past` holds steps' whole texts."""

    __slots__ = (
        "_agent",
        "_agents",
        "_last_score",
        "_numbers",
        "_rise",
        "_steepest",
        "bundle",
        "calibrated",
        "checker",
        "damaged",
        "past",
        "state",
        "trail",
    )

    def __init__(self, bundle: Bundle, start: Start | None, policy: Policy) -> None:
        self.bundle = bundle
        self.calibrated = start is not None and bundle.is_calibrated_for(start)
        self.damaged = False
        """The auditor failed on the task or a step, which its state may therefore lack."""
        told = (SECRETS.of(start.task), SECRETS.of(start.instructions)) if start else ("", "")
        try:
            self.state = bundle.auditor.begin(*told)
        except Exception as error:
            log.warning("the auditor could not read a run's task: %r", error)
            self.state, self.damaged = bundle.auditor.begin("", ""), True
        self.checker = Checker(start) if policy.has_checks or bundle.auditor.reads_checks else None
        self.past = Past(start, policy.remembers) if policy.remembers else None
        self.trail = FRESH
        """The scores so far, if the alarm rule reads them."""
        self._agents: dict[int, str | None] | None = None
        """By step, those that differ from the first step's, which is `_agent`."""
        self._agent: str | EllipsisType | None = ...
        self._numbers = 0
        """A bit for each step that it has had."""
        self._last_score = 0.0
        self._rise = -1.0
        self._steepest: Blame | None = None

    def serves(self, policy: Policy) -> bool:
        """Whether it has all that the fleet needs, whose settings may have been edited since."""
        if policy.has_checks and self.checker is None:
            return False
        return not policy.remembers or (
            self.past is not None and policy.remembers <= self.past.reads
        )

    def look(self, step: Step, incomplete: bool) -> Sequence[Hit]:
        """Gives a step to the checks, and their evidence to the auditor, which has it next."""
        try:
            evidence = self.checker.look(step, incomplete) if self.checker else NO_EVIDENCE
            if self.bundle.auditor.reads_checks and step.phase == "done":
                self.bundle.auditor.notice(self.state, evidence)
        except Exception as error:
            log.warning("the checks could not read a step of %r: %r", step.run_id, error)
            return ()
        return evidence.hits

    def remember(self, step: Step) -> None:
        """For the rules on later steps."""
        if self.past is not None:
            self.past.add(step)

    def heeds(self, check: CheckName, policy: Policy) -> bool:
        """The fleet's own word goes before the calibration's."""
        off = self.bundle.manifest.calibration.checks_off if self.calibrated else None
        return policy.checks.get(check, check not in (off or ()))

    def budgets(self, check: CheckName) -> bool:
        """Whether the bundle's promise covers that check's alarms on this run."""
        made = self.bundle.manifest.calibration
        return self.calibrated and made.covers_checks and check not in (made.checks_off or ())

    def note(self, step: Step, score: float | None, approved: Collection[int] = ()) -> None:
        """Takes in a finished step that the auditor has seen. No rise is blamed on `approved`."""
        self.note_agent(step)
        bundle = self.bundle
        if score is None:
            self.damaged |= not bundle.auditor.asks_model
            return
        rise, self._last_score = score - self._last_score, score
        if rise > self._rise and bundle.auditor.only_scores and step.step not in approved:
            self._rise, self._steepest = rise, _rose_at(step)
        if bundle.manifest.rule.remembers:
            self.trail = self.trail.after(score)

    def note_agent(self, step: Step) -> None:
        self._numbers |= 1 << step.step
        if step.agent != self._agent:
            agent = step.agent and sys.intern(step.agent)
            if self._agent is ...:
                self._agent = agent
            else:
                self._agents = self._agents or {}
                self._agents[step.step] = agent

    def skip(self, step: Step) -> None:
        """Gives the auditor a step that needs no score."""
        try:
            self.bundle.auditor.skip(self.state, SECRETS.of(step))
        except Exception as error:
            log.warning("the auditor could not read a step of %r: %r", step.run_id, error)
            self.damaged = True

    def agent_of(self, number: int) -> str | None:
        if self._agent is ... or not self._numbers >> number & 1:
            return None
        return (self._agents or {}).get(number, self._agent)

    def steepest_rise(self, step: Step, score: float) -> Blame:
        """Blames the step at which the score rose most, up to `step` with its `score`."""
        earlier = self._steepest
        if earlier is None or earlier.step > step.step or score - self._last_score > self._rise:
            return _rose_at(step)
        return earlier


def _rose_at(step: Step) -> Blame:
    return Blame(step.step, f"the risk rose most at {quote_step(step)}")
