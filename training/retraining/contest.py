"""Whether a candidate should replace the current bundle, from their audits of the same runs.

A bundle's merit is its recall minus its false-alarm rate, which is 0 for any that alarms at random.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from scipy.stats import norm, permutation_test
from scipy.stats import t as student

from forewarn.training import metrics
from forewarn.training.bootstrap import Floats, Interval
from forewarn.training.calibration.promises import Budget, Peak, threshold
from forewarn.training.card import percent
from forewarn.training.metrics import Judged

LUCK = 0.05
"""A lead counts if luck alone would give one as large at most this often."""
GROUPS_TO_COMPARE = 3
"""Of each outcome."""
_MOST_FLIPPED = 200


class Performance(Struct, frozen=True, kw_only=True):
    bundle: str
    recall: float
    recall_interval: Interval | None
    false_alarms: float
    false_alarms_interval: Interval | None
    auroc: float | None

    @classmethod
    def of(cls, bundle: str, runs: Sequence[Judged]) -> "Performance":
        return cls(
            bundle=bundle,
            recall=metrics.recall(runs) or 0.0,
            recall_interval=metrics.interval(metrics.recall, runs),
            false_alarms=metrics.false_alarm_rate(runs) or 0.0,
            false_alarms_interval=metrics.interval(metrics.false_alarm_rate, runs),
            auroc=metrics.auroc(runs),
        )


class Contest(Struct, frozen=True, kw_only=True):
    won: bool
    why: str
    runs: int
    groups: int
    current: Performance
    candidate: Performance
    gain: float
    """In merit, over the current bundle held to the budget."""
    p_value: float


def contest(
    current: tuple[str, Sequence[Judged]], candidate: tuple[str, Sequence[Judged]], budget: Budget
) -> Contest:
    """Each bundle's id, and its audits."""
    old, new = Performance.of(*current), Performance.of(*candidate)
    runs, allowed = candidate[1], budget.far - budget.reserved
    alarms = _alarms(runs)
    lead = alarms - _held_to(current[1], allowed)
    gain, p_value = _merit(lead, runs)
    over_budget = (old.false_alarms_interval or (0, 1))[0] > budget.far
    caught = f"it catches {new.recall:.1%} of failed runs at {new.false_alarms:.1%} false alarms"
    against = (
        f"{caught}, where the current bundle catches {old.recall:.1%} at {old.false_alarms:.1%}"
    )

    won = False
    if old.bundle == new.bundle:
        why = "it is the current bundle, as nothing new was there to learn from"
    elif new.false_alarms > allowed:
        why = f"it is over the budget of {percent(round(allowed, 4))}: {against}"
    elif _merit(alarms - alarms.mean(), runs)[1] > LUCK:
        why = f"it is not shown to catch more failed runs than successful ones: {against}"
    elif p_value <= LUCK:
        won, why = True, f"it is better (p = {p_value:.2g}) and within budget: {against}"
    elif over_budget and _merit(-lead, runs)[1] > LUCK:
        won, why = True, f"it restores the budget, which the current bundle exceeds: {against}"
    else:
        why = f"it is not shown to be better than the current bundle (p = {p_value:.2g}): {against}"
    return Contest(
        won=won,
        why=why,
        runs=len(runs),
        groups=len({run.group for run in runs}),
        current=old,
        candidate=new,
        gain=gain,
        p_value=p_value,
    )


def _alarms(runs: Sequence[Judged]) -> Floats:
    return np.array([run.blamed_step is not None for run in runs], np.float64)


def _held_to(runs: Sequence[Judged], far: float) -> Floats:
    """Drops the weakest alarms until they fit the budget, since overspending buys recall."""
    alarms = _alarms(runs)
    if (metrics.false_alarm_rate(runs) or 0) <= far:
        return alarms
    levels = alarms * [run.score for run in runs]
    peaks = [Peak(r.group, level) for r, level in zip(runs, levels, strict=True) if not r.failed]
    return (levels > threshold(peaks, far)).astype(np.float64)


def _merit(alarms: Floats, runs: Sequence[Judged]) -> tuple[float, float]:
    """And how often luck gives as much: among runs or among groups, whichever is more often."""
    failed = np.array([run.failed for run in runs])
    weights = np.where(failed, 1 / failed.sum(), -1 / (~failed).sum())
    merit = round(float(np.sum(weights * alarms)), 12)
    # Signs are flipped at random, which among many runs is as good as a normal curve.
    shares = (weights * alarms)[alarms != 0]
    if merit <= 0 or len(shares) < 2:
        return merit, 1.0
    among_runs = norm.sf(merit / np.linalg.norm(shares))
    if len(shares) <= _MOST_FLIPPED:
        flips = {"permutation_type": "samples", "alternative": "greater", "rng": 0}
        among_runs = permutation_test((shares,), np.sum, **flips).pvalue

    groups = np.unique(np.array([run.group for run in runs], object), return_inverse=True)[1]
    usual = np.where(failed, alarms[failed].mean(), alarms[~failed].mean())
    count = min(len(np.unique(groups[failed])), len(np.unique(groups[~failed])))
    spread = np.linalg.norm(np.bincount(groups, weights * (alarms - usual)))
    error = max(float(spread) * (count / (count - 1)) ** 0.5, 1e-9)
    return merit, float(max(among_runs, student.sf(merit / error, count - 1)))
