"""Whether a pilot could act at all, and be measured, before it starts."""

from collections.abc import Callable

import msgspec
from msgspec import Struct

from forewarn.doctor.results import Result, Status
from forewarn.history.query import text_literal
from forewarn.schemas.wording import counted
from forewarn.serving.manifest import Calibration
from forewarn.serving.policy.policy import Policy

DAYS = 7

_SQL = """
WITH live AS (
    SELECT run_id, success FROM runs
    WHERE fleet = {fleet} AND NOT backfill AND time >= now() - INTERVAL {days} DAY
)
SELECT count() AS runs, count(success) AS known,
    countIf(run_id IN (SELECT run_id FROM verdicts WHERE fleet = {fleet} AND phase = 'pending'))
        AS gated,
    (
        SELECT max(n) FROM (
            SELECT uniqExact(run_id) AS n FROM alarms
            WHERE fleet = {fleet} AND (bundle IS NOT NULL OR startsWith(source, 'check:'))
                AND run_id IN (SELECT run_id FROM live)
            GROUP BY toStartOfMinute(time)
        )
    ) AS busiest
FROM live
"""


class _Habits(Struct):
    runs: int
    known: int
    gated: int
    busiest: int
    """The most runs with an alarm in one minute."""


def of_settings(fleet: str, policy: Policy | None, calibration: Calibration) -> list[Result]:
    if policy is None:
        return [_said("mode", "failed", f"the settings have no fleet {fleet!r}: pass --config")]
    results = [_said("mode", "ok", "pilot")]
    if policy.mode != "pilot":
        results = [_said("mode", "warning", f'it is "{policy.mode}": start with mode = "pilot"')]
    rules = [r.name for r in policy.rules if r.pilot and policy.response_to(r.name) != "none"]
    if rules:
        results.append(_said("rules", "ok", f"in the pilot: {', '.join(rules)}"))
    blocked: Status = "warning" if rules else "failed"
    if policy.action == "none":
        return [*results, _said("action", blocked, "the fleet has none: set one, such as warn")]
    if policy.action == "notify":
        detail = "notify reaches no agent: whoever is told must act, and send an `enforcement`"
        results.append(_said("action", "warning", detail))
    else:
        results.append(_said("action", "ok", policy.action))
    if not (policy.max_per_minute and policy.max_per_run) and policy.action != "notify":
        results.append(_said("caps", blocked, "max_per_minute and max_per_run must be above 0"))
    if policy.act_uncalibrated or calibration.covers(fleet):
        return [*results, _said("bundle", "ok", "its alarms can act")]
    only = "only the checks can act" if policy.has_checks else "its alarms cannot act"
    remedy = "promote one that `forewarn calibrate` made for it, or set act_uncalibrated"
    detail = f"it is not calibrated for this fleet, so {only}: {remedy}"
    return [*results, _said("bundle", "warning" if policy.has_checks else blocked, detail)]


def of_history(ask: Callable[[str], bytes], fleet: str, policy: Policy | None) -> list[Result]:
    """What the fleet's live runs of the last days say of its agents."""
    seen = msgspec.json.decode(ask(_SQL.format(fleet=text_literal(fleet), days=DAYS)), type=_Habits)
    if not seen.runs or policy is None:
        return [without_history(f"it has no live run of this fleet from the last {DAYS} days")]
    of_runs = f"of {counted(seen.runs, 'run')}"
    gate = _said("gate", "ok", f"{seen.gated:,} {of_runs} asked it")
    actions = {policy.action, *(policy.response_to(r.name) for r in policy.rules if r.pilot)}
    if not seen.gated and (actions := actions - {"none", "notify"}):
        # A webhook's receiver can pause or stop an agent, but only the gate delivers a warning.
        status: Status = "failed" if actions == {"warn"} else "warning"
        gate = _said("gate", status, f"0 {of_runs} asked it: use the SDK's gate, or the hooks")
    outcomes = _said("outcomes", "ok", f"{seen.known:,} {of_runs} have one")
    if 2 * seen.known < seen.runs:
        detail = f"{outcomes.detail}, and each that lacks one counts against any finding: send them"
        outcomes = _said("outcomes", "warning" if seen.known else "failed", detail)
    results = [gate, outcomes]
    if (treated := round(seen.busiest * policy.pilot_share)) > policy.max_per_minute:
        detail = f"the busiest minute would treat {treated:,} runs: raise max_per_minute to that"
        results.append(_said("caps", "warning", detail))
    return results


def without_history(cause: str) -> Result:
    detail = f"whether its agents ask the gate and send outcomes is unknown, since {cause}"
    return _said("history", "warning", detail)


def _said(check: str, status: Status, detail: str) -> Result:
    return Result("pilot", check, status, detail)
