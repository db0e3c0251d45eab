"""Alarms, and failures without one, by source, tool and kind of error."""

from forewarn.history.paging import literal
from forewarn.history.period import Period
from forewarn.history.reports.attempts import of_attempts, sums

ROWS = 1_000
"""For each fleet."""

# An error's kind is its first line, or a traceback's last, without what is quoted or has a digit.
_KIND = r"""nullIf(leftUTF8(trimBoth(replaceRegexpAll(
            if(startsWith(said, 'Traceback'), extract(said, '([^\\n]+)\\s*$'),
                extract(said, '[^\\n]+')),
            '\\B\'[^\']*\'|"[^"]*"(?:\\B|$)|[\\w./@:#$-]*[0-9/@](?:[\\w./@:-]*\\w)?', '…'
        )), 100), '')"""
_SAID = r"""if(ifNull(error, '') != '', assumeNotNull(error), if(
                match(left(ifNull(result, ''), 20), '^(?i)\\s*(?:error|exception|traceback)\\b'),
                ifNull(result, ''), ''
            ))"""

# A quiet run is placed by what it shows, and not by its outcome, so that its group's precision is
# what a rule on that step would have.
_PLACED = """
signs AS (
    SELECT fleet, run_id, attempt,
        groupArrayIf((step, sign), (fleet, run_id, attempt, step) IN (
            SELECT fleet, run_id, attempt, blamed_step FROM alarms WHERE {fleet}
        )) AS blamed,
        argMax(sign, (sign.2 IS NOT NULL, sign.1 IS NOT NULL, if(sign.2 IS NULL, step, -step)))
            AS likeliest
    FROM (
        SELECT fleet, run_id, attempt, step, {said} AS said,
            (CAST(nullIf(tool, ''), 'Nullable(String)'), if(said = '', NULL, {kind})) AS sign
        FROM steps WHERE {fleet}
    )
    GROUP BY fleet, run_id, attempt
),
halves AS (
    SELECT *, toUnixTimestamp64Micro(began) > quantileExactLowIf(0.5)(
        toUnixTimestamp64Micro(began), NOT undated
    ) OVER (PARTITION BY fleet) AS is_later
    FROM attempts
),
placed AS (
    SELECT *, if(has_alarm,
        arrayMap(first -> (first.1, arrayFirst(b -> b.1 = first.3, blamed).2), firsts),
        [(NULL, likeliest)]
    ) AS places
    FROM (
        SELECT fleet, run_id, attempt, task_group, firsts, has_alarm, is_known, has_failed, touched,
            undated, is_later, avgIf(is_later, NOT undated) OVER (PARTITION BY fleet) AS later_share
        FROM halves
    ) AS h LEFT JOIN signs USING (fleet, run_id, attempt)
)"""
_MEMBERS = """
SELECT fleet, run_id, attempt FROM placed
WHERE arrayExists(
    place -> (ifNull(place.1, ''), ifNull(place.2.1, ''), ifNull(place.2.2, '')) = {group}, places
)
"""
_GROUPS = """,
task_groups AS (
    SELECT fleet, place.1 AS source, place.2.1 AS tool, place.2.2 AS error, {counts},
        countIf((NOT undated AND (has_alarm OR has_failed)) AS is_dated) AS d,
        countIf(is_dated AND is_later) AS l, any(later_share) AS expected,
        min((NOT has_failed, run_id)) AS example
    FROM placed ARRAY JOIN places AS place GROUP BY fleet, source, tool, error, task_group
)
SELECT fleet, source, tool, error,
    {totals},
    sum(d - l) AS earlier, sum(l) AS later, ifNotFinite(any(expected), 0) AS later_share,
    arrayMap(e -> e.2, groupArraySorted(3)(example)) AS examples,
    {failed_of_known} AS failure_sums,
    {later_of_dated} AS later_sums
FROM task_groups GROUP BY fleet, source, tool, error HAVING source IS NOT NULL OR failed > 0
ORDER BY fleet, failed DESC, runs DESC, source, tool, error LIMIT {rows} BY fleet
"""


def failure_groups(fleet: str | None, period: Period) -> str:
    return of_attempts(
        _PLACED + _GROUPS,
        fleet,
        period,
        said=_SAID,
        kind=_KIND,
        rows=str(ROWS),
        failed_of_known=sums("k", "f"),
        later_of_dated=sums("d", "l"),
    )


def members(fleet: str | None, source: str, tool: str, error: str) -> str:
    """SQL for the keys of a group's attempts. What the group has as NULL is empty here."""
    group = f"({', '.join(map(literal, (source, tool, error)))})"
    return of_attempts(_PLACED + _MEMBERS, fleet, Period(), said=_SAID, kind=_KIND, group=group)
