"""What training tells its user, in plain sentences."""

from collections.abc import Callable, Mapping, Sequence

from forewarn.schemas.runs import Run
from forewarn.schemas.wording import counted
from forewarn.serving.fast.findings import DANGER, LEARNT_CEILING
from forewarn.training.calibration import CONFIDENCE, Promise
from forewarn.training.card import name_scopes, percent
from forewarn.training.splits import Split, successful_groups


def on_promise(
    runs: Sequence[Run], split: Split, far: float, groups_needed: Callable[[Promise, float], int]
) -> list[str]:
    by_scope = successful_groups(runs)
    most = max(map(len, by_scope.values()))
    have = counted(most, "successful group")
    if len(by_scope) > 1:
        have += " in the largest fleet and agent version"
    confident = groups_needed("confident", far)
    budget = f"at most {percent(far)} of successful runs get an alarm"
    where = name_scopes(split.scopes)
    if split.promise == "confident":
        notes = [
            f"The promise is confident: with {percent(CONFIDENCE)} confidence, {budget}, on "
            f"{where}. The runs have {have}, and it takes {confident}."
        ]
    elif split.promise == "on-average":
        notes = [
            f"The promise holds only on average: over many calibrations {budget}, on {where}, "
            "and this one may exceed that.",
            f"With {have}, the runs are too few for a confident promise, which needs "
            f"{confident - most:,} more.",
        ]
    else:
        average = groups_needed("on-average", far)
        notes = [
            f"The bundle is uncalibrated: with {have}, the runs are too few for any promise. "
            f"Its threshold is a guess at {percent(far)}, and its verdicts say calibrated: false.",
            f"The on-average promise needs {counted(average - most, 'more successful group')}, "
            f"and the confident one {confident - most:,} more.",
        ]
    if split.promise and (left := [scope for scope in by_scope if scope not in split.scopes]):
        needed = groups_needed(split.promise, far)
        notes.append(
            f"The promise does not cover {name_scopes(left)}: each needs {needed} successful "
            "groups of its own."
        )
    return notes


def on_unlabelled(count: int) -> list[str]:
    return [f"Left out {counted(count, 'run')} without outcome.success."] if count else []


def on_allowances(raised: Mapping[str, int]) -> list[str]:
    return [
        f"Successful runs have {kind}, so that alone raises no alarm."
        if kind.startswith(DANGER)
        else f'Successful runs reach a count of {times} for "{kind}", so it alarms only above that.'
        for kind, times in raised.items()
    ]


def on_threshold(threshold: float) -> list[str]:
    if threshold < LEARNT_CEILING:
        return []
    return [
        "Loops, repeated errors or dangerous commands in successful runs use up the budget, so "
        "only graver ones alarm and the learnt weights never do. Check those runs' outcomes, or "
        "train with a larger budget or more runs."
    ]
