"""`forewarn review`: the runs with no outcome, in the order in which their labels teach most."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from forewarn.history.attempts import Ask
from forewarn.history.unlabelled import unlabelled
from forewarn.serving.audit import RunAudit
from forewarn.training.labels import has_outcome


class Candidate(NamedTuple):
    fleet: str
    run_id: str
    attempt: int
    group: str
    score: float
    alarm: str | None
    """The source of its first."""
    why: str = ""


def from_audits(audits: Iterable[RunAudit]) -> tuple[list[Candidate], Counter[str]]:
    """The runs with no outcome, and by group the number of those with one."""
    labels: Counter[str] = Counter()
    waiting = []
    for audit in audits:
        start, group = audit.run.start, audit.run.group
        if has_outcome(audit.run):
            labels[group] += 1
        elif scores := [v.score for v in audit.verdicts if v.score is not None]:
            alarm = audit.alarm.source if audit.alarm else None
            waiting.append(
                Candidate(start.fleet, start.run_id, start.attempt, group, max(scores), alarm)
            )
    return waiting, labels


def from_history(ask: Ask, fleet: str, moment: datetime) -> tuple[list[Candidate], Counter[str]]:
    """The same by the stored verdicts, as they were at that moment."""
    rows = unlabelled(ask, fleet, moment)
    waiting = [Candidate(fleet, r.run_id, r.attempt, r.task, r.score, r.alarm) for r in rows]
    return waiting, Counter({row.task: row.labels for row in rows})


def in_order(runs: Iterable[Candidate], known: Counter[str], far: float) -> list[Candidate]:
    """By turns, a run near the lowest score of the highest `far`, and one drawn by chance.

    The first kind moves the line between the outcomes. The second keeps the labelled runs close
    to a fair sample, on which a promise rests. Evidence is counted in groups, so a group gets a
    second label only when all have one.
    """
    labels, waiting = known.copy(), sorted(runs, key=lambda run: (-run.score, _lot(run)))
    line = far * len(waiting)
    places = sorted(range(len(waiting)), key=lambda place: abs(place + 0.5 - line))
    orders = {
        "its score is near the top share that the budget allows": [
            waiting[place] for place in places
        ],
        "it is drawn by chance": sorted(waiting, key=_lot),
    }
    taken: dict[Candidate, str] = {}

    def picks(order: list[Candidate]) -> Iterator[Candidate]:
        for most in itertools.count():
            yield from (run for run in order if run not in taken and labels[run.group] <= most)
            order = [run for run in order if run not in taken]

    turns = itertools.cycle([(why, picks(order)) for why, order in orders.items()])
    for why, pick in itertools.islice(turns, len(waiting)):
        taken[run := next(pick)] = why
        labels[run.group] += 1
    return [run._replace(why=why) for run, why in taken.items()]


def _lot(run: Candidate) -> bytes:
    return hashlib.sha256(repr(run[:3]).encode()).digest()
