"""What every report starts from: each attempt with its group, its outcome and its alarms."""

from forewarn.history.natural import intervened
from forewarn.history.paging import of_fleet
from forewarn.history.period import Period

# `firsts` has each source's first alarm. One about an unaudited step says nothing of its run.
_ATTEMPTS = """
WITH raised AS (
    SELECT fleet, run_id, attempt, min(toNullable(first_step)) AS alarm_step,
        argMin(toNullable(first_time), first_step) AS alarm_time,
        groupArray((toNullable(toString(source)), first_step, first_blamed)) AS firsts
    FROM (
        SELECT fleet, run_id, attempt, source, min(step) AS first_step,
            argMin(time, step) AS first_time, argMin(blamed_step, step) AS first_blamed
        FROM alarms WHERE source != 'unaudited' AND {fleet} GROUP BY fleet, run_id, attempt, source
    )
    GROUP BY fleet, run_id, attempt
),
labels AS (SELECT fleet, run_id, attempt, step AS labelled_step FROM outcomes WHERE {fleet}),
attempts AS (
    SELECT r.fleet AS fleet, r.run_id AS run_id, r.attempt AS attempt, time AS began, ended_at,
        agent_version, model, backfill, undated, steps AS step_count,
        if(coalesce(tokens_in, tokens_out) IS NULL, NULL,
            ifNull(tokens_in, 0) + ifNull(tokens_out, 0)) AS token_count,
        cost AS paid, alarm_step, alarm_time, firsts,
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

_COUNTS = """count() AS n,
        countIf(is_known) AS k, countIf(touched) AS t, countIf(has_failed) AS f"""
_TOTALS = """sum(n) AS runs, sum(k) AS known, known / runs AS known_share,
    sum(t) AS intervened, sum(f) AS failed"""


def of_attempts(sql: str, fleet: str | None, period: Period, **parts: str) -> str:
    """`sql` goes on from `attempts`. It may name `{counts}` of a group, and their `{totals}`."""
    where = of_fleet(fleet)
    parts |= {"counts": _COUNTS, "totals": _TOTALS, "intervened": intervened(where=where)}
    return (_ATTEMPTS + sql).strip().format(fleet=where, period=period.sql, **parts)


def sums(n: str, a: str) -> str:
    """See `training.drift.Sums`."""
    return f"[countIf({n} > 0), sum({n}), sum({a}), sum({n} * {n}), sum({n} * {a}), sum({a} * {a})]"
