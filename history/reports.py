"""The SQL of the named reports. It reads the public views alone, so that analysts can adapt it.

A column that ends in `_sums` holds sums over groups, of which `training.drift.share` makes an
interval.
"""

from forewarn.history import alarm_counts
from forewarn.history.attempts import Period
from forewarn.history.natural import intervened
from forewarn.history.paging import of_fleet

_ATTEMPTS = """
WITH raised AS (
    SELECT fleet, run_id, attempt, min(toNullable(step)) AS alarm_step,
        argMin(toNullable(time), step) AS alarm_time
    FROM alarms WHERE (bundle IS NOT NULL OR startsWith(source, 'check:')) AND {fleet}
    GROUP BY fleet, run_id, attempt
),
labels AS (SELECT fleet, run_id, attempt, step AS labelled_step FROM outcomes WHERE {fleet}),
attempts AS (
    SELECT r.fleet AS fleet, r.run_id AS run_id, r.attempt AS attempt, time AS began, ended_at,
        agent_version, steps AS step_count, alarm_step, alarm_time,
        cityHash64(coalesce(nullIf(`group`, ''), nullIf(task, ''), r.run_id)) AS task_group,
        alarm_step IS NOT NULL AS has_alarm,
        (r.fleet, r.run_id) IN (
            {intervened}
        ) AS touched,
        NOT touched AND success IS NOT NULL AS is_known,
        is_known AND NOT coalesce(success, true) AS has_failed,
        if(has_failed, labelled_step, NULL) AS decisive_step
    FROM (SELECT * FROM runs WHERE from_step = 0 AND {fleet} AND {period}) AS r
    LEFT JOIN raised USING (fleet, run_id, attempt)
    LEFT JOIN labels USING (fleet, run_id, attempt)
),"""

_FAILURES = """
uses AS (
    SELECT fleet, run_id, attempt, agent, tool, count() AS taken,
        countIf(error != '') AS errored, groupArray(step) AS numbers
    FROM steps WHERE role = 'agent' AND {fleet}
    GROUP BY fleet, run_id, attempt, agent, tool
),
task_groups AS (
    SELECT fleet, agent, tool, sum(taken) AS s, sum(errored) AS e, {counts},
        countIf(decisive_step IS NOT NULL) AS l,
        countIf(decisive_step IS NOT NULL AND has(numbers, assumeNotNull(decisive_step))) AS d
    FROM uses JOIN attempts USING (fleet, run_id, attempt)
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
        groupArrayIf(dateDiff('microsecond', alarm_time, ended_at) / 1e6, has_failed) AS leads,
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

_VERSIONS = """
task_groups AS (
    SELECT fleet, agent_version, min(began) AS earliest, {counts},
        countIf(has_alarm) AS a
    FROM attempts GROUP BY fleet, agent_version, task_group
)
SELECT fleet, agent_version, min(earliest) AS first_run,
    {totals},
    sum(a) AS alarmed, failed / nullIf(known, 0) AS failure_rate,
    {failed_of_known} AS failure_sums
FROM task_groups GROUP BY fleet, agent_version ORDER BY fleet, first_run, agent_version
"""

_COUNTS = """count() AS n,
        countIf(is_known) AS k, countIf(touched) AS t, countIf(has_failed) AS f"""
_TOTALS = """sum(n) AS runs, sum(k) AS known, known / runs AS known_share,
    sum(t) AS intervened, sum(f) AS failed"""


def failures(fleet: str | None, period: Period) -> str:
    return _of_attempts(_FAILURES, fleet, period)


def earliness(fleet: str | None, period: Period) -> str:
    return _of_attempts(_EARLINESS, fleet, period)


def versions(fleet: str | None, period: Period) -> str:
    return _of_attempts(_VERSIONS, fleet, period)


def false_alarms(fleet: str | None, period: Period) -> str:
    return alarm_counts.public_sql(f"{of_fleet(fleet)} AND {period.sql}", fleet).strip()


def _of_attempts(sql: str, fleet: str | None, period: Period) -> str:
    return (
        (_ATTEMPTS + sql)
        .strip()
        .format(
            fleet=of_fleet(fleet),
            period=period.sql,
            intervened=intervened(where=of_fleet(fleet)),
            counts=_COUNTS,
            totals=_TOTALS,
            failed_of_known=_sums("k", "f"),
            caught_of_failed=_sums("f", "c"),
        )
    )


def _sums(n: str, a: str) -> str:
    return f"[countIf({n} > 0), sum({n}), sum({a}), sum({n} * {n}), sum({n} * {a}), sum({a} * {a})]"
