"""Sets the bars of a cascade's picking, so that it keeps a budget of calls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.cascade.picking import LEAST_CALLS, ROUND, Picking, Round
from forewarn.training.bootstrap import Floats
from forewarn.training.calibration.traces import Trace

_GROWTH = 2.0
"""Each further call in hand lets so many times as many scores pass."""
_STANDARD_ERRORS = 1.28
"""Of the share over groups, which stay between it and the budget: 90% on one side."""
_HALVINGS = 12


class Share(NamedTuple):
    mean: float
    bound: float


def check_calls(calls: float) -> None:
    if not LEAST_CALLS <= calls <= 1:
        hint = f": write {calls:g}% as {calls / 100:g}" if 100 * LEAST_CALLS <= calls <= 100 else ""
        raise ForewarnError(
            f"the share of calls must lie between {LEAST_CALLS:g} and 1, and is {calls:g}{hint}"
        )


def fit_picking(traces: Sequence[Trace], calls: float) -> Picking:
    """The lowest bars that keep the budget on these cheap scores, with the gate and without."""
    if calls == 1:
        return Picking(calls=calls, bars=())
    scores = np.sort([check.score for trace in traces for check in trace.checks if check.done])
    best, low, high = _ladder(scores, 0, calls), 0.0, 1.0
    for _ in range(_HALVINGS):
        picking = _ladder(scores, middle := (low + high) / 2, calls)
        if all(share(picking, traces, gated=gated).bound <= calls for gated in (False, True)):
            best, low = picking, middle
        else:
            high = middle
    return best


def share(picking: Picking, traces: Sequence[Trace], *, gated: bool) -> Share:
    """Of the checks, those that are picked."""
    groups: dict[str, list[int]] = {}
    for entry, checks, _ in traces:
        counts, tally = groups.setdefault(entry.group, [0, 0]), Round()
        for _, score, done in checks:
            if done or gated:
                picked = picking.picks(score, tally)
                counts[0] += picked
                counts[1] += 1
                tally = tally.after(picked) if done else tally
    picks, totals = np.array(list(groups.values()), float).T
    mean = float(picks.sum() / totals.sum())
    variance = ((picks - mean * totals) ** 2).sum() * len(groups) / max(1, len(groups) - 1)
    return Share(mean, mean + _STANDARD_ERRORS * float(np.sqrt(variance) / totals.sum()))


def _ladder(scores: Floats, first: float, calls: float) -> Picking:
    """`first` is the share of the sorted scores that pass the first bar."""
    bars: list[float] = []
    while len(bars) < calls * ROUND and (passing := first * _GROWTH ** len(bars)) < 1:
        bars.append(float(scores[len(scores) - 1 - int(passing * len(scores))]) if first else 1.0)
    return Picking(calls=calls, bars=tuple(bars))
