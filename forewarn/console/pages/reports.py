"""The pages of `forewarn report` and `forewarn pilot report`."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from forewarn.console.figures import Figure, Job
from forewarn.console.sources import Facts, Sources
from forewarn.history.period import Period, Time, period_of
from forewarn.history.reports.versions import By
from forewarn.schemas.fields import Fleet, Label
from forewarn.training.pilot import live
from forewarn.training.reports import failure_groups, versions
from forewarn.training.reports.fleet import STEP_WORDS, FleetReport, fleet_reports

_T = TypeVar("_T")

GROUPS = 30
VERSIONS = 20
_FLEET_QUERIES = 5


class Filter(Struct):
    fleet: Fleet
    since: Time | None = None
    until: Time | None = None


class FailuresFilter(Filter):
    limit: Annotated[int, Meta(ge=1, le=1_000)] = GROUPS


class VersionsFilter(Filter):
    by: By | None = None
    """By default `agent_version`, or `model` where the runs differ only in that."""
    against: Label | None = None


class PilotFilter(Struct):
    fleet: Fleet
    since: Time | None = None


async def show_fleet(sources: Sources, asked: Filter) -> Facts:
    def report(job: Job, period: Period) -> list[FleetReport]:
        return fleet_reports(job.ask, sources.budgets(), asked.fleet, period)

    figure = await _figure(sources, "fleet", asked, report, _FLEET_QUERIES)
    return {"figure": figure, "step_words": STEP_WORDS}


async def show_failures(sources: Sources, asked: FailuresFilter) -> Facts:
    def groups(job: Job, period: Period) -> list[failure_groups.FailureGroup]:
        report = failure_groups.REPORT
        return report.rows(job.ask(report.sql(asked.fleet, period)))

    return {"figure": await _figure(sources, "failures", asked, groups)}


async def show_versions(sources: Sources, asked: VersionsFilter) -> Facts:
    def compare(job: Job, period: Period) -> tuple[By, list[versions.Version]]:
        def rows(by: By, against: str | None) -> list[versions.Version]:
            report = versions.report(by, against)
            return report.rows(job.ask(report.sql(asked.fleet, period)))

        by = asked.by or "agent_version"
        if _named(found := rows(by, asked.against)) < 2 and not (asked.by or asked.against):
            job.queries += 1
            if _named(models := rows("model", None)) > _named(found):
                return "model", models
        return by, found

    figure = await _figure(sources, ("versions", asked.by, asked.against), asked, compare)
    return {"figure": figure, "most": VERSIONS, "margin": versions.MARGIN}


async def show_pilot(sources: Sources, asked: PilotFilter) -> Facts:
    def pilot(job: Job, period: Period) -> tuple[live.LiveReport, str | None]:
        report = live.report(job.ask(live.sql(asked.fleet, period.since)))
        return report, None if report.runs else live.why_none(job.ask, asked.fleet)

    return {"figure": await _figure(sources, "pilot", Filter(asked.fleet, asked.since), pilot)}


def _named(rows: list[versions.Version]) -> int:
    return sum(row.agent_version is not None for row in rows)


async def _figure(
    sources: Sources,
    name: object,
    asked: Filter,
    work: Callable[[Job, Period], _T],
    queries: int = 1,
) -> Figure[_T]:
    period, lane = period_of(asked.since, asked.until), sources.lanes.reports
    await sources.need_runs(asked.fleet)
    key = name, asked.fleet, period
    return await sources.report(lane, key, lambda job: work(job, period), queries=queries)
