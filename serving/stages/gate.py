"""What the decide stage tells a step that asks the gate."""

from collections.abc import Collection, Sequence

from forewarn.schemas.gate import GateAction, GateAnswer
from forewarn.serving.policy.policy import CONTROLLER, Policy
from forewarn.serving.stages.decide import is_warning
from forewarn.serving.stages.run import AlarmLife, Alarms, Run

SHADOW_WAIT_SECONDS = 0.5
"""In shadow mode only a user's own controller can act, so a call waits no longer for a decision."""

_MOST_NAMED = 5
_MOST_LISTED = 100
_CONFLICT = "this step's id was used before for something else: give each run its own run_id"


def answer(
    run: Run,
    attempt: int,
    step: int,
    policy: Policy,
    now: float,
    *,
    conflict: bool = False,
    asking: Collection[int] = (),
) -> GateAnswer | None:
    """The strictest order that stands, or None while an alarm of the run waits for its decision.

    With `conflict`, the step could not be checked. `asking` are all the run's steps that wait.
    """
    alarms, mode = run.alarms, policy.mode
    if alarms is not None and alarms.stop is not None:
        return _telling("stop", [alarms.stop], alarms, policy)
    if conflict and mode != "shadow":
        return GateAnswer("stop", reason=_CONFLICT, mode=mode)
    go_on = GateAnswer(reason=_CONFLICT if conflict else None, mode=mode)
    if alarms is None:
        return go_on
    if (rollback := alarms.rollbacks.get(attempt)) is not None:
        return _telling("rollback", [rollback], alarms, policy)
    if pauses := alarms.pauses:
        own_first = sorted(pauses, key=lambda name: pauses[name].step != step)
        ends = max(pause.since for pause in pauses.values()) + policy.pause_seconds
        return _telling("pause", own_first, alarms, policy, round(max(0.0, ends - now), 3))
    lives = {name: alarms.all[name] for name in alarms.open}
    for life in lives.values():
        if life.state == "raised" and (mode != "shadow" or now - life.since < SHADOW_WAIT_SECONDS):
            return None
    # A warning goes out with one step: its own if that is asking, and else the first that does.
    warnings = {
        n: life for n, life in lives.items() if is_warning(life) and life.attempt == attempt
    }
    for life in warnings.values():
        if life.warned_at is None:
            life.warned_at = life.step if life.step in asking else step
    due = [name for name, life in warnings.items() if life.warned_at == step]
    return _telling("warn", due, alarms, policy) if due else go_on


def _telling(
    action: GateAction,
    names: Sequence[str],
    alarms: Alarms,
    policy: Policy,
    expires_in: float | None = None,
) -> GateAnswer:
    return GateAnswer(
        action=action,
        alarm_id=names[0],
        reason="\n".join(_sentence(alarms.all[name]) for name in names[:_MOST_NAMED]),
        alarm_ids=tuple(names[:_MOST_LISTED]),
        blamed_step=_blamed(alarms.all[names[0]]),
        expires_in=expires_in,
        mode=policy.mode,
    )


def _sentence(life: AlarmLife) -> str:
    reasons = [life.finding.reason] if life.finding else []
    if life.reason and not (life.finding and life.by == CONTROLLER):
        reasons.append(f"{life.by or 'The decision'} says: {life.reason[:2_000]}")
    if life.finding is None and life.actions[-1] == "stop":
        return ". ".join([f"The run was stopped{f' by {life.by}' if life.by else ''}", *reasons])
    return f"Step {_blamed(life)} raised an alarm: {'. '.join(reasons) or 'no reason'}"


def _blamed(life: AlarmLife) -> int:
    return life.finding.blamed_step if life.finding else life.step
