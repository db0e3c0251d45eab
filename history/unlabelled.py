"""The attempts that have a score and no outcome."""

from datetime import datetime

import msgspec
from msgspec import Struct

from forewarn.history.attempts import Ask
from forewarn.history.natural import intervened
from forewarn.history.paging import literal, of_fleet

MOST = 10_000

_SQL = """
WITH waiting AS (
    SELECT run_id, attempt, task_group, labels FROM (
        SELECT run_id, attempt, began, labelled,
            cityHash64(if(named = '', run_id, named)) AS task_group,
            sum(labelled) OVER (PARTITION BY task_group) AS labels
        FROM private_attempts AS a FINAL
        LEFT JOIN (
            SELECT run_id, attempt, coalesce(nullIf(`group`, ''), task) AS named
            FROM private_starts FINAL WHERE {fleet}
        ) AS starts USING (run_id, attempt)
        LEFT JOIN (
            SELECT run_id, attempt, 1 AS labelled FROM outcomes
            WHERE {fleet} AND success IS NOT NULL AND time <= {moment}
        ) AS known USING (run_id, attempt)
        WHERE {fleet} AND began <= {moment} AND (fleet, run_id) NOT IN ({intervened})
    )
    WHERE NOT labelled ORDER BY began DESC, run_id, attempt LIMIT {most}
)
SELECT run_id, attempt, toString(task_group) AS task, labels, highest AS score, alarm
FROM waiting
JOIN (
    SELECT run_id, attempt, max(score) AS highest FROM verdicts
    WHERE {fleet} AND score IS NOT NULL AND time <= {moment} GROUP BY run_id, attempt
) AS scores USING (run_id, attempt)
LEFT JOIN (
    SELECT run_id, attempt, argMin(toNullable(toString(source)), step) AS alarm
    FROM private_alarms_by_run WHERE {fleet} AND time <= {moment} GROUP BY run_id, attempt
) AS raised USING (run_id, attempt)
"""


class Unlabelled(Struct):
    """`task` tells its group from others, and `labels` counts that group's known outcomes."""

    run_id: str
    attempt: int
    task: str
    labels: int
    score: float
    alarm: str | None


def unlabelled(ask: Ask, fleet: str, moment: datetime) -> list[Unlabelled]:
    """The latest, as of that moment. No label can say how a run that was intervened on would
    have ended, so those are left out."""
    parts = {"fleet": of_fleet(fleet), "moment": literal(moment), "intervened": intervened(fleet)}
    return msgspec.json.Decoder(Unlabelled).decode_lines(ask(_SQL.format(most=MOST, **parts)))
