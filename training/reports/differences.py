"""One version's figure minus another's, with an interval, from sums over groups."""

import math
from typing import NamedTuple

from forewarn.training import drift
from forewarn.training.drift import Estimate, Sums

CONFIDENCE = 0.97
"""These intervals are approximate, and must call equal versions different under once in twenty."""
_POWER = (1 + 0.8416 / 2.17) ** 2
"""A true change is found four times in five by so many times the sample that just shows it."""


class Pairs(NamedTuple):
    """Over the groups that both versions ran, of the difference between their means there."""

    groups: float
    total: float
    squares: float


def paired_rates(pairs: Pairs, runs: float) -> Estimate | None:
    """Bonett and Price's interval, with Student's t and half a run's correction for continuity.

    They add one group that got worse and one that got better, so that a few which all agree do not
    look certain.
    """
    if pairs.groups < 2:
        return None
    count = pairs.groups + 2
    centre = pairs.total / count
    spread = ((pairs.squares + 2) / count - centre**2) / count
    reach = _t(pairs.groups) * math.sqrt(spread) + 0.5 / runs
    return Estimate(pairs.total / pairs.groups, max(centre - reach, -1), min(centre + reach, 1))


def paired_means(pairs: Pairs) -> Estimate | None:
    if pairs.groups < 2:
        return None
    mean = pairs.total / pairs.groups
    spread = max(pairs.squares / pairs.groups - mean**2, 0) / (pairs.groups - 1)
    reach = _t(pairs.groups) * math.sqrt(spread)
    return Estimate(mean, mean - reach, mean + reach)


def unpaired_rates(new: Sums, old: Sums) -> Estimate | None:
    if not (new.n and old.n):
        return None
    return _combined(drift.share(new, CONFIDENCE), drift.share(old, CONFIDENCE))


def unpaired_means(new: Sums, old: Sums) -> Estimate | None:
    return _combined(_mean(new), _mean(old)) if min(new.groups, old.groups) > 1 else None


def groups_needed(groups: float, found: Estimate, change: float) -> int:
    """To find such a change four times in five, if more groups are like these."""
    return math.ceil(groups * _POWER * ((found.high - found.low) / 2 / change) ** 2)


def _mean(sums: Sums) -> Estimate:
    mean = sums.a / sums.n
    spread = max(sums.aa - 2 * mean * sums.na + mean**2 * sums.nn, 0)
    reach = _t(sums.groups) * math.sqrt(spread * sums.groups / (sums.groups - 1)) / sums.n
    return Estimate(mean, mean - reach, mean + reach)


def _combined(new: Estimate, old: Estimate) -> Estimate:
    """Newcombe's interval, from those of the two."""
    change = new.rate - old.rate
    return Estimate(
        change,
        change - math.hypot(new.rate - new.low, old.high - old.rate),
        change + math.hypot(new.high - new.rate, old.rate - old.low),
    )


def _t(groups: float) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(groups - 1, (1 + CONFIDENCE) / 2))
