"""Rules that users write in CEL, and what they say of a step."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from forewarn.schemas.cuts import is_cut
from forewarn.schemas.events import Step
from forewarn.serving.checks.names import CHECK_OF
from forewarn.serving.policy.conditions import Condition, Failed, activation, compiled
from forewarn.serving.policy.facts import AFTER_THE_CALL, STEP, TOTALS, facts_of, for_cel
from forewarn.serving.policy.past import Past
from forewarn.serving.quotes import about, excerpt, quote_step

Response = Literal["none", "notify", "warn", "pause", "rollback", "stop"]

UNAUDITED = "unaudited"
"""The source of an alarm about a step that got no score."""
DANGEROUS_COMMAND = "rule:dangerous-command"

_TAKEN_NAMES = (
    UNAUDITED,
    DANGEROUS_COMMAND,
    *CHECK_OF,
    "fast",
    "flow",
    "probe",
    "judge",
    "cascade",
)
_ABSENT = re.compile(r"Key not found|SELECT to non-message|null_type|Index error")
_NO_TOOL = "\ufffd"
_RESULTS: tuple[Any, ...] = ({}, 0)


class Rule(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    name: Annotated[str, Meta(min_length=1, max_length=100)]
    """The `source` of its alarms."""
    when: Annotated[str, Meta(max_length=10_000)]
    """The condition, in CEL."""
    action: Response | None = None
    """By default it is the fleet's."""
    reason: Annotated[str, Meta(max_length=1_000)] = ""
    """What the alarm and the agent are told."""
    match_on_error: bool | None = None
    """Whether it matches a step that it cannot evaluate. By default, one that it is about."""
    pilot: bool = False
    """Whether it spares the control arm in pilot mode."""

    def __post_init__(self) -> None:
        if self.name in _TAKEN_NAMES:
            raise ValueError(f"a rule cannot be named `{self.name}`, which is a source of alarms")
        try:
            compiled(self.when)
        except ValueError as cause:
            raise ValueError(f"the rule `{self.name}` does not compile: {cause}") from None

    @cached_property
    def condition(self) -> Condition:
        return compiled(self.when)


class Match(NamedTuple):
    """Without a `reason` the rule raises no alarm, and with a `fault` it could not be evaluated."""

    rule: str
    reason: str | None
    fault: str | None = None


class RuleInput:
    """One step as the rules see it. Its past is put together only if a rule gets as far as that."""

    def __init__(
        self,
        step: Step,
        reads: frozenset[str],
        tags: Mapping[str, str],
        past: Past,
        held: Sequence[Step] = (),
    ) -> None:
        self.step, self._past, self._held = step, past, held
        self._facts = facts_of(step, reads & STEP) | past.start | {"tags": for_cel(tags)}
        if not reads.isdisjoint(TOTALS):
            self._facts |= past.totals(step, held)
        self._present = activation(self._facts)
        self._is_cut = "arguments" in reads and is_cut(self._facts["arguments"])

    def judge(self, rule: Rule) -> Match | None:
        condition, step = rule.condition, self.step
        value = condition.value(self._present)
        if isinstance(value, Failed) and "past" in condition.reads:
            fault = self._past.fault
            value = Failed(fault) if fault else condition.value(self._whole)
        if (
            value is False
            and self._is_cut
            and self._instead(condition, arguments=None) is not False
        ):
            value = Failed("the call was cut to fit an event")
        if value is False:
            return None
        if value is True:
            return Match(rule.name, _reason(rule, f"matched {quote_step(step)}"))
        no_result = step.phase == "pending" or (step.error and step.result is None)
        if no_result and self._fails_for_its_result(condition):
            return None  # a pending step is asked again when it is done
        # A step that lacks a field is left alone, unless the rule singles out its tool.
        applies = (
            not _ABSENT.search(value.cause) or self._instead(condition, tool=_NO_TOOL) != value
        )
        if not applies and not rule.match_on_error:
            return None
        cause = excerpt(about(step, value.cause), 200)
        fault = f"the rule `{rule.name}` could not be evaluated: {cause}"
        reason = _reason(rule, f"could not be evaluated on {quote_step(step)}: {cause}")
        return Match(rule.name, None if rule.match_on_error is False else reason, fault)

    @cached_property
    def _steps(self) -> list[dict[str, Any]]:
        return self._past.steps(self.step, self._held)

    @cached_property
    def _whole(self) -> Any:
        return activation(self._facts | {"past": self._steps})

    def _fails_for_its_result(self, condition: Condition) -> bool:
        if "result" not in condition.reads or (value := self._instead(condition)) is False:
            return False
        return any(self._instead(condition, result=other) != value for other in _RESULTS)

    def _instead(self, condition: Condition, **changes: Any) -> bool | Failed:
        """A variable that is changed to None is left unknown."""
        facts = {k: v for k, v in (self._facts | changes).items() if v is not None}
        if "past" in condition.reads and not self._past.fault:
            facts["past"] = self._steps
        return condition.value(activation(facts))


def is_settled_at_the_gate(rule: Rule) -> bool:
    """Once the call is done, such a rule would only be asked the same about another past."""
    reads = rule.condition.reads
    return not reads.isdisjoint(("past", "run.calls")) and reads.isdisjoint(AFTER_THE_CALL)


def _reason(rule: Rule, what: str) -> str:
    words = f"the rule {rule.name} {what}"
    return f"{rule.reason} ({words})" if rule.reason else words
