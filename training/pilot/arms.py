"""The difference in success between two arms of any sizes, with an interval for daily looks.

The interval holds each difference that the profile likelihood ratio does not reject at Robbins'
normal-mixture boundary. That is a confidence sequence in the limit of many runs. The likelihood
ratio, unlike a plug-in variance, keeps it near its level for small arms and rare outcomes too.
"""

import math
from typing import NamedTuple

from forewarn.training.pilot.advice import ALPHA, Advice, Interval

# The boundary is lowest at about 80 runs an arm, and within a fifth of that from 15 to 10,000.
_MIXTURE = 5
_EDGE = 1 - 1e-9


class ArmCounts(NamedTuple):
    successes: float
    failures: float

    @property
    def runs(self) -> float:
        return self.successes + self.failures

    @property
    def rate(self) -> float:
        return self.successes / self.runs

    def deviance(self, rate: float) -> float:
        """Twice the log of how much likelier these runs are at their own rate than at this one."""
        cells = (self.successes, rate), (self.failures, 1 - rate)
        return 2 * sum(n * math.log(n / self.runs / max(p, 1e-300)) for n, p in cells if n)


def advice(treated: ArmCounts, control: ArmCounts) -> Advice:
    if not treated.runs or not control.runs:
        return "undecided"
    pooled = (treated.successes + control.successes) / (treated.runs + control.runs)
    if treated.deviance(pooled) + control.deviance(pooled) <= _boundary(treated, control):
        return "undecided"
    return "intervene" if treated.rate > control.rate else "do-not-intervene"


def interval(treated: ArmCounts, control: ArmCounts) -> Interval:
    if not treated.runs or not control.runs:
        return -1.0, 1.0
    return _lowest(treated, control), -_lowest(control, treated)


def _boundary(one: ArmCounts, other: ArmCounts) -> float:
    information = one.runs * other.runs / (one.runs + other.runs) / _MIXTURE
    return (1 + 1 / information) * math.log((1 + information) / ALPHA**2)


def _lowest(one: ArmCounts, other: ArmCounts) -> float:
    from scipy.optimize import brentq, minimize_scalar  # slow to import

    def excess(difference: float) -> float:
        best = minimize_scalar(
            lambda rate: one.deviance(rate + difference) + other.deviance(rate),
            bounds=(max(0, -difference), min(1, 1 - difference)),
            options={"xatol": 1e-12},
        )
        return float(best.fun) - _boundary(one, other)

    if excess(-_EDGE) <= 0:
        return -1.0
    return float(brentq(excess, -_EDGE, min(one.rate - other.rate, _EDGE)))
