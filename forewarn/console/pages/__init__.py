"""The pages. Each module gathers what one shows, and the template of its name lays that out."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec import Struct

from forewarn.console.pages import (
    alarms,
    dead_letters,
    evidence,
    fleets,
    reports,
    review,
    rule,
    run,
    runs,
)
from forewarn.console.sources import Facts, Sources
from forewarn.history.alarm_list import AlarmFilter


class Page(NamedTuple):
    template: str
    section: str
    filters: type[Struct]
    show: Callable[[Sources, Any], Awaitable[Facts]]
    of_one_fleet: bool = False
    """Without a `fleet`, it opens on the one that was active last."""
    all_fleets: bool = False
    """It needs a token for them all."""


PAGES = {
    "": Page("fleets", "Fleets", fleets.Filter, fleets.show),
    "alarms": Page("alarms", "Alarms", AlarmFilter, alarms.show),
    "runs": Page("runs", "Runs", runs.Filter, runs.show),
    "run": Page("run", "Runs", run.Filter, run.show),
    "review": Page("review", "Review", review.Filter, review.show, True),
    "report": Page("report", "Reports", reports.Filter, reports.show_fleet, True),
    "failures": Page("failures", "Reports", reports.FailuresFilter, reports.show_failures, True),
    "versions": Page("versions", "Reports", reports.VersionsFilter, reports.show_versions, True),
    "pilot": Page("pilot", "Reports", reports.PilotFilter, reports.show_pilot, True),
    "rule": Page("rule", "Reports", rule.Filter, rule.show, True),
    "evidence": Page("evidence", "Evidence", evidence.Filter, evidence.show),
    "dead-letters": Page(
        "dead_letters", "Dead letters", dead_letters.Filter, dead_letters.show, all_fleets=True
    ),
}
