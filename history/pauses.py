"""The pauses that wait for a decision, as history knows them."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import astuple

from forewarn.history.paging import among, select, standing
from forewarn.history.store import History

MOST_PAUSES = 1_000
_LISTED = 500

_SQL = """
WITH answers AS ({answers}),
orders AS (SELECT * FROM answers WHERE state = 'requested' AND ifNull(mode, '') != 'shadow')
SELECT alarm_id, fleet, run_id, attempt, time AS since, reason, tags
FROM orders
WHERE action = 'pause'
    AND alarm_id NOT IN (SELECT alarm_id FROM answers WHERE state = 'expired')
    AND (fleet, run_id, attempt) NOT IN (
        SELECT fleet, run_id, attempt FROM orders WHERE action = 'rollback'
    )
    AND (fleet, run_id) NOT IN (SELECT fleet, run_id FROM orders WHERE action = 'stop')
    AND alarm_id NOT IN (
        SELECT alarm_id FROM orders GROUP BY alarm_id
        HAVING maxIf(time, action IN ('resume', 'warn')) >= maxIf(time, action = 'pause')
    )
ORDER BY since DESC, alarm_id
LIMIT {most}
"""


class _Run(Struct):
    fleet: str
    run_id: str


class Pause(Struct):
    alarm_id: str
    fleet: str
    run_id: str
    attempt: int
    since: datetime
    reason: str | None
    tags: dict[str, str]


def open_pauses(history: History, where: str = "1") -> list[Pause]:
    """The newest first, of the runs that meet a condition on their fleet or id."""
    suspects = select(
        history,
        _Run,
        "SELECT DISTINCT fleet, run_id FROM private_pauses"
        f" WHERE NOT halted AND NOT hasAll(released, paused) AND {where} LIMIT {_LISTED + 1}",
    )
    if not suspects:
        return []
    if len(suspects) <= _LISTED:  # more are as quick to find by a scan
        where = among("fleet, run_id", map(astuple, suspects))
    answers = standing("private_interventions_by_run", where)
    sql = _SQL.format(answers=answers, most=MOST_PAUSES)
    return select(history, Pause, sql)
