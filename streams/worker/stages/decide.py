"""The fourth stage: findings, decisions and timers become alarms, interventions and answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from forewarn.schemas.events import Decision
from forewarn.schemas.records import Alarm, Intervention
from forewarn.serving.policy.policy import Policies, Policy
from forewarn.serving.stages import decide, gate
from forewarn.serving.stages.run import Run
from forewarn.streams.asks import Reply
from forewarn.streams.deadlines import Deadlines
from forewarn.streams.worker.runs import Runs
from forewarn.streams.worker.stages.messages import (
    Answer,
    Expiry,
    Output,
    Question,
    Refusal,
    Replied,
)
from forewarn.streams.worker.timers import Timer


@dataclass(slots=True)
class _Call:
    question: Question
    run: Run
    told: bool = False


class DecideStage:
    def __init__(self, runs: Runs, policies: Policies) -> None:
        self.calls: dict[str, list[_Call]] = {}
        """By run. None outlasts the worker: a call that loses its answer is made again."""
        self.paused: set[str] = set()
        self._runs, self._policies = runs, policies
        self._timed_by: Mapping[str, Policy] | None = None
        self._pauses: Deadlines[tuple[Any, ...]] = Deadlines()
        self._reviews: Deadlines[str] = Deadlines()

    def take(self, run: Run, work: Question | Answer | Expiry, now: float) -> Sequence[Output]:
        """A question is answered by the next `review`."""
        if isinstance(work, Question):
            self.calls.setdefault(run.key, []).append(_Call(work, run))
            return ()
        outputs: Sequence[Output]
        if isinstance(work, Expiry):
            outputs = decide.expire(run, *work)
        elif isinstance(work.event, Decision):
            outputs = _take_decision(run, work.event, work)
        else:
            outputs = [decide.take_enforcement(run, work.origin.attempt, work.event, work.time)]
        for output in outputs:
            if isinstance(output, Intervention):  # history orders them by this one clock
                output.time = datetime.fromtimestamp(now, UTC)
        self.time_pauses(run)
        return outputs

    def review(self, run: Run, now: float) -> list[Output]:
        """Answers the run's calls that can now be answered."""
        calls = [call for call in self.calls.pop(run.key, ()) if call.question.ends > now]
        policy, asking = self._policies.of(run.names[0]), {call.question.step for call in calls}
        replies: list[Output] = []
        left, again = [], float("inf")
        for call in calls:
            ask, attempt, step, conflict, ends, unchecked = call.question
            found = gate.answer(run, attempt, step, policy, now, conflict=conflict, asking=asking)
            unchanged = found is not None and found.is_still(ask.paused_by)
            if found is not None and not (unchanged and call.told):
                replies.append(Replied(ask, Reply(answer=found, unchecked=unchecked)))
                call.told = True
            if found is None or unchanged:
                call.run = run
                left.append(call)
                again = min(again, ends if found else now + gate.SHADOW_WAIT_SECONDS)
        if left:
            self.calls[run.key] = left
            self._reviews.set(run.key, again)
        return replies

    def review_due(self, now: float) -> list[Output]:
        keys = [key for key in self._reviews.pop_due(now) if key in self.calls]
        runs = (self._runs.live.get(key) or self.calls[key][0].run for key in keys)
        return [reply for run in runs for reply in self.review(run, now)]

    def time_pauses(self, run: Run) -> None:
        pauses = run.alarms.pauses if run.alarms else {}
        (self.paused.add if pauses else self.paused.discard)(run.key)
        seconds = self._policies.of(run.names[0]).pause_seconds
        for name, life in pauses.items():
            self._pauses.set((run.key, name), life.since + seconds)

    def due_timers(self, now: float) -> list[Timer]:
        live, timers = self._runs.live, []
        if self._timed_by is not self._policies.fleets:  # `pause_seconds` may have been edited
            self._timed_by = self._policies.fleets
            for key in list(self.paused):
                self.time_pauses(live[key])
        for key, name in self._pauses.pop_due(now):
            if (run := live.get(key)) and run.alarms and (life := run.alarms.pauses.get(name)):
                action, at = self._policies.of(run.names[0]).on_expiry, (*run.names, life.attempt)
                timers.append(Timer(type="pause", run=at, alarm_id=name, action=action))
        return timers


def _take_decision(run: Run, decision: Decision, answer: Answer) -> Sequence[Output]:
    rolled_back = run.alarms is not None and answer.origin.attempt in run.alarms.rollbacks
    if answer.ended and not (run.is_paused or run.is_stopped or rolled_back):
        ruling = decide.Ruling((), "the run has ended")
    else:
        ruling = decide.take_decision(run, answer.origin, decision, answer.time)
    records, refusal, copy = ruling
    if answer.ask is not None:  # a person hears of a refusal, which then leaves no record
        kept = [record for record in records if isinstance(record, Alarm) or not refusal]
        pauses = len(run.alarms.pauses) if run.alarms else 0
        reply = Reply(refusal=refusal, alarm_id=decision.alarm_id, pauses=pauses)
        return [*kept, Replied(answer.ask, reply)]
    return records if records or copy else [Refusal(refusal or "")]
