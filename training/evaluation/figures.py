"""The table: each metric for each bundle and baseline, with intervals over groups."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from forewarn.training import bootstrap, metrics
from forewarn.training.bootstrap import Floats, Interval, Statistic
from forewarn.training.evaluation.baselines import Baselines, Contender
from forewarn.training.metrics import Columns, Measure
from forewarn.training.progress import Progress

WITH_LAST = "With the last prefix, as AgentForesight counts"
WITHOUT_LAST = "Without the last prefix, as Dream2Discern counts"

_BOTH = "failed and successful runs"
_STEPS = "decisive steps"
_SHARE, _AREA, _COUNT = ".1%", ".3f", ".2f"


class Definition(NamedTuple):
    title: str
    measure: Measure
    style: str
    needs: str
    meaning: str
    among: Callable[[Columns], Floats] | None = None
    """For a share of runs, those that it is a share of."""
    convention: str = WITH_LAST


DEFINITIONS = {
    "far": Definition(
        "False-alarm rate",
        metrics.false_alarm_rate,
        _SHARE,
        "successful runs",
        "Successful runs with an alarm. Lower is better",
        lambda runs: 1 - runs.failed,
    ),
    "recall": Definition(
        "Recall",
        metrics.recall,
        _SHARE,
        "failed runs",
        "Failed runs with an alarm",
        lambda runs: runs.failed,
    ),
    "step_accuracy": Definition(
        "Step accuracy",
        metrics.step_accuracy,
        _SHARE,
        _STEPS,
        "Failed runs whose alarm blames the decisive step",
        lambda runs: runs.step_known,
    ),
    "agent_accuracy": Definition(
        "Agent accuracy",
        metrics.agent_accuracy,
        _SHARE,
        "agents at fault",
        "Failed runs whose alarm names the right agent",
        lambda runs: runs.agent_known,
    ),
    "exact_f1": Definition(
        "Exact-F1",
        metrics.exact_f1,
        _AREA,
        _STEPS,
        "A wrong step is both a false positive and a false negative",
    ),
    "ass": Definition(
        "ASS",
        metrics.step_shift,
        _COUNT,
        "an alarm and a decisive step",
        "Steps between the blamed and the decisive one. Lower is better; read it with recall",
    ),
    "steps_saved": Definition(
        "Steps saved",
        metrics.steps_saved,
        _COUNT,
        "an alarm in a failed run",
        "Steps that a failed run still took after its alarm",
    ),
    "top_1": Definition(
        "Top step is right",
        metrics.top_1,
        _SHARE,
        _STEPS,
        "Failed runs whose decisive step scores highest, alarm or not",
        lambda runs: runs.step_known,
    ),
    "top_3": Definition(
        "Top-3 hit rate",
        metrics.top_3,
        _SHARE,
        _STEPS,
        "The same for the three highest",
        lambda runs: runs.step_known,
    ),
    "auroc": Definition("AUROC", metrics.auroc, _AREA, _BOTH, "Of a run's highest score"),
    "fpr95": Definition(
        "FPR95", metrics.fpr95, _SHARE, _BOTH, "False alarms at 95% recall. Lower is better"
    ),
    "wacc": Definition(
        "wACC",
        metrics.weighted_accuracy,
        _SHARE,
        "runs",
        "Runs that are classed correctly",
        lambda runs: np.ones_like(runs.failed),
    ),
    "twa": Definition(
        "TWA",
        metrics.time_weighted_accuracy,
        _SHARE,
        _BOTH,
        "Half for quiet successful runs, half for early alarms in failed ones",
    ),
}
DEFINITIONS |= {
    f"{name}_without_last": DEFINITIONS[name]._replace(convention=WITHOUT_LAST)
    for name in ("auroc", "fpr95", "wacc", "twa")
}


class Estimate(Struct):
    value: float | None
    """None where the runs do not define it."""
    interval: Interval | None = None


class Figure(Struct, kw_only=True):
    bundles: list[Estimate]
    difference: Estimate | None
    """The first bundle's value minus the second's."""
    never_alarm: Estimate
    random_step: Estimate
    length_alone: Estimate


def figures(
    bundles: Sequence[Contender],
    baselines: Baselines,
    groups: Sequence[str],
    resamples: int,
    progress: Progress,
) -> dict[str, Figure]:
    everyone = np.ones(len(groups))
    resampled: list[tuple[Estimate, Statistic]] = []

    def estimate(statistic: Statistic, *, resample: bool = True) -> Estimate:
        found = Estimate(statistic(everyone))
        if resample and found.value is not None:
            resampled.append((found, statistic))
        return found

    table = {}
    for name, definition in DEFINITIONS.items():
        own = [_statistic(definition, bundle) for bundle in bundles]
        table[name] = Figure(
            bundles=[estimate(statistic) for statistic in own],
            difference=estimate(bootstrap.difference(*own)) if len(own) == 2 else None,
            never_alarm=estimate(_statistic(definition, baselines.never), resample=False),
            random_step=estimate(_statistic(definition, baselines.random), resample=False),
            length_alone=estimate(_statistic(definition, baselines.length)),
        )
    statistics = [statistic for _, statistic in resampled]
    bounds = bootstrap.intervals(statistics, groups, resamples=resamples, progress=progress)
    for (found, _), interval in zip(resampled, bounds, strict=True):
        found.interval = interval
    for name, figure in table.items():
        among = DEFINITIONS[name].among
        count = len(set(compress(groups, among(bundles[0].with_last)))) if among else 0
        for found in (*figure.bundles, figure.length_alone):
            _doubt(found, count)
    return table


def _statistic(definition: Definition, contender: Contender) -> Statistic:
    with_last = definition.convention == WITH_LAST
    return definition.measure.over(contender.with_last if with_last else contender.without_last)


def _doubt(found: Estimate, groups: int) -> None:
    """That all resamples agree, as they do on no alarms, is no certainty.

    A share of 0 or 1 among `groups` gets the exact binomial bound, and anything else no interval.
    """
    if found.interval and groups and found.value in (0, 1):
        found.interval = metrics.unanimous_interval(found.value, groups)
    elif found.interval and found.interval[0] == found.interval[1]:
        found.interval = None
