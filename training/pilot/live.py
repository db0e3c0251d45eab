"""The live pilot, from history: alarmed runs that were treated, against those left alone."""

from datetime import datetime

import msgspec
from msgspec import Struct

from forewarn.history.query import text_literal
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import Arm, to_moment
from forewarn.training.pilot import arms
from forewarn.training.pilot.advice import Advice, Interval, more_needed
from forewarn.training.pilot.arms import Tally

# History does not store a change of mode, so the controller's decisions stand for it: a run with
# no arm belongs to the pilot if the last decision before its end was made in pilot mode.
# `argMax` skips NULL, and would give an earlier attempt's outcome were it not for the tuple.
_SQL = """
WITH
    answers AS (SELECT * FROM interventions WHERE fleet = {fleet}),
    decisions AS (
        SELECT * FROM answers WHERE state = 'requested' AND `by` = 'controller' AND mode IS NOT NULL
    ),
    assigned AS (
        SELECT run_id, argMin(arm, (time, id)) AS first_arm
        FROM decisions WHERE mode = 'pilot' AND arm IS NOT NULL GROUP BY run_id
    ),
    modes AS (
        SELECT fleet, time AS since, mode = 'pilot' AS piloting FROM decisions
        UNION ALL
        SELECT fleet, toDateTime64(0, 6, 'UTC'), argMin(mode, time) = 'pilot'
        FROM decisions GROUP BY fleet
    ),
    whole AS (
        SELECT fleet, run_id, max(time) AS last_began,
            argMax(tuple(success), attempt).1 AS outcome,
            argMax(tuple(ended_at), attempt).1 AS last_ended,
            coalesce(last_ended, last_began) AS seen
        FROM runs WHERE fleet = {fleet} GROUP BY fleet, run_id
        HAVING toUnixTimestamp64Micro(min(time)) >= {since}
    )
SELECT first_arm AS arm, count() AS runs,
    countIf(outcome IS NOT NULL AND outcome) AS successes,
    countIf(outcome IS NOT NULL AND NOT outcome) AS failures,
    countIf(outcome IS NULL AND (
        last_ended IS NOT NULL
        OR last_began < now() - INTERVAL 1 DAY
        OR whole.run_id IN (
            SELECT run_id FROM answers
            WHERE action = 'stop' AND state != 'failed' AND ifNull(mode, '') != 'shadow'
        )
    )) AS unknown
FROM whole
ASOF JOIN modes ON whole.fleet = modes.fleet AND whole.seen >= modes.since
LEFT JOIN assigned ON whole.run_id = assigned.run_id
WHERE first_arm IS NOT NULL OR piloting
GROUP BY first_arm
"""


class _Row(Struct):
    arm: Arm | None
    runs: int
    successes: int
    failures: int
    unknown: int


class ArmReport(Struct, frozen=True, kw_only=True):
    """A run without an outcome is `unknown` if it has ended, and else `open`."""

    runs: int
    successes: int
    failures: int
    unknown: int
    open: int
    success: float | None
    known: float | None


class LiveReport(Struct, frozen=True, kw_only=True):
    """docs/reference/pilot.md describes each field. A share of nothing is None."""

    runs: int
    share: float
    treated: ArmReport
    control: ArmReport
    difference: float | None
    difference_interval: Interval
    gain: float | None
    interval: Interval
    advice: Advice
    advice_on_known: Advice
    runs_needed: int | None


def sql(fleet: str, since: datetime | None = None) -> str:
    """The query whose rows `report` takes. With `since`, of the runs that began then or later."""
    try:
        microseconds = round(to_moment(since).timestamp() * 1e6) if since else 0
    except ValueError:
        raise ForewarnError(f"--since must lie between 1970 and 2200, got {since}") from None
    return _SQL.format(fleet=text_literal(fleet), since=microseconds)


def report(rows: bytes) -> LiveReport:
    found = {row.arm: row for row in msgspec.json.Decoder(_Row).decode_lines(rows)}
    treated, control = _arm(found.get("treated")), _arm(found.get("control"))
    runs, armed = sum(row.runs for row in found.values()), treated.runs + control.runs
    share = armed / runs if runs else 0.0
    difference = None
    if treated.success is not None and control.success is not None:
        difference = treated.success - control.success
    low = arms.interval(_worst(treated), _best(control))[0]
    high = arms.interval(_best(treated), _worst(control))[1]
    advice, needed = _advice(treated, control), None
    if advice != "undecided":
        needed = 0
    elif difference:
        needed = more_needed(armed, lambda n: _advice(treated, control, n / armed) != "undecided")
    return LiveReport(
        runs=runs,
        share=share,
        treated=treated,
        control=control,
        difference=difference,
        difference_interval=(low, high),
        gain=None if difference is None else difference * share,
        interval=(low * share, high * share) if armed else (low, high),
        advice=advice,
        advice_on_known=arms.advice(*(Tally(a.successes, a.failures) for a in (treated, control))),
        runs_needed=needed,
    )


def _arm(row: _Row | None) -> ArmReport:
    row = row or _Row(None, 0, 0, 0, 0)
    known = row.successes + row.failures
    return ArmReport(
        runs=row.runs,
        successes=row.successes,
        failures=row.failures,
        unknown=row.unknown,
        open=row.runs - known - row.unknown,
        success=row.successes / known if known else None,
        known=known / row.runs if row.runs else None,
    )


def _advice(treated: ArmReport, control: ArmReport, scale: float = 1) -> Advice:
    """Only what holds however the unknown outcomes turned out."""
    pessimist = arms.advice(_worst(treated, scale), _best(control, scale))
    optimist = arms.advice(_best(treated, scale), _worst(control, scale))
    return pessimist if pessimist == optimist else "undecided"


def _worst(arm: ArmReport, scale: float = 1) -> Tally:
    return Tally(scale * arm.successes, scale * (arm.failures + arm.unknown))


def _best(arm: ArmReport, scale: float = 1) -> Tally:
    return Tally(scale * (arm.successes + arm.unknown), scale * arm.failures)
