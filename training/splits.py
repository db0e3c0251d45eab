"""Splits by group, which depend on the seed and the groups' names and not on the runs' order."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forewarn.schemas.runs import Run
from forewarn.serving.manifest import Scope
from forewarn.training import calibration
from forewarn.training.calibration import Promise
from forewarn.training.labels import failed, scope_of

_USUAL_SHARE = 0.5
_LARGEST_SHARE = 0.6
"""Of a scope's successful groups, calibration takes up to the usual share, or what it needs."""


class Split(NamedTuple):
    """The groups that calibrate, and the promise that they allow. All other groups fit."""

    promise: Promise | None
    scopes: tuple[Scope, ...]
    held_out: set[str]


def shuffled(groups: Iterable[str], seed: int) -> list[str]:
    def place(group: str) -> bytes:
        return hashlib.sha256(f"{seed}/{group}".encode(errors="replace")).digest()

    return sorted(set(groups), key=place)


def folds(runs: Iterable[Run], count: int, seed: int) -> list[set[str]]:
    """The groups of each fold. With fewer groups than `count`, there are fewer folds."""
    groups = shuffled((run.group for run in runs), seed)
    return [set(groups[i::count]) for i in range(min(count, len(groups)))]


def successful_groups(runs: Iterable[Run]) -> dict[Scope, set[str]]:
    groups: dict[Scope, set[str]] = {}
    for run in runs:
        members = groups.setdefault(scope_of(run), set())
        if not failed(run):
            members.add(run.group)
    return dict(sorted(groups.items(), key=lambda pair: (pair[0].fleet, repr(pair[0]))))


def total_groups_needed(promise: Promise, far: float) -> int:
    """The successful groups that a scope needs, for fitting and calibration together."""
    needed = calibration.groups_needed(promise, far)
    return max(math.ceil(needed / _LARGEST_SHARE - 1e-9), needed + 2)


def split(runs: Sequence[Run], far: float, seed: int) -> Split:
    """Gives the strongest promise that any scope has the groups for, to all that have them."""
    # Fitting needs both outcomes, however rare one of them is.
    reserved = {
        shuffled((run.group for run in runs if run.steps and failed(run) == outcome), seed)[0]
        for outcome in (True, False)
    }
    by_scope = successful_groups(runs)
    for promise in calibration.PROMISES:
        needed = total_groups_needed(promise, far)
        scopes = tuple(scope for scope, groups in by_scope.items() if len(groups) >= needed)
        held_out: set[str] = set()
        for scope in scopes:
            size = _calibration_size(promise, far, len(by_scope[scope]))
            held_out.update(shuffled(by_scope[scope] - reserved, seed)[:size])
        if scopes:
            return Split(promise, scopes, held_out)
    return Split(None, (), set())


def all_held_out(runs: Sequence[Run], far: float) -> Split:
    """For an auditor that has nothing to fit."""
    by_scope = successful_groups(runs)
    for promise in calibration.PROMISES:
        needed = calibration.groups_needed(promise, far)
        if scopes := tuple(scope for scope, groups in by_scope.items() if len(groups) >= needed):
            return Split(promise, scopes, {run.group for run in runs})
    return Split(None, (), set())


def _calibration_size(promise: Promise, far: float, groups: int) -> int:
    """Takes no group from fitting unless that lets the calibration allow one more alarm."""
    size = max(calibration.groups_needed(promise, far), int(_USUAL_SHARE * groups))
    allowed = calibration.alarms_allowed(promise, far, size)
    while calibration.alarms_allowed(promise, far, size - 1) == allowed:
        size -= 1
    return size
