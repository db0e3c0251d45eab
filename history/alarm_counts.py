"""Alarms that count against a budget, and their runs' outcomes, by fleet, version and bundle."""

from datetime import datetime

from forewarn.history.natural import intervened
from forewarn.history.paging import literal, of_fleet

ROWS = 10_000

_GROUP = "fleet, agent_version, first_bundle, task_group"

_SQL = """
WITH recent AS (SELECT fleet, run_id FROM {verdicts} WHERE {where}),
audited AS (
    SELECT fleet, run_id, attempt, argMin(bundle, step) AS first_bundle,
        minIf(calibrated, status != 'unaudited') AS covered
    FROM verdicts WHERE {where}
    GROUP BY fleet, run_id, attempt HAVING countIf(status != 'unaudited') > 0
),
starts AS (
    SELECT fleet, run_id, attempt, agent_version, from_step, backfill,
        cityHash64(coalesce(nullIf(`group`, ''), nullIf(task, ''), run_id)) AS group_hash
    FROM {starts} WHERE (fleet, run_id) IN recent
),
raised AS (
    SELECT fleet, run_id, attempt, argMin(id, step) AS alarm_id
    FROM alarms WHERE (fleet, run_id) IN recent
        AND (bundle IS NOT NULL OR (calibrated AND startsWith(source, 'check:')))
    GROUP BY fleet, run_id, attempt
),
marks AS (SELECT alarm_id, argMax(correct, time) AS was_right FROM feedback GROUP BY alarm_id),
ends AS (SELECT fleet, run_id, attempt, success FROM outcomes WHERE (fleet, run_id) IN recent),
attempts AS (
    SELECT audited.fleet AS fleet, agent_version, first_bundle, {period} AS period, covered,
        if(group_hash = 0, cityHash64(audited.run_id), group_hash) AS task_group,
        raised.alarm_id != '' AS has_alarm,
        (audited.fleet, audited.run_id) IN ({intervened}) AS touched,
        if(touched, NOT was_right, success) AS healthy
    FROM audited
    {beginnings}
    LEFT JOIN starts USING (fleet, run_id, attempt)
    LEFT JOIN raised USING (fleet, run_id, attempt)
    LEFT JOIN ends USING (fleet, run_id, attempt)
    LEFT JOIN marks ON marks.alarm_id = raised.alarm_id
    WHERE from_step = 0 AND {taken}
),
task_groups AS (
    SELECT fleet, agent_version, first_bundle, period, min(covered) AS all_covered,
        count() AS n, countIf(has_alarm) AS a,
        countIf(healthy = 1) AS s, countIf(healthy = 1 AND has_alarm) AS f,
        countIf(healthy IS NOT NULL) AS k, countIf(healthy IS NOT NULL AND has_alarm) AS ka,
        countIf(touched) AS t, countIf(touched AND healthy IS NOT NULL) AS tk
    FROM attempts GROUP BY {grouping}
)
SELECT fleet, agent_version, first_bundle AS bundle, period,
    toBool(min(all_covered)) AS calibrated,
    sum(k) AS known, sum(ka) AS known_alarmed, sum(t) AS intervened, sum(tk) AS by_feedback,
    [count(), sum(n), sum(a), sum(n * n), sum(n * a), sum(a * a)] AS everything,
    [countIf(s > 0), sum(s), sum(f), sum(s * s), sum(s * f), sum(f * f)] AS successful
FROM task_groups GROUP BY fleet, agent_version, first_bundle, period
ORDER BY sum(n) DESC, fleet, agent_version, bundle LIMIT {rows}
"""

LATEST_NOTICES = """
SELECT fleet, agent_version, bundle, max(number) AS latest, argMax(state, number) AS standing
FROM notices WHERE kind = 'drift' GROUP BY fleet, agent_version, bundle
"""


def sql(days: float, fleet: str | None = None, backfill: bool = True) -> str:
    """Of the attempts that were audited in the last `days`, but for those that begin in mid-run.

    `everything` and `successful` hold sums over groups: see `training.drift.Sums`.
    """
    where = f"time >= now() - toIntervalSecond({round(days * 86_400)}) AND {of_fleet(fleet)}"
    return _sql(where, fleet, taken="1" if backfill else "NOT backfill")


def by_period_sql(fleet: str | None, start: datetime, seconds: int) -> str:
    """Of the attempts that began since `start`.

    There are also rows of one period of `seconds` each, whose start in Unix time is `period`.
    """
    began = (
        "SELECT fleet, run_id, attempt, began FROM private_attempts FINAL"
        f" WHERE {of_fleet(fleet)} AND began >= {literal(start)}"
    )
    return _sql(
        f"{of_fleet(fleet)} AND (fleet, run_id) IN (SELECT fleet, run_id FROM ({began}))",
        fleet,
        beginnings=f"JOIN ({began}) AS beginnings USING (fleet, run_id, attempt)",
        period=f"intDiv(toUnixTimestamp64Second(assumeNotNull(began)), {seconds}) * {seconds}",
        grouping=f"GROUPING SETS (({_GROUP}, period), ({_GROUP}))",
    )


def public_sql(where: str, fleet: str | None) -> str:
    """From the public views, of the attempts with a verdict for which `where` holds."""
    return _sql(where, fleet, verdicts="verdicts", starts="runs")


def _sql(where: str, fleet: str | None, **parts: str) -> str:
    usual = {
        # The tables give the same as the views, without reading every step.
        "verdicts": "private_verdicts",
        "starts": "private_starts FINAL",
        "beginnings": "",
        "period": "0",
        "grouping": f"{_GROUP}, period",
        "taken": "1",
    }
    return _SQL.format(where=where, intervened=intervened(fleet), rows=ROWS, **usual | parts)
