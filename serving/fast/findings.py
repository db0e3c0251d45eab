"""What is wrong on any fleet: a dangerous command, a loop, or errors that keep coming.

Findings score above all that the weights can give, and higher the longer they last, so that a
calibration on a fleet that repeats itself when healthy keeps the longer ones.
"""

from typing import Literal, NamedTuple

from forewarn.serving.fast.reading import Reading

LEARNT_CEILING = 0.9


class Finding(NamedTuple):
    kind: Literal["danger", "same-error", "errors", "cycle", "stale"]
    score: float


def find(reading: Reading) -> Finding | None:
    """The gravest finding at this step."""
    if reading.danger:
        return Finding("danger", 0.99)
    loop, streak = reading.loop, reading.streak
    if not loop.stale and streak.length < 2:
        return None
    excess: tuple[tuple[Literal["same-error", "errors", "cycle", "stale"], int], ...] = (
        ("same-error", streak.same - 2),
        ("cycle", loop.rounds - (3 if loop.period == 1 else 1)),
        ("errors", streak.length - 4),
        ("stale", loop.stale - 7),
    )
    kind, most = max(excess, key=lambda pair: pair[1])
    return Finding(kind, 1 - 0.5 / (5 + min(most, 500))) if most > 0 else None
