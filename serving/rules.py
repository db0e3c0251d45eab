"""Alarm rules, which turn scores into verdicts."""

from msgspec import Struct

from forewarn.schemas.fields import Score


class Threshold(Struct, frozen=True, tag="threshold", tag_field="kind"):
    """Alarms on any score above `value`. With 1 it never does."""

    value: Score

    def alarms(self, score: float) -> bool:
        return score > self.value
