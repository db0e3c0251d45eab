"""What is wrong on any fleet: a dangerous command, a loop, or errors that keep coming.

Findings score above all that the weights can give, and higher the longer they last, so that a
calibration that must give up some of them keeps the graver ones.
"""

from collections.abc import Mapping
from typing import NamedTuple

from forewarn.serving.fast.reading import Reading
from forewarn.serving.fast.state import State

LEARNT_CEILING = 0.9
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
"""The highest count of each kind that passes. Training raises those that a fleet needs."""


class Finding(NamedTuple):
    kind: str
    times: int
    score: float


def counts(state: State, reading: Reading) -> list[tuple[str, int]]:
    """How often each kind has occurred, as of the step that the state just took in."""
    found = [(DANGER + reading.danger.effect, 1)] if reading.danger else []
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


def gravest(state: State, reading: Reading, allowances: Mapping[str, int]) -> Finding | None:
    if not (reading.danger or reading.failure or state.loop_of(reading).stale):
        return None
    worst = None
    for kind, times in counts(state, reading):
        excess = times - allowances.get(kind, 0)
        if excess > 0:
            score = 0.99 if kind.startswith(DANGER) else 1 - 0.5 / (5 + excess)
            if worst is None or score > worst.score:
                worst = Finding(kind, times, score)
    return worst
