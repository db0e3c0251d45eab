"""Which checks go to the costly auditor. It depends on the run's cheap scores and nothing else."""

import math
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from forewarn.schemas.fields import Score

VERSION = 2
"""Stored bars mean nothing under another round or advance. In 1, an unpicked step scores 0."""
ROUND = 40
"""Each round of so many steps has its own calls, so a rebuild scores no earlier step again."""
LEAST_CALLS = 1 / ROUND

_ADVANCE = 0.3
"""The share of its calls that a round starts with. It earns the rest evenly."""
_ROUNDING = 1e-9


class Round(NamedTuple):
    """The finished steps of the present round, and how many of them were picked."""

    steps: int = 0
    picked: int = 0

    def after(self, picked: bool) -> "Round":
        return Round(self.steps + 1, self.picked + picked) if self.steps + 1 < ROUND else Round()


class Picking(Struct, frozen=True, kw_only=True):
    """The more calls a run has in hand, the lower the bar that its cheap score must pass."""

    version: int = VERSION
    calls: Annotated[float, Meta(ge=LEAST_CALLS, le=1)]
    """The share of a whole round's steps that may be picked."""
    bars: tuple[Score, ...]
    """With one call in hand, with two, and so on. With more, any step is picked."""

    def picks(self, score: float, tally: Round) -> bool:
        in_hand = self.allowed(tally.steps + 1) - tally.picked
        return in_hand > len(self.bars) or (in_hand > 0 and score > self.bars[in_hand - 1])

    def allowed(self, steps: int) -> int:
        """How many of a round's first steps may be picked."""
        whole = int(self.calls * ROUND + _ROUNDING)
        advance = math.ceil(_ADVANCE * whole - _ROUNDING)
        return advance + (whole - advance) * steps // ROUND
