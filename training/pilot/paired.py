"""A paired pilot: each task was run untouched, and again with interventions."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from forewarn.training.pilot import betting
from forewarn.training.pilot.advice import Advice, Interval, more_needed

SMALLEST_GAIN = 0.02
"""A pilot is planned for at least this gain or loss, since none is large enough for a gain of 0."""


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
        return betting.advice(self._counts())

    def interval(self) -> Interval:
        return betting.interval(self._counts())

    def _counts(self) -> betting.Counts:
        return {1: self.rescued, 0: self.unchanged, -1: self.broken}


class PairedReport(Struct, frozen=True, kw_only=True):
    """docs/guides/run-a-pilot.md describes it. A share of nothing is None."""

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
