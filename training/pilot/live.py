"""The live pilot, from history: alarmed runs that were treated, against those left alone."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from forewarn.history.query import text_literal
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import Arm, to_moment
from forewarn.serving.policy import restraints
from forewarn.training.pilot import arms
from forewarn.training.pilot.advice import Advice, Interval, more_needed
from forewarn.training.pilot.arms import ArmCounts

# History does not store a change of mode, so the controller's decisions stand for it: a run with
# no arm belongs to the pilot if the last decision before its end was made in pilot mode.
# `argMax` skips NULL, and would give an earlier attempt's outcome were it not for the tuple.
_RUNS = """
WITH
    answers AS (SELECT * FROM interventions WHERE fleet = {fleet}),
    decisions AS (
        SELECT * FROM answers WHERE state = 'requested' AND `by` = 'controller' AND mode IS NOT NULL
    ),
    assigned AS (
        SELECT run_id, argMin(arm, (time, id)) AS first_arm,
            argMin(multiSearchAny(ifNull(reason, ''), {caps}) AND action = 'none', (time, id))
                AS was_capped,
            max(action != 'none') AS was_requested,
            max(alarm_id IN (SELECT alarm_id FROM answers WHERE state = 'enforced')) AS was_enforced
        FROM decisions
        WHERE mode = 'pilot' AND arm IS NOT NULL AND ifNull(reason, '') != {just_warned}
        GROUP BY run_id
    ),
    modes AS (
        SELECT fleet, time AS since, mode = 'pilot' AS piloting FROM decisions
        UNION ALL
        SELECT fleet, toDateTime64(0, 6, 'UTC'), argMin(mode, time) = 'pilot'
        FROM decisions GROUP BY fleet
    ),
    whole AS (
        SELECT fleet, run_id, max(attempt) AS last_attempt, max(time) AS last_began,
            argMax(tuple(success), attempt).1 AS outcome,
            argMax(tuple(ended_at), attempt).1 AS last_ended,
            coalesce(last_ended, last_began) AS seen
        FROM runs WHERE fleet = {fleet} GROUP BY fleet, run_id
        HAVING toUnixTimestamp64Micro(min(time)) >= {since} AND NOT max(backfill)
    )
SELECT {columns}
FROM (
    SELECT whole.fleet AS fleet, whole.run_id AS run_id, last_attempt, first_arm, was_capped,
        was_requested, was_enforced, outcome,
        last_ended IS NOT NULL OR last_began < now() - INTERVAL 1 DAY OR whole.run_id IN (
            SELECT run_id FROM answers
            WHERE action = 'stop' AND state != 'failed' AND ifNull(mode, '') != 'shadow'
        ) AS is_over
    FROM whole
    ASOF JOIN modes ON whole.fleet = modes.fleet AND whole.seen >= modes.since
    LEFT JOIN assigned ON whole.run_id = assigned.run_id
    WHERE first_arm IS NOT NULL OR piloting
)
"""
_RESTRAINTS = """(
    SELECT sumMap(map(splitByChar(';', ifNull(reason, ''))[1], 1)) FROM decisions
    WHERE mode = 'pilot' AND arm IS NULL AND action = 'none'
        AND toUnixTimestamp64Micro(time) >= {since}
)"""
Count = Literal[
    "drawn", "capped", "runs", "requested", "enforced", "successes", "failures", "unknown", "open"
]
"""Those of an `ArmReport`."""
_COUNTED = {
    "requested": "was_requested",
    "enforced": "was_enforced",
    "successes": "ifNull(outcome, false)",
    "failures": "NOT ifNull(outcome, true)",
    "unknown": "outcome IS NULL AND is_over",
    "open": "outcome IS NULL AND NOT is_over",
}


WAIT = "wait for more alarms"
_REMEDIES = {
    restraints.NO_ACTION: "the fleet has no `action`: set one, such as warn",
    restraints.UNCALIBRATED: (
        "the bundle is not calibrated for this fleet: promote one that `forewarn calibrate` "
        "made for it, or set act_uncalibrated"
    ),
    restraints.TOO_EARLY: "the alarms came before `min_step`: lower it",
}


class _Row(Struct):
    arm: Arm | None = None
    capped: bool = False
    runs: int = 0
    requested: int = 0
    enforced: int = 0
    successes: int = 0
    failures: int = 0
    unknown: int = 0
    open: int = 0
    restraints: dict[str, int] = {}
    """Of all rows alike: why the alarms that drew no arm were not acted on."""


class ArmReport(Struct, frozen=True, kw_only=True):
    """`runs` are the `drawn` without the `capped`, and the rest is about those.

    A run without an outcome is `unknown` if it has ended, and else `open`.
    """

    drawn: int
    capped: int
    runs: int
    requested: int
    enforced: int
    successes: int
    failures: int
    unknown: int
    open: int
    success: float | None
    known: float | None


class LiveReport(Struct, frozen=True, kw_only=True):
    """docs/guides/run-a-pilot.md describes it. A share of nothing is None."""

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
    cause: str | None


def sql(fleet: str, since: datetime | None = None) -> str:
    """The query whose rows `report` takes. With `since`, of the runs that began then or later."""
    counts = ", ".join(f"countIf({condition}) AS {name}" for name, condition in _COUNTED.items())
    columns = "first_arm AS arm, toBool(was_capped) AS capped, count() AS runs"
    listed = f"{columns}, {counts}, {_RESTRAINTS} AS restraints"
    return f"{_of_runs(listed, fleet, since)} GROUP BY first_arm, capped"


def members_sql(fleet: str, since: datetime | None, arm: Arm | None, count: Count) -> str:
    """The last attempt's key, of each run that an arm's count has, or of all with no arm."""
    conditions = {"drawn": "1", "capped": "was_capped", "runs": "NOT was_capped"}
    condition = conditions.get(count) or f"NOT was_capped AND {_COUNTED[count]}"
    keys = _of_runs("fleet, run_id, last_attempt", fleet, since)
    return f"{keys} WHERE first_arm = '{arm}' AND {condition}" if arm else keys


def _of_runs(columns: str, fleet: str, since: datetime | None) -> str:
    try:
        microseconds = round(to_moment(since).timestamp() * 1e6) if since else 0
    except ValueError:
        raise ForewarnError(f"--since must lie between 1970 and 2200, got {since}") from None
    return _RUNS.format(
        columns=columns.format(since=microseconds),
        fleet=text_literal(fleet),
        since=microseconds,
        caps=f"[{text_literal(restraints.FLEET_CAP)}, {text_literal(restraints.RUN_CAP)}]",
        just_warned=text_literal(restraints.JUST_WARNED),
    )


def report(rows: bytes) -> LiveReport:
    found = msgspec.json.Decoder(_Row).decode_lines(rows)
    treated, control = _arm(found, "treated"), _arm(found, "control")
    runs, compared = sum(row.runs for row in found), treated.runs + control.runs
    share = (treated.drawn + control.drawn) / runs if runs else 0.0
    advice, needed = _advice(treated, control), None
    cause = _lack(treated, control, advice, found[0].restraints if found else {})
    difference, low, high = None, -1.0, 1.0
    if cause is None and treated.success is not None and control.success is not None:
        difference = treated.success - control.success
        low = arms.interval(_worst(treated), _best(control))[0]
        high = arms.interval(_best(treated), _worst(control))[1]
    if advice != "undecided":
        needed = 0
    elif difference:
        needed = more_needed(
            compared, lambda n: _advice(treated, control, n / compared) != "undecided"
        )
    return LiveReport(
        runs=runs,
        share=share,
        treated=treated,
        control=control,
        difference=difference,
        difference_interval=(low, high),
        gain=None if difference is None else difference * share,
        interval=(low * share, high * share) if share else (low, high),
        advice=advice,
        advice_on_known=arms.advice(
            *(ArmCounts(a.successes, a.failures) for a in (treated, control))
        ),
        runs_needed=needed,
        cause=cause,
    )


def why_none(ask: Callable[[str], bytes], fleet: str) -> str:
    """For a fleet whose report has no runs."""
    latest = "SELECT toBool(argMax(calibrated, time)) FROM verdicts WHERE status != 'unaudited'"
    row = ask(f"{latest} AND fleet = {text_literal(fleet)} HAVING count() > 0")
    cause = 'it needs an alarm under mode = "pilot". See `forewarn pilot check`'
    if row and not any(msgspec.json.decode(row).values()):
        return f"{cause}. The default bundle raises none, and {_REMEDIES[restraints.UNCALIBRATED]}"
    return cause


def _lack(
    treated: ArmReport, control: ArmReport, advice: Advice, held: dict[str, int]
) -> str | None:
    """Why there is no estimate, and the remedy."""
    if not treated.drawn + control.drawn:
        commonest = max(held, key=held.__getitem__, default="")
        remedies = (text for start, text in _REMEDIES.items() if commonest.startswith(start))
        return "no alarm could act, since " + next(
            remedies, "they came at a run's end, or from rules that lack `pilot = true`"
        )
    if not treated.runs + control.runs:
        return "the caps held back every run: raise max_per_minute or max_per_run"
    # Agents may obey without saying so, and then the arms can still differ beyond doubt.
    if treated.requested and not treated.enforced and advice == "undecided":
        return (
            f"0 of {treated.requested:,} enforced. The agents must ask the gate, obey it and "
            "report that, as the SDK and the hooks do"
        )
    for name, arm in (("treated", treated), ("control", control)):
        if not arm.runs:
            return f"the {name} arm has no run yet: {WAIT}"
        if arm.success is None:
            return f"no run of the {name} arm has an outcome: send theirs"
    return None


def _arm(rows: list[_Row], arm: Arm) -> ArmReport:
    by_cap = {row.capped: row for row in rows if row.arm == arm}
    row, capped = by_cap.get(False, _Row()), by_cap.get(True, _Row()).runs
    known = row.successes + row.failures
    return ArmReport(
        drawn=row.runs + capped,
        capped=capped,
        runs=row.runs,
        requested=row.requested,
        enforced=row.enforced,
        successes=row.successes,
        failures=row.failures,
        unknown=row.unknown,
        open=row.open,
        success=row.successes / known if known else None,
        known=known / row.runs if row.runs else None,
    )


def _advice(treated: ArmReport, control: ArmReport, scale: float = 1) -> Advice:
    """Only what holds however the unknown outcomes turned out."""
    pessimist = arms.advice(_worst(treated, scale), _best(control, scale))
    optimist = arms.advice(_best(treated, scale), _worst(control, scale))
    return pessimist if pessimist == optimist else "undecided"


def _worst(arm: ArmReport, scale: float = 1) -> ArmCounts:
    return ArmCounts(scale * arm.successes, scale * (arm.failures + arm.unknown))


def _best(arm: ArmReport, scale: float = 1) -> ArmCounts:
    return ArmCounts(scale * (arm.successes + arm.unknown), scale * arm.failures)
