"""What a rule would have held, had it stood at the gate of past runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from forewarn.history.attempts import Attempt
from forewarn.schemas.records import Alarm
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.serving.checks.names import CHECKS
from forewarn.serving.policy.policy import Policies, Policy
from forewarn.serving.policy.rules import Rule


class Match(NamedTuple):
    first: Alarm
    steps: int
    success: bool | None


@dataclass
class Trial:
    """A run that was intervened on has no natural outcome, and so counts under None."""

    runs: dict[bool | None, int] = field(default_factory=lambda: {False: 0, True: 0, None: 0})
    """By `success`."""
    matches: list[Match] = field(default_factory=list)
    undecided: int = 0
    """The runs with a step on which the rule could not be evaluated."""
    tools: set[str] = field(default_factory=set)

    def add(self, rule: Rule, attempts: Iterable[Attempt]) -> None:
        """Through the worker's own stages, with no other source of alarms."""
        alone = Policy(rules=(rule,), checks=dict.fromkeys(CHECKS, False), dangerous_commands="off")
        given = list(attempts)
        runs = (attempt.run for attempt in given)
        audits = audit_runs(load_bundle(), runs, gated=True, policies=Policies(others=alone))
        for attempt, audit in zip(given, audits, strict=True):
            outcome = None if attempt.intervened else attempt.run.outcome
            success = outcome.success if outcome else None
            self.runs[success] += 1
            self.undecided += bool(audit.undecided)
            self.tools.update(step.tool for step in attempt.run.steps if step.tool)
            if own := [alarm for alarm in audit.alarms if alarm.source == rule.name]:
                self.matches.append(Match(own[0], len(own), success))
