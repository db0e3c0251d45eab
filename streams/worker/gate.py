"""The worker's side of the gate: what a step is told, and the calls that wait to be told."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import cast

from forewarn.schemas.events import Decision
from forewarn.schemas.gate import GateAction, GateAnswer
from forewarn.schemas.ids import alarm_origin
from forewarn.streams.acting.policy import Policies, Policy
from forewarn.streams.asks import Ask, Reply
from forewarn.streams.roles import CONTROLLER
from forewarn.streams.worker.findings import Findings
from forewarn.streams.worker.orders import Orders
from forewarn.streams.worker.run import Question, Run

SHADOW_WAIT_SECONDS = 0.5
"""In shadow mode only a user's own controller can act, so a call waits no longer for a decision."""

_CONTINUE = GateAnswer()
_MOST_NAMED = 5


@dataclass(slots=True)
class _Call:
    question: Question
    ends: float
    told: bool = False


class Gate:
    """Nothing here outlasts the worker: a call that loses its answer is made again."""

    def __init__(self, policies: Policies, send: Callable[[Ask, Reply], None]) -> None:
        self._policies = policies
        self._send = send
        self._calls: dict[Run, list[_Call]] = {}

    def ask(self, run: Run, question: Question) -> None:
        """After all that came before it in the run's log has been audited."""
        ends = time.monotonic() + question.ask.seconds
        self._calls.setdefault(run, []).append(_Call(question, ends))
        self.review(run)

    def review(self, run: Run) -> None:
        """Answers the run's calls that can now be answered."""
        calls, now = self._calls.pop(run, []), time.monotonic()
        calls = [call for call in calls if call.ends > now]
        steps, left = {call.question.step for call in calls}, []
        for call in calls:
            question, policy = call.question, self._policies.of(run.key[0])
            ask = question.ask
            # Starting another attempt must not be a way for an agent to resume itself.
            held = run if run.is_held else next((r for r in question.ordered if r.is_held), run)
            unfit = _unfit(run, question, policy) if held is run else None
            found = unfit or _answer(held, question.step, steps, policy)
            unchanged = found is not None and found.is_still(ask.paused_by)
            if found is not None and not (unchanged and call.told):
                self._send(ask, Reply(answer=found))
                call.told = True
            if found is None or unchanged:
                left.append(call)
        if left:
            self._calls[run] = left

    def review_all(self) -> None:
        for run in list(self._calls):
            self.review(run)


def _unfit(run: Run, question: Question, policy: Policy) -> GateAnswer | None:
    """The answer to a call that the usual way cannot guard."""
    cause = None
    if question.reused:
        cause = "another call was checked under this step's number: give each run its own run_id"
    elif question.kept:
        return None
    for found in run.findings.by_id.values() if run.findings and not question.kept else ():
        if policy.response_to(found.raised.source) in ("pause", "rollback", "stop"):
            cause = f"{found.raised.reason}, and a worker at its limit of open runs can hold none"
    if cause is None:
        return _CONTINUE
    return GateAnswer("continue" if policy.mode == "shadow" else "stop", reason=cause)


def _answer(run: Run, step: int, asking: Collection[int], policy: Policy) -> GateAnswer | None:
    """The strictest order. None while an alarm of the run waits for its decision."""
    if run.orders is None and run.findings is None:
        return _CONTINUE
    orders, findings = run.orders or Orders(), run.ensure_findings()
    if orders.halt is not None:
        return _telling([orders.halt], findings)
    if orders.pauses:
        own_first = sorted(orders.pauses, key=lambda alarm: _raised_at(alarm) != step)
        ends = max(pause.since for pause in orders.pauses.values()) + policy.pause_seconds
        decisions = [orders.pauses[alarm].decision for alarm in own_first]
        return _telling(decisions, findings, round(max(0.0, ends - time.time()), 3))
    for alarm in findings.by_id.keys() - orders.decided:
        waited = time.monotonic() - findings.by_id[alarm].since
        if policy.mode != "shadow" or waited < SHADOW_WAIT_SECONDS:
            return None
    if step in findings.withheld and any(isinstance(w, Decision) for w, _, _ in run.queue):
        return None  # that decision may give the step an alarm of its own
    # A warning goes out with one step: its own if that is asking, and else the first that does.
    for alarm in orders.warnings.keys() - findings.warned_at.keys():
        findings.warned_at[alarm] = own if (own := _raised_at(alarm)) in asking else step
    warnings = [d for alarm, d in orders.warnings.items() if findings.warned_at[alarm] == step]
    return _telling(warnings, findings) if warnings else _CONTINUE


def _telling(
    decisions: Sequence[Decision], findings: Findings, expires_in: float | None = None
) -> GateAnswer:
    alarms = tuple(decision.alarm_id or "" for decision in decisions)
    sentences = [_sentence(decision, findings) for decision in decisions[:_MOST_NAMED]]
    return GateAnswer(
        action=cast(GateAction, decisions[0].action),
        alarm_id=alarms[0],
        reason="\n".join(sentences),
        alarm_ids=alarms[:100],
        blamed_step=_blamed(alarms[0], findings),
        expires_in=expires_in,
    )


def _sentence(decision: Decision, findings: Findings) -> str:
    found = findings.by_id.get(alarm := decision.alarm_id or "")
    reasons = [found.raised.reason] if found else []
    if decision.reason and not (found and decision.by == CONTROLLER):
        reasons.append(f"{decision.by or 'The decision'} says: {decision.reason[:2_000]}")
    return f"Step {_blamed(alarm, findings)} raised an alarm: {'. '.join(reasons) or 'no reason'}"


def _blamed(alarm: str, findings: Findings) -> int:
    found = findings.by_id.get(alarm)
    return found.raised.blamed_step if found else _raised_at(alarm)


def _raised_at(alarm: str) -> int:
    origin = alarm_origin(alarm)
    return origin.step if origin else 0
