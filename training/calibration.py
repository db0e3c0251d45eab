"""Thresholds that keep false alarms within a budget.

Runs of one group tend to alarm together, so a group is one observation: the share of its
successful runs that alarm. The bounds take the worst case, in which that share is 0 or 1.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from scipy.stats import binom

from forewarn.schemas.errors import ForewarnError
from forewarn.training.metrics import Judged

CONFIDENCE = 0.9

Promise = Literal["confident", "on-average"]
PROMISES: tuple[Promise, ...] = ("confident", "on-average")

_ROUNDING = 1e-9


def check_budget(far: float) -> None:
    if not 0 < far < 1:
        raise ForewarnError(f"the false-alarm budget must lie between 0 and 1, and is {far:g}")


def groups_needed(promise: Promise, far: float) -> int:
    """The fewest successful groups on which a calibration can give this promise."""
    if promise == "confident":
        return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-far) - _ROUNDING)
    return math.ceil(1 / far - 1 - _ROUNDING)


def alarms_allowed(promise: Promise, far: float, groups: int) -> int:
    """How many of so many successful groups may alarm. Negative if they are too few."""
    if promise == "on-average":
        return math.floor(far * (groups + 1) - 1 + _ROUNDING)
    return int(binom.ppf(1 - CONFIDENCE + _ROUNDING, groups, far)) - 1


def threshold(successful: Sequence[Judged], share: float) -> float:
    """The lowest score that at most `share` of the runs exceed.

    It holds both when every run counts the same and when every group does.
    """
    sizes = Counter(run.group for run in successful)
    by_run = by_group = 0.0
    for run in sorted(successful, key=lambda run: (-run.score, run.group)):
        by_run += 1 / len(successful)
        by_group += 1 / (sizes[run.group] * len(sizes))
        if max(by_run, by_group) > share + _ROUNDING:
            return run.score
    return 0.0


def promised_threshold(successful: Sequence[Judged], promise: Promise, far: float) -> float:
    groups = len({run.group for run in successful})
    allowed = alarms_allowed(promise, far, groups)
    if allowed < 0:
        raise ValueError(f"{groups} successful groups are too few for the {promise} promise")
    return threshold(successful, allowed / groups)
