"""The runs that lack an outcome, in the order of `forewarn review`.

A queue is drawn up as of one moment, which its links carry. So it keeps its order while it is
worked through, on any gateway.
"""

from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from forewarn.console.figures import Figure, Job
from forewarn.console.sources import Facts, Sources
from forewarn.history.run_list import ListedRun, describe_runs
from forewarn.schemas.fields import Fleet
from forewarn.training import review
from forewarn.training.reports.fleet import USUAL_BUDGET

LENGTH = 100

Moment = Annotated[int, Meta(gt=0, lt=2**42)]
"""In milliseconds of Unix time."""


class Filter(Struct):
    fleet: Fleet
    queue: Moment


class Queue(NamedTuple):
    first: list[review.Candidate]
    waiting: int


class Turn(NamedTuple):
    """Where a run stands in a queue. `after` is the next that still has no outcome."""

    queue: Figure[Queue]
    number: int | None = None
    why: str = ""
    before: review.Candidate | None = None
    after: review.Candidate | None = None


async def show(sources: Sources, asked: Filter) -> Facts:
    await sources.need_runs(asked.fleet)
    queue = await _queue(sources, asked.fleet, asked.queue)
    return {"figure": queue, "rows": await _rows(sources, queue)}


async def turn(sources: Sources, fleet: str, moment: int, key: tuple[str, int]) -> Turn:
    queue = await _queue(sources, fleet, moment)
    rows = await _rows(sources, queue)
    for at, (own, _) in enumerate(rows):
        if (own.run_id, own.attempt) == key:
            later = (one for one, run in rows[at + 1 :] if run.success is None)
            return Turn(queue, at + 1, own.why, rows[at - 1][0] if at else None, next(later, None))
    return Turn(queue)


async def _queue(sources: Sources, fleet: str, moment: int) -> Figure[Queue]:
    def draw_up(job: Job) -> Queue:
        found = review.from_history(job.ask, fleet, datetime.fromtimestamp(moment / 1000, UTC))
        ordered = review.in_order(*found, sources.budget_of(fleet) or USUAL_BUDGET)
        return Queue(ordered[:LENGTH], len(ordered))

    key = "review", fleet, moment
    return await sources.report(sources.lanes.reports, key, draw_up, lasting=True)


async def _rows(sources: Sources, queue: Figure[Queue]) -> list[tuple[review.Candidate, ListedRun]]:
    """As they are now, and without those that have been erased."""
    first = queue.value.first if queue.value else []
    runs = await sources.lanes.searches.look_up(lambda h: describe_runs(h, (c[:3] for c in first)))
    found = {(run.fleet, run.run_id, run.attempt): run for run in runs}
    return [(one, found[one[:3]]) for one in first if one[:3] in found]
