"""Divides one budget between the checks and the auditor."""

import math
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from forewarn.serving.checks.names import CHECKS
from forewarn.training.calibration.promises import Peak
from forewarn.training.calibration.traces import Trace

BY_A_CHECK = 2.0
"""The level of a run that a check hits, which is above any value of a rule."""

Runs = Sequence[tuple[Trace, float]]
"""Each with its highest level."""

ValueOf = Callable[[Sequence[tuple[Trace, Peak]]], float]
"""The lowest value of the rule that keeps the promise on these successful runs."""


class CheckHits(NamedTuple):
    """The runs that a check hits."""

    failed: int
    successful: int


class Share(NamedTuple):
    value: float
    off: dict[str, CheckHits]


def peak_with(trace: Trace, level: float, kept: Set[str]) -> Peak:
    return Peak(trace.entry.group, level if kept.isdisjoint(trace.hits) else BY_A_CHECK)


def share_budget(successful: Runs, failed: Runs, value_of: ValueOf) -> Share:
    """A check stays on unless the evidence is against it.

    A choice made on the promise's own runs would favour the checks that were lucky on them. So, as
    in full conformal prediction, a check must also be chosen if the next run is its false alarm.
    """
    paid_for, value = _choose(successful, failed, value_of)

    def stays(check: str) -> bool:
        return (
            check in paid_for
            and check in _choose(_with_one_more(check, successful), failed, value_of)[0]
        )

    tallies = _tallies(successful, failed).items()
    return Share(value, {check: t for check, t in tallies if t.successful and not stays(check)})


def _choose(successful: Runs, failed: Runs, value_of: ValueOf) -> tuple[set[str], float]:
    def result(kept: Set[str]) -> tuple[float, set[int]]:
        value = value_of([(trace, peak_with(trace, level, kept)) for trace, level in successful])
        caught = (n for n, run in enumerate(failed) if peak_with(*run, kept).level > value)
        return value, set(caught)

    # The least precise is weighed first. One false alarm is no evidence, unless it does not fit.
    tallies = _tallies(successful, failed)
    costly = sorted(
        ((check, tally) for check, tally in tallies.items() if tally.successful),
        key=lambda it: (it[1].successful == 1, (it[1].failed + 1) / it[1].successful),
    )
    kept: set[str] = set(CHECKS)
    value, caught = result(kept)
    for check, tally in costly:
        lower, instead = result(kept - {check})
        won, lost = len(instead - caught), len(caught - instead)
        if value == BY_A_CHECK or (tally.successful > 1 and won - lost > math.sqrt(won + lost)):
            kept, value, caught = kept - {check}, lower, instead
    return kept, value


def _tallies(successful: Runs, failed: Runs) -> dict[str, CheckHits]:
    return {
        check: CheckHits(*(sum(check in t.hits for t, _ in runs) for runs in (failed, successful)))
        for check in CHECKS
    }


def _with_one_more(check: str, successful: Runs) -> Runs:
    """The check also hits the run that is furthest from an alarm."""
    (trace, level), *others = sorted(successful, key=lambda run: (len(run[0].hits), run[1]))
    return [(trace._replace(hits=trace.hits | {check}), level), *others]
