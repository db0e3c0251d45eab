"""How well an auditor did. A run is judged by its highest score and its first alarm."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from forewarn.serving.audit import RunAudit
from forewarn.training.labels import failed


class Judged(NamedTuple):
    """One run's audit beside its label."""

    group: str
    failed: bool
    score: float
    length: int
    decisive_step: int | None
    blamed_step: int | None
    """None without an alarm."""


Metric = Callable[[Sequence[Judged]], float | None]
"""None where the runs do not define it."""


def judge(audit: RunAudit) -> Judged:
    run, verdicts, alarm = audit
    return Judged(
        group=run.group,
        failed=failed(run),
        score=max((v.score for v in verdicts if v.score is not None), default=0.0),
        length=len(run.steps),
        decisive_step=run.outcome.step if run.outcome and failed(run) else None,
        blamed_step=alarm.blamed_step if alarm else None,
    )


def auroc(runs: Sequence[Judged]) -> float | None:
    positive = np.array([run.failed for run in runs], np.bool_)
    count = int(positive.sum())
    if count in (0, len(runs)):
        return None
    ranks = rankdata([run.score for run in runs])
    return float(ranks[positive].sum() - count * (count + 1) / 2) / (count * (len(runs) - count))


def length_auroc(runs: Sequence[Judged]) -> float | None:
    """The AUROC of a run's length alone."""
    return auroc([run._replace(score=run.length) for run in runs])


def false_alarm_rate(runs: Sequence[Judged]) -> float | None:
    return _alarmed([run for run in runs if not run.failed])


def recall(runs: Sequence[Judged]) -> float | None:
    return _alarmed([run for run in runs if run.failed])


def exact_f1(runs: Sequence[Judged]) -> float | None:
    """A wrong step is both a false positive and a false negative.

    Failed runs with no known decisive step are left out.
    """
    located = [run for run in runs if run.decisive_step is not None]
    if not located:
        return None
    hits = sum(run.blamed_step == run.decisive_step for run in located)
    judged = located + [run for run in runs if not run.failed]
    alarms = sum(run.blamed_step is not None for run in judged)
    return 2 * hits / (alarms + len(located))


def interval(
    metric: Metric, runs: Sequence[Judged], *, resamples: int = 1_000, seed: int = 0
) -> tuple[float, float] | None:
    """A 95% bootstrap interval, resampling whole groups."""
    by_group: dict[str, list[Judged]] = {}
    for run in runs:
        by_group.setdefault(run.group, []).append(run)
    groups = [by_group[name] for name in sorted(by_group)]
    if metric(runs) is None:
        return None
    random = np.random.default_rng(seed)
    values = []
    for _ in range(resamples):
        drawn = random.integers(len(groups), size=len(groups)).tolist()
        if (value := metric([run for i in drawn for run in groups[i]])) is not None:
            values.append(value)
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)


def _alarmed(runs: Sequence[Judged]) -> float | None:
    return sum(run.blamed_step is not None for run in runs) / len(runs) if runs else None
