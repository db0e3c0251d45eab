"""What each rule and each check would have done on runs with outcomes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from forewarn.schemas.records import Alarm
from forewarn.schemas.wording import counted
from forewarn.serving.audit import RunAudit
from forewarn.serving.checks.names import SOURCES
from forewarn.serving.policy.policy import Policies
from forewarn.serving.policy.rules import DANGEROUS_COMMAND
from forewarn.training.labels import failed

ANY = "any alarm"
EXAMPLES = 2
"""Of each outcome."""


class Example(NamedTuple):
    run_id: str
    failed: bool
    step: int
    reason: str


@dataclass
class Source:
    """A rule, a check or the auditor. Runs are counted once, by its first alarm on them."""

    failed: int = 0
    successful: int = 0
    failed_hit: int = 0
    successful_hit: int = 0
    errors: int = 0
    """Steps on which a rule could not be evaluated."""
    steps: list[int] = field(default_factory=list)
    steps_left: list[int] = field(default_factory=list)
    """Of the failed runs that it hit: where, and how many steps came after that."""
    examples: list[Example] = field(default_factory=list)

    def count(self, audit: RunAudit, alarm: Alarm | None) -> None:
        has_failed = failed(audit.run)
        self.failed += has_failed
        self.successful += not has_failed
        if alarm is None:
            return
        self.failed_hit += has_failed
        self.successful_hit += not has_failed
        if has_failed:
            self.steps.append(alarm.step)
            self.steps_left.append(sum(step.step > alarm.step for step in audit.run.steps))
        if sum(example.failed == has_failed for example in self.examples) < EXAMPLES:
            self.examples.append(Example(alarm.run_id, has_failed, alarm.step, alarm.reason))

    def as_json(self) -> dict[str, Any]:
        return {
            "failed": self.failed,
            "failed_hit": self.failed_hit,
            "successful": self.successful,
            "successful_hit": self.successful_hit,
            "errors": self.errors,
            "median_step": median(self.steps) if self.steps else None,
            "median_steps_left": median(self.steps_left) if self.steps else None,
            "examples": [example._asdict() for example in self.examples],
        }


class Sources:
    """Each is measured on the runs of the fleets that have it."""

    def __init__(self, policies: Policies, auditor: str) -> None:
        self.all: defaultdict[str, Source] = defaultdict(Source)
        self._policies, self._auditor = policies, auditor
        self._tools: defaultdict[str, set[str | None]] = defaultdict(set)

    def count(self, audit: RunAudit) -> None:
        start, policy = audit.run.start, self._policies.of(audit.run.start.fleet)
        names = [rule.name for rule in policy.rules]
        names += [DANGEROUS_COMMAND] * (policy.dangerous_commands != "off")
        names += [source for name, source in SOURCES.items() if policy.checks.get(name, True)]
        firsts = {alarm.source: alarm for alarm in reversed(audit.alarms)}
        self.all[ANY].count(audit, audit.alarm)
        for name in dict.fromkeys([*names, self._auditor]):
            self.all[name].count(audit, firsts.get(name))
            self.all[name].errors += audit.undecided[name]
        self._tools[start.fleet].update(step.tool for step in audit.run.steps)

    def warnings(self) -> Iterator[str]:
        for fleet, policy in self._policies.fleets.items():
            if policy.rules and fleet not in self._tools:
                rules = counted(len(policy.rules), "rule")
                yield f"No run is of the fleet `{fleet}`, so its {rules} went untried."
                continue
            for rule in policy.rules:
                for tool in sorted(rule.condition.tools - self._tools[fleet]):
                    yield f"The rule `{rule.name}` names the tool `{tool}`, which no run calls."
