"""The settings of a fit. docs/figures.md says how they were chosen."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forewarn.training.corpus import Entry
from forewarn.training.fast.examples import Family


class Recipe(NamedTuple):
    freedom: Mapping[Family, float]
    run_loss: float
    """The weight of the loss on whole runs, against that on steps."""
    false_alarm: float
    """What a high score costs in a successful run, against a low one in a failed run."""
    every_step: bool = False
    """Each sound step weighs as a whole run, and not as a share of one."""
    rare_groups: float = 0
    """A feature that so many groups have gets half of its freedom."""
    contrast: float = 0
    """The share of the words' freedom that goes to each by its contrast, and not evenly."""
    carry: float = 0
    iterations: int = 60


def _freedom(*values: float) -> dict[Family, float]:
    return dict(zip(Family, values, strict=True))


FROM_OUTCOMES = Recipe(_freedom(0.7, 0.15, 0, 0.3, 0.12, 0.05), 2, 1, rare_groups=3)
SHARP_FAULTS = Recipe(_freedom(0.5, 0.5, 0.5, 0.7, 0.1, 0.05), 0.5, 4, every_step=True)
SPREAD_FAULTS = Recipe(
    _freedom(0.5, 0.5, 0.5, 0.5, 0.1, 0.05), 0.5, 4, every_step=True, contrast=0.5, carry=0.5
)
ACROSS_FLEETS = Recipe(_freedom(0, 0, 0, 0, 0.1, 0), 2, 1, rare_groups=3)


def recipes_for(entries: Sequence[Entry]) -> list[Recipe]:
    """Those to try. Words can be trusted far more where the labels say which step had them.

    A fault that shows over several steps, as a cover-up does, needs `carry`. A sharp one does not.
    """
    located = [entry.decisive is not None for entry in entries if entry.failed]
    if 2 * sum(located) < len(located):
        return [FROM_OUTCOMES]
    return [SHARP_FAULTS, SPREAD_FAULTS]
