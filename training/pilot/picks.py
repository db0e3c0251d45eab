"""Whether selecting helps: the success of the picks, beside that of picking blindly."""

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import fmean

from msgspec import Struct

from forewarn.schemas.ids import RunKey
from forewarn.schemas.runs import Run
from forewarn.serving.selection import Choice
from forewarn.training.pilot import betting
from forewarn.training.pilot.advice import Interval


class PickReport(Struct, frozen=True, kw_only=True):
    """Rates of success. `interval` is that of `picked` less `random`."""

    tasks: int
    picked: float
    random: float
    best: float
    interval: Interval


def report(choices: Iterable[Choice], runs: Mapping[RunKey, Run]) -> PickReport | None:
    """Over the tasks with two or more attempts to pick from, all of which have an outcome."""
    tasks: list[list[bool]] = []
    for choice in choices:
        labels = [runs[choice.key(a)].outcome for a in choice.attempts if not a.left_out]
        known = [label.success for label in labels if label and label.success is not None]
        if len(known) == len(labels) > 1:
            tasks.append(known)
    if not tasks:
        return None
    return PickReport(
        tasks=len(tasks),
        picked=fmean(task[0] for task in tasks),
        random=fmean(map(fmean, tasks)),
        best=fmean(map(any, tasks)),
        interval=betting.interval(Counter(task[0] - fmean(task) for task in tasks)),
    )
