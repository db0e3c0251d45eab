"""How well an auditor did. A run is judged by its highest score and its first alarm.

Each metric is a function of runs, and None where they do not define it. Inside, it is a statistic
of the runs' weights, so that a bootstrap reads the runs once.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from forewarn.schemas.records import Verdict
from forewarn.serving.audit import RunAudit
from forewarn.training import bootstrap
from forewarn.training.bootstrap import RESAMPLES, Floats, Interval, Statistic
from forewarn.training.labels import decisive_agent, failed, same_agent


class Judged(NamedTuple):
    """One run's audit beside its label."""

    group: str
    failed: bool
    score: float
    length: int
    decisive_step: int | None
    blamed_step: int | None
    """None without an alarm."""
    steps_seen: int | None = None
    """When the alarm was raised, its own step included."""
    decisive_agent: str | None = None
    blamed_agent: str | None = None
    earlier_score: float | None = None
    """The highest score before the last check."""
    alarm_at_end: bool = False
    """The last check raised the alarm."""
    unaudited: int = 0
    scored: bool = True
    """False when no check gave a score. AUROC and FPR95 then leave the run out."""
    decisive_rank: tuple[int, int] | None = None
    """The first and last place of the decisive step's score among the steps', counting from 1."""


Metric = Callable[[Sequence[Judged]], float | None]
"""None where the runs do not define it."""


def judge(audit: RunAudit) -> Judged:
    run, verdicts, alarm = audit.run, audit.verdicts, audit.alarm
    scores = [v.score for v in verdicts if v.score is not None]
    first = next((v for v in verdicts if v.status == "alarm"), None)
    decisive = run.outcome.step if run.outcome and failed(run) else None
    return Judged(
        group=run.group,
        failed=failed(run),
        score=max(scores, default=0.0),
        length=len(run.steps),
        decisive_step=decisive,
        blamed_step=alarm.blamed_step if alarm else None,
        steps_seen=sum(step.step <= alarm.step for step in run.steps) if alarm else None,
        decisive_agent=decisive_agent(run),
        blamed_agent=alarm.agent if alarm else None,
        earlier_score=max((v.score for v in verdicts[:-1] if v.score is not None), default=None),
        alarm_at_end=first is not None and first is verdicts[-1],
        unaudited=len(verdicts) - len(scores),
        scored=bool(scores),
        decisive_rank=_rank(verdicts, decisive),
    )


def _rank(verdicts: Sequence[Verdict], step: int | None) -> tuple[int, int] | None:
    scores: dict[int, float] = {}
    for verdict in verdicts:
        if verdict.score is not None:
            scores[verdict.step] = max(verdict.score, scores.get(verdict.step, 0))
    if step is None or (own := scores.get(step)) is None:
        return None
    return 1 + sum(s > own for s in scores.values()), sum(s >= own for s in scores.values())


def without_last_prefix(runs: Sequence[Judged]) -> list[Judged]:
    """Dream2Discern's convention, as an alarm at the end prevents nothing."""
    return [
        run._replace(
            score=run.earlier_score or 0.0,
            scored=run.earlier_score is not None,
            blamed_step=None if run.alarm_at_end else run.blamed_step,
            steps_seen=None if run.alarm_at_end else run.steps_seen,
        )
        for run in runs
    ]


class Columns(NamedTuple):
    """Runs as arrays. A truth is 0 or 1, or its chance for a baseline that acts at random."""

    failed: Floats
    scored: Floats
    score: Floats
    length: Floats
    alarm: Floats
    steps_left: Floats
    """After the alarm, and 0 without one."""
    step_known: Floats
    step_right: Floats
    step_shift: Floats
    agent_known: Floats
    agent_right: Floats
    top_1: Floats
    top_3: Floats

    @classmethod
    def of(cls, runs: Iterable[Judged]) -> "Columns":
        table = np.array([_cells(run) for run in runs], np.float64).reshape(-1, len(cls._fields))
        return cls(*np.ascontiguousarray(table.T))


def _cells(run: Judged) -> tuple[float, ...]:
    alarm, shift, left = run.blamed_step is not None, None, 0
    if run.blamed_step is not None:
        left = run.length - (run.blamed_step + 1 if run.steps_seen is None else run.steps_seen)
        if run.failed and run.decisive_step is not None:
            shift = abs(run.blamed_step - run.decisive_step)
    return (
        run.failed,
        run.scored,
        run.score,
        run.length,
        alarm,
        left,
        run.failed and run.decisive_step is not None,
        shift == 0,
        shift or 0,
        run.failed and run.decisive_agent is not None,
        run.failed and alarm and same_agent(run.blamed_agent, run.decisive_agent),
        _among_top(run.decisive_rank, 1),
        _among_top(run.decisive_rank, 3),
    )


def _among_top(rank: tuple[int, int] | None, count: int) -> float:
    """The chance of it, when ties are broken at random."""
    if rank is None:
        return 0
    first, last = rank
    return max(0, min(last, count) - first + 1) / (last - first + 1)


class Measure:
    """Makes a Metric of a statistic over columns."""

    def __init__(self, over: Callable[[Columns], Statistic]) -> None:
        self.over = over
        self.__doc__ = over.__doc__

    def __call__(self, runs: Sequence[Judged]) -> float | None:
        return self.over(Columns.of(runs))(np.ones(len(runs)))


@Measure
def false_alarm_rate(runs: Columns) -> Statistic:
    return _mean(runs.alarm, among=1 - runs.failed)


@Measure
def recall(runs: Columns) -> Statistic:
    return _mean(runs.alarm, among=runs.failed)


@Measure
def step_accuracy(runs: Columns) -> Statistic:
    """Among failed runs with a known decisive step."""
    return _mean(runs.step_right, among=runs.step_known)


@Measure
def agent_accuracy(runs: Columns) -> Statistic:
    """Among failed runs with a known agent at fault."""
    return _mean(runs.agent_right, among=runs.agent_known)


@Measure
def top_1(runs: Columns) -> Statistic:
    """Failed runs whose decisive step has their highest score, with an alarm or without."""
    return _mean(runs.top_1, among=runs.step_known)


@Measure
def top_3(runs: Columns) -> Statistic:
    """OAT's hit rate: the decisive step has one of the three highest scores."""
    return _mean(runs.top_3, among=runs.step_known)


@Measure
def exact_f1(runs: Columns) -> Statistic:
    """A wrong step is both a false positive and a false negative.

    Failed runs with no known decisive step are left out.
    """
    alarms = runs.alarm * (runs.step_known + 1 - runs.failed)
    f1 = _ratio(2 * runs.step_right, alarms + runs.step_known)
    return lambda weights: f1(weights) if _total(weights, runs.step_known) else None


@Measure
def step_shift(runs: Columns) -> Statistic:
    """ASS: how far the blamed step is from the decisive one, among failed runs with an alarm."""
    return _mean(runs.step_shift, among=runs.alarm * runs.step_known)


@Measure
def weighted_accuracy(runs: Columns) -> Statistic:
    """wACC: the share of runs with an alarm if they failed, and none if they did not."""
    return _mean(1 - np.abs(runs.failed - runs.alarm), among=np.ones_like(runs.failed))


@Measure
def time_weighted_accuracy(runs: Columns) -> Statistic:
    """TWA: half for leaving successful runs alone, half for how early failed ones alarm."""
    false_alarms = false_alarm_rate.over(runs)
    earliness = _mean(runs.steps_left / np.maximum(runs.length, 1), among=runs.failed)
    margin = bootstrap.difference(earliness, false_alarms)
    return lambda weights: None if (value := margin(weights)) is None else (1 + value) / 2


@Measure
def steps_saved(runs: Columns) -> Statistic:
    return _mean(runs.steps_left, among=runs.alarm * runs.failed)


@Measure
def auroc(runs: Columns) -> Statistic:
    def area(caught: Floats, false: Floats) -> float:
        twice = _total(np.diff(false), caught[1:] + caught[:-1])
        return twice / float(2 * caught[-1] * false[-1])

    return _on_curve(runs, area)


@Measure
def length_auroc(runs: Columns) -> Statistic:
    """The AUROC of a run's length alone."""
    return auroc.over(runs._replace(score=runs.length))


@Measure
def fpr95(runs: Columns) -> Statistic:
    """The false-alarm rate of the highest threshold that catches 95% of failed runs."""

    def rate(caught: Floats, false: Floats) -> float:
        return float(false[np.searchsorted(100 * caught, 95 * caught[-1])] / false[-1])

    return _on_curve(runs, rate)


def curve(runs: Columns) -> Callable[[Floats], tuple[Floats, Floats]]:
    """The weight of failed and of successful runs above a threshold, as that falls."""
    levels, level = np.unique(-runs.score, return_inverse=True)
    size = len(levels) + 1
    bins = level + 1 + size * (runs.failed == 0)

    def above(weights: Floats) -> tuple[Floats, Floats]:
        counts = np.bincount(bins, weights * runs.scored, 2 * size).reshape(2, size)
        caught, false = np.cumsum(counts, axis=1, dtype=np.float64)
        return caught, false

    return above


def interval(
    metric: Metric, runs: Sequence[Judged], *, resamples: int = RESAMPLES, seed: int = 0
) -> Interval | None:
    """A 95% bootstrap interval, resampling whole groups."""
    return _interval(_statistic(metric, runs), runs, resamples, seed)


def unanimous_interval(share: float, groups: int) -> Interval:
    """The exact binomial one, for a share of 0 or 1, on which all resamples would agree."""
    reach = 0.025 ** (1 / groups)
    return (reach, 1.0) if share else (0.0, 1 - reach)


def difference_interval(
    metric: Metric,
    first: Sequence[Judged],
    second: Sequence[Judged],
    *,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Interval | None:
    """The same for metric(first) - metric(second), two audits of the same runs in one order."""
    if [run.group for run in first] != [run.group for run in second]:
        raise ValueError("a paired interval needs the same runs in the same order")
    statistic = bootstrap.difference(_statistic(metric, first), _statistic(metric, second))
    return _interval(statistic, first, resamples, seed)


def _interval(
    statistic: Statistic, runs: Sequence[Judged], resamples: int, seed: int
) -> Interval | None:
    if statistic(np.ones(len(runs))) is None:
        return None
    groups = [run.group for run in runs]
    return bootstrap.intervals([statistic], groups, resamples=resamples, seed=seed)[0]


def _statistic(metric: Metric, runs: Sequence[Judged]) -> Statistic:
    if isinstance(metric, Measure):
        return metric.over(Columns.of(runs))
    places = np.arange(len(runs))
    return lambda weights: metric([runs[at] for at in places.repeat(weights.astype(int)).tolist()])


def _on_curve(runs: Columns, read: Callable[[Floats, Floats], float]) -> Statistic:
    above = curve(runs)

    def statistic(weights: Floats) -> float | None:
        caught, false = above(weights)
        return read(caught, false) if caught[-1] and false[-1] else None

    return statistic


def _mean(values: Floats, among: Floats) -> Statistic:
    return _ratio(values * among, among)


def _ratio(above: Floats, below: Floats) -> Statistic:
    return lambda weights: (
        _total(weights, above) / total if (total := _total(weights, below)) else None
    )


def _total(weights: Floats, values: Floats) -> float:
    """Not `@`: BLAS starts threads for this, which is slow wherever the cores are busy."""
    return float(np.einsum("i,i", weights, values))
