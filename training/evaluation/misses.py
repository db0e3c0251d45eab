"""The runs that an auditor got most wrong. Only these keep any of their text."""

from bisect import insort
from typing import Literal

from msgspec import Struct

from forewarn.serving.audit import RunAudit
from forewarn.serving.quotes import excerpt, quote_step
from forewarn.training.metrics import Judged

MOST = 10

Kind = Literal["no_alarm", "false_alarm", "wrong_step"]


class Quote(Struct, frozen=True):
    step: int
    text: str | None
    reason: str | None


class Miss(Struct, frozen=True, kw_only=True):
    run_id: str
    fleet: str
    attempt: int
    source: str | None
    task: str
    steps: int
    unaudited: int
    score: float
    decisive: Quote | None
    blamed: Quote | None


class WorstMisses:
    """Failed runs by their lowest score, false alarms by their highest, wrong steps by distance."""

    def __init__(self) -> None:
        self._kept: dict[Kind, list[tuple[float, Miss]]] = {
            "no_alarm": [],
            "false_alarm": [],
            "wrong_step": [],
        }

    def consider(self, audit: RunAudit, run: Judged) -> None:
        if run.blamed_step is None:
            if run.failed and run.scored:
                self._keep("no_alarm", run.score, audit, run)
        elif not run.failed:
            self._keep("false_alarm", -run.score, audit, run)
        elif run.decisive_step not in (None, run.blamed_step):
            self._keep("wrong_step", -abs(run.blamed_step - (run.decisive_step or 0)), audit, run)

    def lists(self) -> dict[Kind, list[Miss]]:
        return {kind: [miss for _, miss in kept] for kind, kept in self._kept.items()}

    def _keep(self, kind: Kind, rank: float, audit: RunAudit, run: Judged) -> None:
        kept = self._kept[kind]
        if len(kept) < MOST or rank < kept[-1][0]:
            insort(kept, (rank, _miss(audit, run)), key=lambda pair: pair[0])
            del kept[MOST:]


def _miss(audit: RunAudit, judged: Judged) -> Miss:
    run, alarm = audit.run, audit.alarm
    outcome = run.outcome

    def quote(number: int | None, reason: str | None) -> Quote | None:
        if number is None:
            return None
        text = next((quote_step(step) for step in run.steps if step.step == number), None)
        return Quote(number, text, excerpt(reason, 400) if reason else None)

    return Miss(
        run_id=run.start.run_id,
        fleet=run.start.fleet,
        attempt=run.start.attempt,
        source=outcome.source if outcome else None,
        task=excerpt(run.start.task, 200),
        steps=judged.length,
        unaudited=judged.unaudited,
        score=judged.score,
        decisive=quote(judged.decisive_step, outcome.reason if outcome else None),
        blamed=quote(judged.blamed_step, alarm.reason if alarm else None),
    )
