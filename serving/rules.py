"""Alarm rules, which turn scores into verdicts, and the scaling that comes before them.

Each rule gives a check a level, and alarms when that exceeds its `value`. So one number
calibrates any of them: a run alarms exactly when its highest level does.
"""

import math
from bisect import bisect_left
from operator import mul
from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta, Struct

from forewarn.schemas.fields import Score, StepNumber

SCORE_DIGITS = 6
_EDGE = 0.5 * 10**-SCORE_DIGITS


def log_odds(score: float) -> float:
    return math.log((score + _EDGE) / (1 - score + _EDGE))


def probability(odds: float) -> float:
    """Of log-odds, with a score's digits."""
    return round(1 / (1 + math.exp(min(-odds, 50))), SCORE_DIGITS)


class Scaling(Struct, frozen=True):
    """Platt's scaling: of the runs whose highest score is p, about the share p fail."""

    slope: Annotated[float, Meta(gt=0)]
    bias: float

    def apply(self, score: float) -> float:
        return probability(self.slope * log_odds(score) + self.bias)

    def undo(self, scaled: float) -> float:
        return probability((log_odds(scaled) - self.bias) / self.slope)


class Trail(NamedTuple):
    """A run's scores so far, in a size that does not grow with the run."""

    steps: int = 0
    last: float = 0
    highest: float = 0
    total: float = 0
    total_odds: float = 0

    def after(self, score: float) -> "Trail":
        totals = self.total + score, self.total_odds + _mild_odds(score)
        return Trail(self.steps + 1, score, max(self.highest, score), *totals)


FRESH = Trail()


def history_features(score: float, step: int, trail: Trail) -> list[float]:
    """Stored weights mean nothing under other features."""
    now, time = trail.after(score), math.log1p(step)
    scores = score, trail.last if trail.steps else score, now.highest
    means = now.total / now.steps, now.total_odds / now.steps
    plain = [1, *scores, *map(_mild_odds, scores), *means]
    return [*plain, *(value * time for value in plain), step == 0, time * time]


def _mild_odds(score: float) -> float:
    """Log-odds of about a score's size."""
    return math.log((score + 0.001) / (1.001 - score)) / 4


_FEATURES = len(history_features(0, 0, FRESH))


class _Rule(Struct, frozen=True, tag_field="kind"):
    value: Score
    """With 1 it never alarms."""

    remembers: ClassVar[bool] = False

    def level(self, score: float, step: int, trail: Trail) -> float:
        raise NotImplementedError

    def alarms(self, score: float, step: int = 0, trail: Trail = FRESH) -> bool:
        return self.level(score, step, trail) > self.value


class Threshold(_Rule, frozen=True, tag="threshold"):
    """Alarms on any score above `value`."""

    def level(self, score: float, step: int, trail: Trail) -> float:
        return score

    def alarms(self, score: float, step: int = 0, trail: Trail = FRESH) -> bool:
        return score > self.value


class StepThresholds(_Rule, frozen=True, tag="steps"):
    """The level is the score's rank among those of successful runs at the same step."""

    tables: Annotated[tuple[tuple[Score, ...], ...], Meta(min_length=1)]
    """Each step's scores in rising order. Later steps borrow the last table."""

    def __post_init__(self) -> None:
        if any(list(table) != sorted(table) for table in self.tables):
            raise ValueError("each of `tables` must be in rising order")

    def level(self, score: float, step: int, trail: Trail) -> float:
        table = self.tables[min(step, len(self.tables) - 1)]
        # The score itself breaks ties, also among those above a whole table.
        return (bisect_left(table, score) + score) / (len(table) + 1)


class ScoreHistory(_Rule, frozen=True, tag="history"):
    """The level is a logistic model of the scores so far."""

    weights: Annotated[tuple[float, ...], Meta(min_length=_FEATURES, max_length=_FEATURES)]
    horizon: StepNumber
    """Later steps count as this one."""

    remembers: ClassVar[bool] = True

    def level(self, score: float, step: int, trail: Trail) -> float:
        features = history_features(score, min(step, self.horizon), trail)
        return probability(math.fsum(map(mul, self.weights, features)))


Rule = Threshold | StepThresholds | ScoreHistory
