"""Findings become alarms, and decisions and deadlines move them through their states."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec.structs import asdict, replace

from forewarn.schemas.events import Decision, Enforcement
from forewarn.schemas.ids import AlarmOrigin, alarm_id, alarm_origin, intervention_id
from forewarn.schemas.records import Alarm, ExplainedIntervention, Intervention, Verdict
from forewarn.serving.policy.policy import CONTROLLER
from forewarn.serving.stages.alarm_states import TRANSITIONS, Move
from forewarn.serving.stages.decode import ERASED
from forewarn.serving.stages.run import AUDITED_STEP, AlarmLife, Alarms, Run
from forewarn.serving.stages.tasks import Allowed, Finding

EXPIRY = "deadline"
"""Who decides about a pause that nobody has answered."""


class CountedAlarm(Alarm, kw_only=True):
    """An alarm on its topic. The count lets any controller keep `max_per_run` with no memory."""

    acted: int = 0
    ended: bool = False
    """It was raised at its run's end, when nothing is left to act on."""
    warned: bool = False
    """An earlier alarm's warning cannot have been heeded yet."""
    backfill: bool = False


class Ruling(NamedTuple):
    records: Sequence[Alarm | Intervention] = ()
    refusal: str | None = None
    copy: bool = False
    """It repeats a decision that stands, as a controller may after a restart."""


def takes_finding(run: Run, attempt: int, allowed: Allowed) -> Literal["now", "later", "never"]:
    """When a finding of the auditor can become an alarm. It has one open at a time."""
    if (alarms := run.alarms) is None or (latest := alarms.latest.get(attempt)) is None:
        return "now"
    state = alarms.all[latest].state
    if _halt(alarms, attempt) or (state == "recorded" and allowed == "record"):
        return "never"
    return "later" if state in ("raised", "paused") else "now"


def approved_steps(run: Run, attempt: int) -> Collection[int]:
    return run.alarms.approved.get(attempt, ()) if run.alarms else ()


def known_steps(run: Run, attempt: int) -> Collection[int]:
    """Those that were let through, and the one that the auditor's latest alarm blames."""
    last = run.alarms.latest_of(attempt) if run.alarms else None
    blamed = [last.finding.blamed_step] if last and last.finding else []
    return [*approved_steps(run, attempt), *blamed]


def raise_alarms(run: Run, verdict: Verdict, findings: Sequence[Finding]) -> list[Alarm]:
    """A source raises one alarm on a step, whichever phase comes first."""
    alarms = run.alarms = run.alarms or Alarms()
    raised = (_raise(run, alarms, verdict, finding) for finding in findings)
    return [alarm for alarm in raised if alarm is not None]


def raise_at_end(
    run: Run, attempt: int, findings: Sequence[Finding], time: datetime
) -> Iterator[Alarm]:
    """No gate waits for these, so they leave no state that a rebuild would have to find again."""
    (fleet, run_id), steps = run.names, run.audited[attempt].steps
    for finding in findings:
        last = max(number for _, number, _ in AUDITED_STEP.iter_unpack(steps))
        name = alarm_id(origin := AlarmOrigin(fleet, run_id, attempt, last, ""), finding.source)
        if run.alarms is None or name not in run.alarms.all:
            alarm = asdict(_alarm(run, name, origin, finding, time))
            yield CountedAlarm(**alarm, ended=True, backfill=run.audited[attempt].backfill)


def take_decision(run: Run, origin: AlarmOrigin, decision: Decision, time: datetime) -> Ruling:
    """`time` is its record's, so that a rebuild gives a pause the same deadline."""
    alarms = run.alarms = run.alarms or Alarms()
    name, action = decision.alarm_id or "", decision.action
    life = alarms.all.setdefault(name, AlarmLife(origin.attempt, origin.step))
    refusal = None
    if decision.mode == "shadow" or action == "none" or action == "notify":
        _move(alarms, name, "record")
    elif life.state == "answered":
        refusal = f"that pause was already answered: {_told(life)}"
        if action == "stop" and not alarms.stop:
            refusal += ". To stop the run all the same, use `forewarn decide --run RUN_ID stop`"
        return Ruling((), refusal, action in life.actions)
    elif action in life.actions:
        return Ruling((), f"that alarm has had its {action}: choose another action", True)
    elif refusal := _too_late(alarms, life, action, decision.by):
        # It is recorded as `none`, so that no actuator acts on it.
        _move(alarms, name, "record")
        reason = f"{action} came too late, since {refusal}"
        decision = replace(decision, action="none", reason=reason)
    else:
        life.actions += (action,)
        life.by, life.reason = decision.by, decision.reason
        life.mode, life.arm = decision.mode, decision.arm
        _act(alarms, name, action, time)
    recorded = _intervention(run, origin.attempt, decision, "requested", time)
    return Ruling([recorded, *_raise_withheld(run, alarms, time)], refusal)


def expire(
    run: Run, name: str, action: Literal["stop", "resume"], time: datetime
) -> Sequence[Alarm | Intervention]:
    """Ends a pause at its deadline, unless it has had its answer meanwhile."""
    if (alarms := run.alarms) is None or name not in alarms.pauses:
        return ()
    life, (fleet, run_id) = alarms.all[name], run.names
    pause = Decision(
        run_id=run_id,
        alarm_id=name,
        action="pause",
        by=EXPIRY,
        reason="nobody answered the pause before its deadline",
        mode=life.mode,
        arm=life.arm,
    )
    _move(alarms, name, "expire")
    origin = AlarmOrigin(fleet, run_id, life.attempt, life.step, "")
    ruling = take_decision(run, origin, replace(pause, action=action), time)
    return [_intervention(run, life.attempt, pause, "expired", time), *ruling.records]


def take_enforcement(run: Run, attempt: int, told: Enforcement, time: datetime) -> Intervention:
    """What an agent says moves nothing, but that it need not be warned again."""
    alarms, name = run.alarms, told.alarm_id or ""
    if told.action == "warn" and alarms and name in alarms.open and is_warning(alarms.all[name]):
        del alarms.open[name]
    return _intervention(run, attempt, told, told.state, time)


def is_warning(life: AlarmLife) -> bool:
    return life.actions[-1:] == ("warn",)


def erase(alarms: Alarms) -> None:
    """Its pauses and its stop stand."""
    for life in alarms.all.values():
        life.reason = None
        life.finding = life.finding and replace(life.finding, reason=ERASED, agent=None)
    alarms.withheld = [
        (replace(verdict, cause=None), replace(finding, reason=ERASED, agent=None))
        for verdict, finding in alarms.withheld
    ]


def _raise(run: Run, alarms: Alarms, verdict: Verdict, finding: Finding) -> Alarm | None:
    attempt, step = verdict.attempt, verdict.step if _is_capped(finding) else finding.blamed_step
    origin = AlarmOrigin(*run.names, attempt, step, "")
    name = alarm_id(origin, finding.in_id or finding.source)
    if (life := alarms.all.get(name)) is not None and life.finding is not None:
        return None
    if finding.by_auditor:
        when = takes_finding(run, attempt, finding.allowed)
        if when == "later":
            # Each gated call gets its own alarm, so that approving one releases no other.
            alarms.withheld = [w for w in alarms.withheld if _outlasts(w[0], verdict)]
            alarms.withheld.append((verdict, finding))
        if when != "now" or _is_settled(alarms, attempt, finding):
            return None
        alarms.latest[attempt] = name
    elif finding.by_check:
        latest = alarms.of_checks.setdefault(attempt, {})
        if _halt(alarms, attempt) or _is_told(
            alarms.all.get(latest.get(finding.source, "")), finding
        ):
            return None
        latest[finding.source] = name
    # Those that wait for their decisions count too, or alarms side by side would pass the cap.
    waiting = (alarms.all[other] for other in alarms.open) if _is_capped(finding) else ()
    acted = alarms.acted + sum(
        one.state == "raised" and one.finding is not None and one.finding.allowed == "act"
        for one in waiting
    )
    warned = _is_capped(finding) and finding.allowed == "act" and _is_warned(alarms, attempt, step)
    if life is None:
        life = alarms.all[name] = AlarmLife(attempt, step, since=verdict.time.timestamp())
        alarms.open[name] = None
    life.finding, life.gated = finding, verdict.phase == "pending" and step == verdict.step
    alarm = _alarm(run, name, origin, finding, verdict.time)
    if finding.by_auditor:
        alarm.score, alarm.bundle = verdict.score, verdict.bundle
        alarm.calibrated = verdict.calibrated
    backfill = attempt in run.audited and run.audited[attempt].is_backfill(verdict.phase)
    if acted or warned or backfill:
        return CountedAlarm(**asdict(alarm), acted=acted, warned=warned, backfill=backfill)
    return alarm


def _alarm(run: Run, name: str, origin: AlarmOrigin, finding: Finding, time: datetime) -> Alarm:
    return Alarm(
        id=name,
        fleet=origin.fleet,
        run_id=origin.run_id,
        attempt=origin.attempt,
        time=time,
        step=origin.step,
        blamed_step=finding.blamed_step,
        agent=finding.agent,
        reason=finding.reason,
        score=None,
        source=finding.source,
        bundle=None,
        calibrated=finding.budgeted,
        tags=run.tags(origin.attempt),
    )


def _is_capped(finding: Finding) -> bool:
    return finding.by_auditor or finding.by_check


def _is_warned(alarms: Alarms, attempt: int, step: int) -> bool:
    """A warning about a step that is done reaches the agent only when it has chosen its next."""
    return any(
        life.attempt == attempt
        and life.step <= step <= life.step + (not life.gated)
        and life.finding is not None
        and life.finding.allowed == "act"
        and (life.state == "raised" or is_warning(life))
        for life in alarms.all.values()
    )


def _is_told(last: AlarmLife | None, finding: Finding) -> bool:
    """A check that cannot act says its piece once. One that has acted gives the agent time."""
    if last is None or last.finding is None:
        return False
    if finding.allowed != "act":
        return last.finding.allowed == finding.allowed
    return finding.ongoing and last.finding.allowed == "act" and last.state != "recorded"


def _outlasts(withheld: Verdict, later: Verdict) -> bool:
    """Of the steps that are done, only the last waits."""
    other_call = withheld.phase == "pending" and withheld.step != later.step
    return withheld.attempt != later.attempt or other_call


def _is_settled(alarms: Alarms, attempt: int, finding: Finding) -> bool:
    """A call that was let through is not held against the run, nor is one fault told twice."""
    if finding.blamed_step in alarms.approved.get(attempt, ()):
        return True
    last = alarms.latest_of(attempt)
    return (
        finding.allowed == "notify"
        and last is not None
        and last.state == "recorded"
        and last.finding is not None
        and (last.finding.allowed, last.finding.blamed_step) == ("notify", finding.blamed_step)
    )


def _raise_withheld(run: Run, alarms: Alarms, time: datetime) -> list[Alarm]:
    """The wait for their decisions begins now, however long ago their steps were audited."""
    withheld, alarms.withheld = alarms.withheld, []
    raised = [alarm for v, finding in withheld for alarm in raise_alarms(run, v, [finding])]
    for alarm in raised:
        if (life := alarms.all[alarm.id]).state == "raised":
            life.since = time.timestamp()
    return raised


def _too_late(alarms: Alarms, life: AlarmLife, action: Move, by: str | None) -> str | None:
    halt = _halt(alarms, life.attempt)
    if halt is not None and (alarms.stop or action != "stop"):
        return f"the attempt is over: {_told(alarms.all[halt])}"
    if action == "warn" and life.state == "paused" and by == CONTROLLER:
        return "the run was paused"
    return None if action in TRANSITIONS[life.state] else f"the run was already {life.state}"


def _act(alarms: Alarms, name: str, action: Move, time: datetime) -> None:
    life = alarms.all[name]
    _move(alarms, name, action)
    by_auditor = life.finding is not None and life.finding.by_auditor
    alarms.acted += life.finding is not None and _is_capped(life.finding) and life.by == CONTROLLER
    if action == "pause":
        life.since = time.timestamp()
    elif action in ("resume", "warn"):
        if life.gated and (by_auditor or action == "resume"):
            alarms.approved.setdefault(life.attempt, []).append(life.step)
        if by_auditor:  # what the run did before this is what was forgiven
            alarms.withheld = [w for w in alarms.withheld if w[0].phase == "pending"]
    else:
        if action == "stop":
            alarms.stop = name
        else:
            alarms.rollbacks[life.attempt] = name
        for other, paused in alarms.pauses.items():
            if _halt(alarms, paused.attempt):
                _move(alarms, other, "overtake")


def _move(alarms: Alarms, name: str, move: Move) -> None:
    life = alarms.all[name]
    if move in TRANSITIONS[life.state]:
        life.state = TRANSITIONS[life.state][move]
        if move in ("pause", "warn"):
            alarms.open[name] = None
        else:
            alarms.open.pop(name, None)


def _halt(alarms: Alarms, attempt: int) -> str | None:
    return alarms.stop or alarms.rollbacks.get(attempt)


def _told(life: AlarmLife) -> str:
    return life.actions[-1] + (f" by {life.by}" if life.by else "")


def _intervention(
    run: Run,
    attempt: int,
    answer: Decision | Enforcement,
    state: Literal["requested", "enforced", "failed", "expired"],
    time: datetime,
) -> Intervention:
    (fleet, run_id), alarm = run.names, answer.alarm_id or ""
    record = ExplainedIntervention(
        id=intervention_id(alarm, answer.action, state),
        fleet=fleet,
        run_id=run_id,
        attempt=attempt,
        time=time,
        alarm_id=alarm,
        action=answer.action,
        state=state,
        reason=answer.reason,
        tags=run.tags(attempt),
    )
    if isinstance(answer, Decision):
        record.by, record.mode, record.arm = answer.by, answer.mode, answer.arm
    life = run.alarms.all.get(alarm) if run.alarms else None
    if life and (found := life.finding):
        record.source, record.step, record.blamed_step = found.source, life.step, found.blamed_step
        record.agent, record.alarm_reason = found.agent, found.reason
    elif record.by == CONTROLLER and (origin := alarm_origin(alarm)):
        record.source, record.step, record.alarm_reason = origin.source, origin.step, record.reason
    return record
