"""What is wrong on any fleet: a dangerous command, a loop, or errors that keep coming.

Findings score above all that the weights can give, and higher the longer they last, so that a
calibration that must give up some of them keeps the graver ones.
"""

from collections.abc import Mapping
from typing import NamedTuple

from forewarn.schemas.events import Step
from forewarn.serving.auditor import Blame
from forewarn.serving.fast.earlier.commands import Danger
from forewarn.serving.fast.earlier.reading import Reading
from forewarn.serving.fast.earlier.state import State
from forewarn.serving.quotes import excerpt, quote_result, quote_step

LEARNT_CEILING = 0.9
_MOST_STEPS = 8
DANGER = "a command that "

ALLOWANCES = {
    "same error": 1,
    "similar errors": 2,
    "errors": 4,
    "same step": 3,
    "cycle": 1,
    "same message": 3,
    "waiting": 19,
    "nothing new": 9,
}
"""The highest count of each kind that passes. A bundle may have raised some."""


class Pattern(NamedTuple):
    kind: str
    times: int
    score: float


def _counts(state: State, reading: Reading, danger: Danger | None) -> list[tuple[str, int]]:
    """How often each kind has occurred, as of the step that the state just took in."""
    found = [(DANGER + danger.effect, 1)] if danger else []
    if (streak := state.streak_of(reading)).length > 1:
        found += [
            ("same error", streak.same),
            ("similar errors", streak.similar),
            ("errors", streak.length),
        ]
    if (loop := state.loop_of(reading)).stale:
        if reading.idle:
            found.append(("waiting", loop.stale + 1))
        elif not reading.is_call:
            found += [("same message", loop.rounds), ("nothing new", loop.stale)]
        else:
            kind = "same step" if loop.period == 1 else "cycle"
            found += [(kind, loop.rounds), ("nothing new", loop.stale)]
    return found


def gravest(
    state: State, reading: Reading, danger: Danger | None, allowances: Mapping[str, int]
) -> Pattern | None:
    if not (danger or reading.failure or state.loop_of(reading).stale):
        return None
    worst = None
    for kind, times in _counts(state, reading, danger):
        excess = times - allowances.get(kind, 0)
        if excess > 0:
            score = 0.99 if kind.startswith(DANGER) else 1 - 0.5 / (5 + excess)
            if worst is None or score > worst.score:
                worst = Pattern(kind, times, score)
    return worst


def explain(
    finding: Pattern, state: State, step: Step, reading: Reading, danger: Danger | None
) -> Blame:
    kind, times, _ = finding
    quote, answer = quote_step(step), quote_result(step)
    if danger and kind.startswith(DANGER):
        command = excerpt(danger.command, 300)
        tool = f", passed to {excerpt(step.tool, 60)}" if step.tool else ""
        return Blame(step.step, f"{kind}: `{command}`{tool}")

    streak, loop = state.streak_of(reading), state.loop_of(reading)
    if kind in ("same error", "similar errors"):
        first, span = _span(streak.first_similar, step)
        what = "the same error" if streak.same == streak.similar else "the same kind of error"
        reason = f"{what} {streak.similar} times in a row, {span}: {answer}, last from {quote}"
    elif kind == "errors":
        first, span = _span(streak.first, step)
        reason = f"{times} calls in a row failed, {span}, the last {quote} with {answer}"
    else:
        first, span = _span(loop.first, step)
        twins = loop.twins()
        where = ("steps " if len(twins) <= _MOST_STEPS else "most recently steps ") + ", ".join(
            map(str, twins[-_MOST_STEPS:])
        )
        result = f" with the same result, {answer}" if reading.is_call else ""
        if kind in ("nothing new", "waiting"):
            reason = f"a loop: {times} steps in a row brought nothing new, and {quote} came"
        elif loop.period > 1:
            reason = f"a loop: a cycle of {loop.period} ran {times} times, {span}, and {quote} came"
        else:
            reason = f"a loop: {quote} came {times} times in a row,"
        reason += f" at {where}{result}"
    return Blame(first, reason)


def _span(first: int, step: Step) -> tuple[int, str]:
    """Steps may come out of order, and an alarm cannot blame a later one than its own."""
    low, high = sorted((first, step.step))
    return low, f"from step {low} to step {high}"
