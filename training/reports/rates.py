"""Failures by tool, how early alarms come, and false alarms."""

import msgspec
from msgspec import Struct

from forewarn.history.reports import rates
from forewarn.training import drift
from forewarn.training.drift import Estimate, Sums
from forewarn.training.reports.table import Report, Row, columns, each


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


def _failure_rate(row: Row) -> Row:
    sums = Sums(*row["failure_sums"])
    return columns("failure_rate", drift.share(sums) if sums.n else None)


def _caught_rate(row: Row) -> Row:
    counts = (row[name] for name in ("runs", "alarmed", "known", "known_alarmed"))
    return columns("caught_rate", drift.alarm_rate(Sums(*row["caught_sums"]), *counts))


def _false_alarm_rate(row: Row) -> Row:
    found = drift.assess(msgspec.convert(row, drift.Counts), None)
    estimate = Estimate(found.rate or 0, *found.interval) if found.interval else None
    return msgspec.structs.asdict(found) | columns("false_alarm_rate", estimate)


FAILURES = Report("Failures by agent and tool", rates.failures, Failures, each(_failure_rate))
EARLINESS = Report(
    "How many failures get an alarm, and how early", rates.earliness, Earliness, each(_caught_rate)
)
FALSE_ALARMS = Report(
    "The real false-alarm rate", rates.false_alarms, FalseAlarms, each(_false_alarm_rate)
)
