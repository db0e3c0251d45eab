"""What each source of alarms caught, and at what price."""

from collections.abc import Iterator

from msgspec import Struct

from forewarn.history.reports.sources import sources
from forewarn.training import drift
from forewarn.training.drift import Sums
from forewarn.training.reports.table import Report, Row, columns


class Source(Struct):
    fleet: str
    source: str | None
    runs: int
    known: int
    known_share: float
    intervened: int
    failed: int
    alarmed: int
    caught: int
    caught_alone: int
    missed: int
    caught_rate: float | None
    caught_low: float | None
    caught_high: float | None
    false_alarms: int
    false_alarm_rate: float | None
    false_alarm_low: float | None
    false_alarm_high: float | None
    precision: float | None
    precision_low: float | None
    precision_high: float | None
    median_steps_left: float | None
    steps: int
    steps_saved: int
    tokens: int | None
    tokens_saved: int | None
    cost: float | None
    cost_saved: float | None


def _completed(rows: list[Row]) -> Iterator[Row]:
    wholes = {row["fleet"]: row for row in rows if row["source"] is None}
    for row in rows:
        counts = [row[name] for name in ("runs", "alarmed", "known", "known_alarmed")]
        for name in ("caught", "false_alarm"):
            own, whole = (Sums(*one[f"{name}_sums"]) for one in (row, wholes[row["fleet"]]))
            among = whole._replace(a=own.a, na=own.na, aa=own.aa)
            row |= columns(f"{name}_rate", drift.alarm_rate(among, *counts), f"{name}_")
        hits = Sums(*row["precision_sums"])
        yield row | {
            **columns("precision", drift.share(hits) if hits.n else None, "precision_"),
            "known_share": row["known"] / row["runs"],
            "missed": row["failed"] - row["caught"],
            "false_alarms": row["known_alarmed"] - row["caught"],
        }


REPORT = Report("What each rule, check and auditor caught", sources, Source, _completed)
