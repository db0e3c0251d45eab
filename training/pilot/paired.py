"""A paired pilot: each task was run untouched, and again with interventions.

A task's change is 1, 0 or -1, and the gain is the mean change. The interval is a confidence
sequence by betting. Against each candidate gain, a gambler spreads a unit of wealth over fixed
stakes. If the candidate is true the game is fair, and by Ville's inequality that wealth ever
reaches 1/a with a chance of at most a. Fixed stakes make it independent of the tasks' order.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from scipy.optimize import brentq

from forewarn.training.pilot.advice import ALPHA, Advice, Interval, more_needed

SMALLEST_GAIN = 0.02
"""A pilot is planned for at least this gain or loss, since none is large enough for a gain of 0."""

# Shares of wealth, denser towards the small stakes that suit a small gain.
_STAKES = ((np.arange(200) + 0.5) / 200) ** 1.5
_ENOUGH = math.log(2 / ALPHA)  # one gambler for each side
_EDGE = 1 - 1e-9


class Pair(NamedTuple):
    """Whether a task succeeded in each arm. `repeat` is a second untouched run."""

    control: bool
    treated: bool
    repeat: bool | None = None


class Changes(NamedTuple):
    """Counts of tasks."""

    rescued: float
    unchanged: float
    broken: float

    def advice(self) -> Advice:
        if self._excess(0) > 0:
            return "intervene"
        return "do-not-intervene" if self._mirrored()._excess(0) > 0 else "undecided"

    def interval(self) -> Interval:
        return self._lowest(), -self._mirrored()._lowest()

    def _mirrored(self) -> "Changes":
        return Changes(self.broken, self.unchanged, self.rescued)

    def _excess(self, gain: float) -> float:
        """Positive when the evidence that the true gain is above this one is enough."""
        returns = np.array([2, 1, 0]) / (1 + gain) - 1
        wealth = np.log1p(np.outer(_STAKES, returns)) @ np.array(self)
        return float(np.logaddexp.reduce(wealth)) - math.log(len(_STAKES)) - _ENOUGH

    def _lowest(self) -> float:
        return float(brentq(self._excess, -_EDGE, 1)) if self._excess(-_EDGE) > 0 else -1.0


class PairedReport(Struct, frozen=True, kw_only=True):
    """docs/pilot.md describes each field. A share of nothing is None."""

    tasks: int
    failures: int
    rescued: int
    broken: int
    p: float
    r: float | None
    d: float | None
    break_even: float | None
    gain: float
    interval: Interval
    advice: Advice
    tasks_needed: int | None
    repeats: int
    flip_rate: float | None


def report(pairs: Sequence[Pair]) -> PairedReport:
    """For one pair or more."""
    counts = Counter((pair.control, pair.treated) for pair in pairs)
    tasks, rescued, broken = len(pairs), counts[False, True], counts[True, False]
    failures = rescued + counts[False, False]
    r, d = _share(rescued, failures), _share(broken, tasks - failures)
    changes = Changes(rescued, tasks - rescued - broken, broken)
    advice = changes.advice()
    flips = [pair.repeat != pair.control for pair in pairs if pair.repeat is not None]
    return PairedReport(
        tasks=tasks,
        failures=failures,
        rescued=rescued,
        broken=broken,
        p=failures / tasks,
        r=r,
        d=d,
        break_even=None if r is None or d is None else _share(d, r + d),
        gain=(rescued - broken) / tasks,
        interval=changes.interval(),
        advice=advice,
        tasks_needed=_tasks_needed(tasks, rescued, broken) if advice == "undecided" else 0,
        repeats=len(flips),
        flip_rate=_share(sum(flips), len(flips)),
    )


def _tasks_needed(tasks: int, rescued: int, broken: int) -> int | None:
    size = max(abs(rescued - broken) / tasks, SMALLEST_GAIN)
    changed = max((rescued + broken) / tasks, size)
    shares = (changed + size) / 2, 1 - changed, (changed - size) / 2
    return more_needed(tasks, lambda n: Changes(*(n * s for s in shares)).advice() != "undecided")


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
