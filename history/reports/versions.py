"""Each version's sums over groups, and those of its differences from another in the same group."""

from typing import Literal

from forewarn.history.period import Period
from forewarn.history.query import text_literal
from forewarn.history.reports.attempts import of_attempts, sums

By = Literal["agent_version", "model"]

MEASURES = {
    "failure": ("k", "f"),
    "alarm": ("n", "a"),
    "steps": ("n", "s"),
    "tokens": ("metered", "w"),
    "cost": ("priced", "p"),
}
"""Each as a group's count of runs and their sum."""

_VERSIONS = """
task_groups AS (
    SELECT fleet, nullIf({by}, '') AS version, task_group, {counts},
        countIf(has_alarm) AS a, toFloat64(sum(step_count)) AS s,
        count(token_count) AS metered, toFloat64(ifNull(sum(token_count), 0)) AS w,
        count(paid) AS priced, ifNull(sum(paid), 0) AS p,
        min(min(began)) OVER (PARTITION BY fleet, version) AS earliest
    FROM attempts GROUP BY fleet, version, task_group
),
placed AS (
    SELECT *, [{means}] AS means,
        dense_rank() OVER (PARTITION BY fleet ORDER BY version IS NOT NULL, earliest, version)
            AS place
    FROM task_groups
),
pairs AS (SELECT *, {other} AS other FROM placed)
SELECT fleet, version AS {by}, min(earliest) AS first_run, count() AS tasks,
    {totals},
    sum(a) AS alarmed, failed / nullIf(known, 0) AS failure_rate,
    countIf(notEmpty(other)) AS shared_tasks,
    {sums}
FROM pairs GROUP BY fleet, version ORDER BY fleet, first_run, version
"""
_BEFORE = """if(lagInFrame(place) OVER (PARTITION BY fleet, task_group ORDER BY place) = place - 1,
    lagInFrame(means) OVER (PARTITION BY fleet, task_group ORDER BY place), [])"""
_NAMED = "anyIf(means, ifNull(version = {}, 0)) OVER (PARTITION BY fleet, task_group)"


def versions(fleet: str | None, period: Period, by: By, against: str | None) -> str:
    """A column `…_pairs` has the count of differences, their sum and that of their squares."""
    columns = []
    for at, (name, (count, total)) in enumerate(MEASURES.items(), 1):
        change = f"means[{at}] - other[{at}]"
        moments = f"count({change}), sum({change}), sum(pow({change}, 2))"
        columns.append(f"{sums(count, total)} AS {name}_sums")
        columns.append(f"arrayMap(x -> ifNull(x, 0), [{moments}]) AS {name}_pairs")
    return of_attempts(
        _VERSIONS,
        fleet,
        period,
        by=by,
        means=", ".join(f"{total} / nullIf({count}, 0)" for count, total in MEASURES.values()),
        other=_BEFORE if against is None else _NAMED.format(text_literal(against)),
        sums=",\n    ".join(columns),
    )
