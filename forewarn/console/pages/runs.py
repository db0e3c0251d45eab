"""The list of runs. Every count on a report's page leads here, with filters that give it."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import astuple

from forewarn.console.sources import Facts, Sources
from forewarn.history import run_list
from forewarn.history.natural import intervened
from forewarn.history.paging import BadFilter, literal
from forewarn.history.period import Time, period_of
from forewarn.history.reports import failure_groups
from forewarn.history.store import History
from forewarn.schemas.fields import Label
from forewarn.training.pilot import live

_KEY = "(fleet, run_id, attempt)"


class Filter(run_list.RunFilter, kw_only=True):
    no_natural_outcome: bool = False
    """It has no outcome, or one that followed an intervention."""
    alone: bool = False
    """No other source than `source` alarmed."""
    without: Literal["agent_version", "model"] | None = None
    group: bool = False
    """In the failure group of `source`, `group_tool` and `group_error`."""
    group_tool: Label = ""
    group_error: Label = ""
    pilot: Literal["all", "treated", "control"] | None = None
    pilot_since: Time | None = None
    count: live.Count = "drawn"
    """Of the pilot's arm."""


async def show(sources: Sources, asked: Filter) -> Facts:
    period_of(asked.since, asked.until)  # a mistake is told at once
    also = [*_conditions(asked)]

    def read(history: History) -> Facts:
        page = run_list.list_runs(history, asked, also)
        is_whole = not (asked.cursor or page.next)
        total = len(page.items) if is_whole else run_list.count_runs(history, asked, also)
        passages = run_list.passages(history, page.items, asked.words)
        return {"page": page, "total": total, "passages": passages}

    if asked.group or asked.pilot:  # these take as long as their reports
        await sources.need_runs(asked.fleet)
        lane, key = sources.lanes.reports, ("runs", astuple(asked))
        figure = await sources.report(lane, key, lambda job: read(job.history))
        return {"figure": figure, **(figure.value or {})}
    facts = await sources.lanes.searches.look_up(read)
    if not facts["total"]:
        await sources.need_runs(asked.fleet)
    return {"figure": None, **facts}


def _conditions(asked: Filter) -> Iterator[str]:
    fleet, source = asked.fleet, asked.source or ""
    if asked.no_natural_outcome:
        known = run_list.in_table("outcomes", fleet, "success IS NOT NULL")
        yield f"(NOT {known} OR (fleet, run_id) IN ({intervened(fleet)}))"
    if asked.alone:
        others = f"source NOT IN ('unaudited', {literal(source)})"
        yield f"NOT {run_list.in_table('private_alarms_by_run', fleet, others)}"
    if asked.without:
        named = f"{asked.without} != ''"
        yield f"NOT {run_list.in_table('private_starts FINAL', fleet, named)}"
    if asked.group:
        members = failure_groups.members(fleet, source, asked.group_tool, asked.group_error)
        yield f"{_KEY} IN ({members})"
    if asked.pilot:
        if fleet is None:
            raise BadFilter("a pilot belongs to one fleet: name it")
        arm = None if asked.pilot == "all" else asked.pilot
        since = period_of(asked.pilot_since, None).since
        yield f"{_KEY} IN ({live.members_sql(fleet, since, arm, asked.count)})"
