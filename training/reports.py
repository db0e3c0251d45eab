"""The named reports: history's counts, with intervals that respect groups.

docs/reference/reports.md describes each column.
"""

import itertools
import math
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from forewarn.history import reports
from forewarn.history.attempts import Period
from forewarn.history.results import Result
from forewarn.schemas.errors import ForewarnError
from forewarn.training import drift
from forewarn.training.drift import Estimate, Sums

_Row = dict[str, Any]


class Failures(Struct):
    fleet: str
    agent: str | None
    tool: str | None
    steps: int
    errors: int
    runs: int
    known: int
    known_share: float
    intervened: int
    failed: int
    failure_rate: float | None
    low: float | None
    high: float | None
    located: int
    decisive: int


class Earliness(Struct):
    fleet: str
    runs: int
    known: int
    known_share: float
    intervened: int
    failed: int
    caught: int
    caught_rate: float | None
    low: float | None
    high: float | None
    median_steps_left: float | None
    timed: int
    median_seconds_left: float | None
    located: int
    median_steps_late: float | None


class FalseAlarms(Struct):
    fleet: str
    agent_version: str | None
    bundle: str
    runs: int
    alarmed: int
    known: int
    known_alarmed: int
    known_share: float
    intervened: int
    by_feedback: int
    successful: int
    false_alarms: int
    false_alarm_rate: float | None
    low: float | None
    high: float | None


class Versions(Struct):
    fleet: str
    agent_version: str | None
    first_run: datetime
    runs: int
    alarmed: int
    known: int
    known_share: float
    intervened: int
    failed: int
    failure_rate: float | None
    low: float | None
    high: float | None
    against: str | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None


class Report(NamedTuple):
    summary: str
    sql: Callable[[str | None, Period], str]
    kind: type[Struct]
    estimated: Callable[[_Row], _Row]
    """The columns that a row of the query lacks."""

    def result(self, lines: bytes, against: str | None = None) -> Result:
        """Of the query's answer. `against` is the version that the others are compared with."""
        rows = [row | self.estimated(row) for row in msgspec.json.Decoder().decode_lines(lines)]
        if self.kind is Versions:
            _compare(rows, against)
        return Result.of(self.kind, (msgspec.convert(row, self.kind) for row in rows))


def _columns(rate: str, found: tuple[float | None, ...] | None) -> _Row:
    return dict(zip((rate, "low", "high"), found or (None, None, None), strict=True))


def _failure_rate(row: _Row) -> _Row:
    sums = Sums(*row["failure_sums"])
    return _columns("failure_rate", drift.share(sums) if sums.n else None)


def _caught_rate(row: _Row) -> _Row:
    counts = (row[name] for name in ("runs", "alarmed", "known", "known_alarmed"))
    return _columns("caught_rate", drift.alarm_rate(Sums(*row["caught_sums"]), *counts))


def _false_alarm_rate(row: _Row) -> _Row:
    found = drift.assess(msgspec.convert(row, drift.Counts), None)
    estimate = found.interval and (found.rate, *found.interval)
    return msgspec.structs.asdict(found) | _columns("false_alarm_rate", estimate)


def _compare(rows: list[_Row], against: str | None) -> None:
    """Each version with `against`, or else with the one that began before it."""
    named = [row for row in rows if row["agent_version"] is not None]
    if against is not None and against not in (seen := [row["agent_version"] for row in named]):
        listed = ", ".join(map(repr, list(dict.fromkeys(seen))[-20:])) or "none"
        raise ForewarnError(f"no such run has the version {against!r}. Their versions: {listed}")
    for _, of_fleet in itertools.groupby(named, lambda row: row["fleet"]):
        versions = list(of_fleet)
        pairs = list(itertools.pairwise(versions))
        if against is not None:
            base = [row for row in versions if row["agent_version"] == against]
            pairs = [(old, new) for old in base for new in versions if new is not old]
        for old, new in pairs:
            new["against"] = old["agent_version"]
            if old["known"] and new["known"]:
                rates = (Estimate(r["failure_rate"], r["low"], r["high"]) for r in (new, old))
                names = ("difference", "difference_low", "difference_high")
                new.update(zip(names, _difference(*rates), strict=True))


def _difference(new: Estimate, old: Estimate) -> Estimate:
    """Newcombe's interval, from those of the two rates."""
    change = new.rate - old.rate
    return Estimate(
        change,
        change - math.hypot(new.rate - new.low, old.high - old.rate),
        change + math.hypot(new.high - new.rate, old.rate - old.low),
    )


REPORTS = {
    "failures": Report("Failures by agent and tool", reports.failures, Failures, _failure_rate),
    "earliness": Report(
        "How many failures get an alarm, and how early", reports.earliness, Earliness, _caught_rate
    ),
    "false-alarms": Report(
        "The real false-alarm rate", reports.false_alarms, FalseAlarms, _false_alarm_rate
    ),
    "versions": Report(
        "One agent_version against another", reports.versions, Versions, _failure_rate
    ),
}
