"""Failures by tool, how early alarms come, and false alarms."""

from forewarn.history import alarm_counts
from forewarn.history.paging import of_fleet
from forewarn.history.period import Period
from forewarn.history.reports.attempts import of_attempts, sums

_FAILURES = """
uses AS (
    SELECT fleet, run_id, attempt, groupArray((agent, tool, step, ifNull(error, '') != '')) AS taken
    FROM steps WHERE role = 'agent' AND {fleet} GROUP BY fleet, run_id, attempt
),
task_groups AS (
    SELECT fleet, one.1 AS agent, one.2 AS tool, count() AS s, countIf(one.4) AS e,
        countIf((nth = 1) AS is_first) AS n, countIf(is_first AND is_known) AS k,
        countIf(is_first AND touched) AS t, countIf(is_first AND has_failed) AS f,
        countIf(is_first AND decisive_step IS NOT NULL) AS l,
        countIf(ifNull(decisive_step = one.3, 0)) AS d
    FROM (SELECT * FROM uses JOIN attempts USING (fleet, run_id, attempt))
    ARRAY JOIN taken AS one, arrayEnumerateUniq(arrayMap(u -> (u.1, u.2), taken)) AS nth
    GROUP BY fleet, agent, tool, task_group
)
SELECT fleet, agent, tool, sum(s) AS steps, sum(e) AS errors,
    {totals},
    failed / nullIf(known, 0) AS failure_rate, sum(l) AS located, sum(d) AS decisive,
    {failed_of_known} AS failure_sums
FROM task_groups GROUP BY fleet, agent, tool
ORDER BY decisive DESC, failed DESC, runs DESC, fleet, agent, tool
"""

_EARLINESS = """
task_groups AS (
    SELECT fleet, {counts},
        countIf(has_alarm) AS a, countIf(has_alarm AND is_known) AS ka,
        countIf(has_alarm AND has_failed) AS c,
        groupArrayIf(greatest(step_count - alarm_step - 1, 0), has_alarm AND has_failed) AS ahead,
        groupArrayIf(
            greatest(dateDiff('microsecond', alarm_time, ended_at), 0) / 1e6,
            has_failed AND has_alarm AND ended_at IS NOT NULL AND NOT backfill
        ) AS leads,
        groupArray(toInt64(alarm_step) - decisive_step) AS delays
    FROM attempts GROUP BY fleet, task_group
)
SELECT fleet,
    {totals},
    sum(a) AS alarmed, sum(ka) AS known_alarmed, sum(c) AS caught,
    quantileExactInclusiveOrNullArray(0.5)(ahead) AS median_steps_left,
    sum(length(leads)) AS timed,
    quantileExactInclusiveOrNullArray(0.5)(leads) AS median_seconds_left,
    sum(length(delays)) AS located,
    quantileExactInclusiveOrNullArray(0.5)(delays) AS median_steps_late,
    {caught_of_failed} AS caught_sums
FROM task_groups GROUP BY fleet ORDER BY fleet
"""


def failures(fleet: str | None, period: Period) -> str:
    return of_attempts(_FAILURES, fleet, period, failed_of_known=sums("k", "f"))


def earliness(fleet: str | None, period: Period) -> str:
    return of_attempts(_EARLINESS, fleet, period, caught_of_failed=sums("f", "c"))


def false_alarms(fleet: str | None, period: Period) -> str:
    return alarm_counts.public_sql(f"{of_fleet(fleet)} AND {period.sql}", fleet).strip()
