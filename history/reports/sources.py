"""What each rule, check and auditor caught, and what Forewarn used to do it."""

from forewarn.history import alarm_counts
from forewarn.history.paging import of_fleet
from forewarn.history.period import Period
from forewarn.history.reports.attempts import of_attempts, sums

# Every attempt also counts under the source NULL. That row so has the fleet's totals, which the
# windows give to the others.
_SOURCES = """
later AS (
    SELECT fleet, run_id, attempt, groupArray(
        (step, ifNull(tokens_in, 0) + ifNull(tokens_out, 0), ifNull(cost, 0))
    ) AS used
    FROM steps WHERE {fleet} AND coalesce(tokens_in, tokens_out, toUInt64(cost)) IS NOT NULL
        AND (fleet, run_id) IN (SELECT fleet, run_id FROM alarms WHERE {fleet})
    GROUP BY fleet, run_id, attempt
),
task_groups AS (
    SELECT fleet, first.1 AS source, task_group, {counts},
        countIf(has_alarm) AS a, countIf(has_alarm AND is_known) AS ka,
        countIf((has_alarm AND has_failed) AS is_caught) AS c,
        countIf(is_caught AND length(firsts) = 1) AS alone,
        groupArrayIf(greatest(step_count - first.2 - 1, 0), is_caught) AS ahead,
        sumIf(arraySum(u -> u.2 * (u.1 > first.2), used), is_caught) AS tokens_after,
        sumIf(arraySum(u -> u.3 * (u.1 > first.2), used), is_caught) AS cost_after,
        sum(step_count) AS all_steps, sum(token_count) AS all_tokens, sum(paid) AS all_cost,
        max(f) OVER of_group AS group_failed, max(k - f) OVER of_group AS group_successful
    FROM (SELECT * FROM attempts LEFT JOIN later USING (fleet, run_id, attempt))
    ARRAY JOIN arrayPushBack(firsts, (NULL, ifNull(alarm_step, 0), 0)) AS first
    GROUP BY fleet, source, task_group
    WINDOW of_group AS (PARTITION BY fleet, task_group)
)
SELECT fleet, source, max(sum(n)) OVER of_fleet AS runs, max(sum(k)) OVER of_fleet AS known,
    max(sum(t)) OVER of_fleet AS intervened, max(sum(f)) OVER of_fleet AS failed,
    sum(a) AS alarmed, sum(ka) AS known_alarmed, sum(c) AS caught, sum(alone) AS caught_alone,
    quantileExactInclusiveOrNullArray(0.5)(ahead) AS median_steps_left,
    max(sum(all_steps)) OVER of_fleet AS steps, sum(arraySum(ahead)) AS steps_saved,
    max(sum(all_tokens)) OVER of_fleet AS tokens,
    if(tokens IS NULL, NULL, sum(tokens_after)) AS tokens_saved,
    max(sum(all_cost)) OVER of_fleet AS cost, if(cost IS NULL, NULL, sum(cost_after)) AS cost_saved,
    {caught_of_failed} AS caught_sums,
    {alarmed_of_successful} AS false_alarm_sums,
    {caught_of_alarmed} AS precision_sums
FROM task_groups GROUP BY fleet, source WINDOW of_fleet AS (PARTITION BY fleet)
ORDER BY fleet, source IS NOT NULL, caught DESC, alarmed DESC, source
"""

_USE = """
SELECT fleet, countIf(phase = 'done' AND serving) AS audits,
    countIf(phase = 'done' AND serving AND status = 'unaudited') AS unaudited,
    countIf(phase = 'pending' AND serving) AS gate_calls, sum(tokens) AS model_tokens
FROM (
    SELECT fleet, phase, status, model_tokens AS tokens, true AS serving
    FROM verdicts WHERE {where}
    UNION ALL
    SELECT fleet, phase, status, model_tokens, false FROM shadow_verdicts WHERE {where}
)
GROUP BY fleet
"""


def sources(fleet: str | None, period: Period) -> str:
    """A source's own sums leave out the groups in which it raised no alarm."""
    return of_attempts(
        _SOURCES,
        fleet,
        period,
        caught_of_failed=sums("group_failed", "c"),
        alarmed_of_successful=sums("group_successful", "(ka - c)"),
        caught_of_alarmed=sums("ka", "c"),
    )


def piloted(fleet: str | None, period: Period) -> str:
    """The fleets that had a pilot, and whether their last decision was still made in it."""
    return (
        "SELECT fleet, toBool(argMax(mode, time) = 'pilot') AS piloting FROM interventions"
        f" WHERE mode IS NOT NULL AND {_of_runs(fleet, period)}"
        " GROUP BY fleet HAVING countIf(mode = 'pilot') > 0"
    )


def budgeted(fleet: str | None, period: Period) -> str:
    return alarm_counts.public_sql(_of_runs(fleet, period), fleet)


def use(fleet: str | None, period: Period) -> str:
    return _USE.format(where=_of_runs(fleet, period)).strip()


def _of_runs(fleet: str | None, period: Period) -> str:
    """Backfill is audited long after its runs began, so a record's own time will not do."""
    where = of_fleet(fleet)
    if period == Period():
        return where
    began = f"SELECT fleet, run_id FROM runs WHERE {where} AND {period.sql}"
    return f"{where} AND (fleet, run_id) IN ({began})"
