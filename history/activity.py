"""What each fleet did, period by period."""

from datetime import datetime

from msgspec import Struct

from forewarn.history.paging import among, literal, of_fleet, select
from forewarn.history.store import History

FLEETS = 1_000

_SQL = """
SELECT fleet, intDiv(toUnixTimestamp64Second(began) - {since}, {seconds}) AS slot,
    if(grouping(slot) = 1, -1, slot) AS period, count() AS runs,
    sum(length(a.steps)) AS steps,
    sum(least(length(a.steps), length(judged) - length(missed))) AS audited,
    quantileTDigest(0.95)(
        if(first_verdict < first_step, 0, dateDiff('microsecond', first_step, first_verdict))
    ) / 1e6 AS lag,
    sum(raised) AS alarms, countIf(raised > 0) AS alarmed
FROM private_attempts AS a FINAL
LEFT JOIN (
    SELECT fleet, run_id, attempt, uniqExact(id) AS raised FROM private_alarms_by_run
    WHERE {fleets} AND source != 'unaudited' GROUP BY fleet, run_id, attempt
) AS counted USING (fleet, run_id, attempt)
WHERE {fleets} AND slot BETWEEN 0 AND {last} AND began >= {start}
GROUP BY GROUPING SETS ((fleet, slot), (fleet))
"""


class FleetSeen(Struct):
    """`bundle` audited the latest run that was audited, and is empty if none was."""

    fleet: str
    first: datetime
    last: datetime
    bundle: str


class Activity(Struct, kw_only=True):
    """Of the attempts that began in a period, whenever they were audited. -1 is all periods.

    `lag` is the 95th percentile of the seconds from an attempt's first step to its first verdict.
    """

    fleet: str = ""
    period: int = -1
    runs: int = 0
    steps: int = 0
    audited: int = 0
    lag: float | None = None
    alarms: int = 0
    alarmed: int = 0

    @property
    def coverage(self) -> float | None:
        return self.audited / self.steps if self.steps else None


def fleets_seen(history: History) -> list[FleetSeen]:
    """Those that were active last come first."""
    return select(
        history,
        FleetSeen,
        "SELECT fleet, min(began) AS first, max(began) AS last,"
        " ifNull(argMaxIf(audited_by, first_verdict, audited_by != ''), '') AS bundle"
        " FROM private_attempts GROUP BY fleet HAVING last IS NOT NULL"
        f" ORDER BY last DESC, fleet LIMIT {FLEETS}",
    )


def latest_fleet(history: History) -> str | None:
    sql = "SELECT fleet FROM private_attempts WHERE began IS NOT NULL ORDER BY began DESC LIMIT 1"
    return next((row["fleet"] for row in select(history, dict[str, str], sql)), None)


def has_runs(history: History, fleet: str | None = None) -> bool:
    sql = f"SELECT attempt FROM private_attempts WHERE {of_fleet(fleet)} LIMIT 1"
    return bool(select(history, dict, sql))


def activity(
    history: History, fleets: list[str], start: datetime, seconds: int, periods: int
) -> list[Activity]:
    """In `periods` of so many `seconds`, the first of which begins at `start`."""
    sql = _SQL.format(
        fleets=among("fleet", ((fleet,) for fleet in fleets)),
        start=literal(start),
        since=round(start.timestamp()),
        seconds=seconds,
        last=periods - 1,
    )
    return select(history, Activity, sql)


def piloted_fleets(history: History, most: int) -> list[str]:
    """Those whose pilot had an alarm last come first."""
    rows = select(
        history,
        dict[str, str],
        "SELECT fleet FROM private_interventions WHERE mode = 'pilot'"
        f" GROUP BY fleet ORDER BY max(time) DESC LIMIT {most}",
    )
    return [row["fleet"] for row in rows]
