"""Rules that users write in CEL. Each sees one step, and the run's tags."""

import contextlib
import functools
import logging
import re
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from cel_expr_python import cel
from cel_expr_python.ext import ext_strings
from msgspec import Meta, Struct
from prometheus_client import Counter

from forewarn.schemas.events import Step, as_text
from forewarn.serving.quotes import excerpt, quote_step

log = logging.getLogger(__name__)

RULE_ERRORS = Counter(
    "forewarn_rule_errors", "Steps on which a rule could not be evaluated.", ["fleet", "rule"]
)

Response = Literal["none", "notify", "warn", "pause", "rollback", "stop"]

UNAUDITED = "unaudited"
"""The source of an alarm about a step that got no score."""

_TAKEN_NAMES = (UNAUDITED, "fast", "flow", "probe", "judge", "cascade")
_TEXTS = ("tool", "agent", "role", "thought", "message", "phase", "run_id")
_STATUS = re.compile(r"^[A-Z_]+: (?:ERROR: <input>:)?")
_LOG_SECONDS = 60
_logged_at: dict[tuple[str, str], float] = {}


class RuleError(Exception):
    """A rule cannot say whether it matches a step."""


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(min_length=1, max_length=100)]
    when: Annotated[str, Meta(max_length=10_000)]
    action: Response | None = None
    """By default the fleet's."""
    reason: Annotated[str, Meta(max_length=1_000)] = ""
    match_on_error: bool = False

    def __post_init__(self) -> None:
        if self.name in _TAKEN_NAMES:
            raise ValueError(f"a rule cannot be named `{self.name}`, which is a source of alarms")
        try:
            _compiled(self.when)
        except (RuntimeError, TypeError) as error:
            cause = _STATUS.sub("", str(error)).splitlines()[0].replace(" (in container '')", "")
            raise ValueError(f"the rule `{self.name}` does not compile: {cause}") from None

    def matches(self, facts: Mapping[str, Any]) -> bool:
        try:
            value = _compiled(self.when).eval(data=facts)
            if value.type() == cel.Type.BOOL:
                return bool(value.value())
            said = str(value.value())
            cause = said if value.type() == cel.Type.ERROR else f"{said} is not true or false"
        except (RuntimeError, TypeError, ValueError) as error:
            cause = str(error)
        if facts["phase"] == "pending" and _needs_result(self.when):
            return False  # it is asked again once the step has its result
        raise RuleError(excerpt(_STATUS.sub("", cause), 200))


def apply_rules(
    rules: Sequence[Rule], step: Step, tags: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """By name the reasons of those that match, and the faults of those that could not tell."""
    reasons, faults = {}, []
    facts = facts_of(step, tags) if rules else {}
    for rule in rules:
        try:
            matches, verb = rule.matches(facts), "matched"
        except RuleError as error:
            faults.append(f"the rule `{rule.name}` could not be evaluated: {error}")
            _report(step, rule.name, faults[-1])
            matches, verb = rule.match_on_error, "could not be evaluated on"
        if matches:
            words = f"the rule {rule.name} {verb} {quote_step(step)}"
            reasons[rule.name] = f"{rule.reason} ({words})" if rule.reason else words
    return reasons, faults


def _report(step: Step, rule: str, fault: str) -> None:
    RULE_ERRORS.labels(step.fleet, rule).inc()
    now = time.monotonic()
    if now - _logged_at.get((step.fleet, rule), -_LOG_SECONDS) >= _LOG_SECONDS:
        _logged_at[step.fleet, rule] = now
        log.warning("fleet %r, run %r, step %d: %s", step.fleet, step.run_id, step.step, fault)


def facts_of(step: Step, tags: Mapping[str, str]) -> dict[str, Any]:
    """What is absent is empty, so that a rule need not ask whether it is there."""
    facts: dict[str, Any] = {name: getattr(step, name) or "" for name in _TEXTS}
    facts |= {
        "step": step.step,
        "attempt": step.attempt,
        "tags": tags,
        "arguments": {} if step.arguments is None else _unpacked(step.arguments),
        "result": "" if step.result is None else step.result,
        "error": as_text(step.error),
    }
    return {name: _value(value) for name, value in facts.items()}


def _unpacked(arguments: Any) -> Any:
    """Models write a call's arguments as JSON text, and many agents pass that on."""
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.decode(arguments)
    return arguments


def _value(value: Any, depth: int = 0) -> Any:
    """Nothing may slip past a rule: the library ends a text at NUL, and its integers at 64 bits."""
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    if type(value) is int and not -(2**63) <= value < 2**63:
        return float(max(-(10**308), min(value, 10**308)))
    if isinstance(value, dict | list) and depth > 100:
        return None
    if isinstance(value, dict):
        return {_value(key): _value(item, depth + 1) for key, item in value.items()}
    return [_value(item, depth + 1) for item in value] if isinstance(value, list) else value


@functools.cache
def _environment(*, with_result: bool) -> Any:
    kinds = dict.fromkeys((*_TEXTS, "error"), cel.Type.STRING)
    kinds |= dict.fromkeys(("step", "attempt"), cel.Type.INT)
    kinds |= dict.fromkeys(("arguments", "result") if with_result else ("arguments",), cel.Type.DYN)
    kinds["tags"] = cel.Type.Map(cel.Type.STRING, cel.Type.STRING)
    return cel.NewEnv(variables=kinds, extensions=[ext_strings.ExtStrings()])


@functools.lru_cache(maxsize=10_000)
def _compiled(source: str) -> Any:
    expression = _environment(with_result=True).compile(source)
    if expression.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise TypeError("it must be true or false")
    return expression


@functools.lru_cache(maxsize=10_000)
def _needs_result(source: str) -> bool:
    try:
        _environment(with_result=False).compile(source)
    except RuntimeError:
        return True
    return False
