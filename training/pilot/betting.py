"""A confidence sequence for the mean of values between -1 and 1, by betting.

Against each candidate mean, a gambler spreads a unit of wealth over fixed stakes. If the candidate
is true the game is fair, and by Ville's inequality that wealth ever reaches 1/a with a chance of at
most a. Fixed stakes make the result independent of the values' order.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy.optimize import brentq

from forewarn.training.pilot.advice import ALPHA, Advice, Interval

Counts = Mapping[float, float]
"""How often each value was seen."""

# Shares of wealth, denser towards the small stakes that suit a small mean.
_STAKES = ((np.arange(200) + 0.5) / 200) ** 1.5
_ENOUGH = math.log(2 / ALPHA)  # one gambler for each side
_EDGE = 1 - 1e-9


def advice(counts: Counts) -> Advice:
    if _excess(0, counts) > 0:
        return "intervene"
    return "do-not-intervene" if _excess(0, _mirrored(counts)) > 0 else "undecided"


def interval(counts: Counts) -> Interval:
    return _lowest(counts), -_lowest(_mirrored(counts))


def _mirrored(counts: Counts) -> Counts:
    return {-value: count for value, count in counts.items()}


def _excess(mean: float, counts: Counts) -> float:
    """Positive when there is enough evidence that the true mean is above this one."""
    returns = [(1 + value) / (1 + mean) - 1 for value in counts]
    wealth = np.log1p(np.outer(_STAKES, returns)) @ list(counts.values())
    return float(np.logaddexp.reduce(wealth)) - math.log(len(_STAKES)) - _ENOUGH


def _lowest(counts: Counts) -> float:
    return float(brentq(_excess, -_EDGE, 1, (counts,))) if _excess(-_EDGE, counts) > 0 else -1.0
