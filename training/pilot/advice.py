"""What both kinds of pilot conclude."""

from collections.abc import Callable
from typing import Literal

Advice = Literal["intervene", "do-not-intervene", "undecided"]
Interval = tuple[float, float]

ALPHA = 0.05
"""The chance that an interval ever misses the truth, however often it is looked at."""

_LARGEST_PILOT = 10**9


def more_needed(count: int, decides_at: Callable[[int], bool]) -> int | None:
    """How many to add to `count` for a size that decides, or None if no size does."""
    low, high = count, 2 * count
    while not decides_at(high):
        if high > _LARGEST_PILOT:
            return None
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if decides_at(middle) else (middle, high)
    return high - count
