"""How a fleet fails."""

from typing import Literal

from msgspec import Struct

from forewarn.history.reports.failure_groups import failure_groups
from forewarn.training import drift
from forewarn.training.drift import Sums
from forewarn.training.reports.table import Report, Row, columns, each

Trend = Literal["rising", "falling", "unclear", "unknown"]


class FailureGroup(Struct):
    fleet: str
    source: str | None
    tool: str | None
    error: str | None
    runs: int
    known: int
    known_share: float
    intervened: int
    failed: int
    precision: float | None
    low: float | None
    high: float | None
    earlier: int
    later: int
    trend: Trend
    examples: list[str]


def _estimated(row: Row) -> Row:
    failures, dated = Sums(*row["failure_sums"]), Sums(*row["later_sums"])
    trend: Trend = "unknown"
    if dated.n and (even := row["later_share"]):
        later = drift.share(dated)
        trend = "rising" if later.low > even else "falling" if later.high < even else "unclear"
    return columns("precision", drift.share(failures) if failures.n else None) | {"trend": trend}


REPORT = Report(
    "Alarms and failures by source, tool and kind of error",
    failure_groups,
    FailureGroup,
    each(_estimated),
)
