"""What a rule can read: its variables, their types, and their values for a step."""

from collections.abc import Iterable
from typing import Any

from forewarn.schemas.events import Step, as_json, as_text

STEP_TEXTS = ("tool", "agent", "role", "thought", "message", "error", "phase", "run_id")
STEP_COUNTS = ("step", "attempt")
USAGE = ("tokens_in", "tokens_out", "cost", "seconds")
STEP_VALUES = ("arguments", "result", *USAGE)
STEP = frozenset((*STEP_TEXTS, *STEP_COUNTS, *STEP_VALUES))
"""A step's variables, which each one in `past` has too."""
START = ("task", "instructions", "model")
TOTALS = ("run.calls", "run.tokens", "run.cost", "run.seconds")
OF_THE_RUN = frozenset(("past", *START, *TOTALS))
AFTER_THE_CALL = frozenset(("result", "error", "phase", *USAGE, *TOTALS[1:]))
"""These may be different once a gated step is done."""

_DEPTH = 100


def facts_of(step: Step, names: Iterable[str]) -> dict[str, Any]:
    """What is absent is empty or zero, so that a rule need not ask whether it is there."""
    facts = {}
    for name in names:
        value = getattr(step, name)
        if name == "arguments":
            value = {} if value is None else as_json(value)
        elif name == "error":
            value = as_text(value or None)
        elif name in ("cost", "seconds"):
            value = float(value or 0)
        elif value is None:
            value = 0 if name in USAGE else ""
        facts[name] = for_cel(value)
    return facts


def for_cel(value: Any, depth: int = 0) -> Any:
    """Nothing may slip past a rule: the library ends a text at NUL, and its integers at 64 bits."""
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    if type(value) is int and not -(2**63) <= value < 2**63:
        return float(max(-(10**308), min(value, 10**308)))
    if isinstance(value, dict | list) and depth > _DEPTH:
        return None
    if isinstance(value, dict):
        return {for_cel(key): for_cel(item, depth + 1) for key, item in value.items()}
    return [for_cel(item, depth + 1) for item in value] if isinstance(value, list) else value
