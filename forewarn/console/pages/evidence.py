"""The pilots, the bundles that serve with their real false-alarm rates, and the promotions."""

import asyncio
import contextlib
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import Struct

from forewarn.console.figures import WAIT_SECONDS, Job
from forewarn.console.sources import Facts, NoRuns, Sources, no_such_fleet
from forewarn.history.activity import has_runs, piloted_fleets
from forewarn.schemas.fields import Fleet
from forewarn.serving.store import Promotion
from forewarn.training import drift
from forewarn.training.pilot import live

if TYPE_CHECKING:
    from forewarn.training.retraining.contest import Contest

PILOTS = 10
CHANGES = 20


class Filter(Struct):
    fleet: Fleet | None = None


class Change(NamedTuple):
    promotion: Promotion
    contest: "Contest | None"


async def show(sources: Sources, asked: Filter) -> Facts:
    fleet, lanes, get = asked.fleet, sources.lanes, sources.figures.get

    def rates(job: Job) -> list[drift.Drift]:
        return drift.measure(job.ask, sources.budgets(), sources.drift_days, fleet)

    changes = await get(lanes.bundles, ("changes", fleet), lambda _: _changes(sources, fleet))
    promoted = [change.promotion.fleet for change in changes.value or ()]
    if not await lanes.pages.look_up(lambda history: has_runs(history, fleet)) and not promoted:
        raise no_such_fleet(fleet) if fleet else NoRuns
    known, pilots, measured = await asyncio.gather(
        sources.seen(WAIT_SECONDS),
        get(lanes.figures, ("pilots", fleet), lambda job: _pilots(job, fleet)),
        get(lanes.figures, ("drift", fleet), rates),
    )
    names = [fleet] if fleet else [*(seen.fleet for seen in known.value or ()), *promoted]
    serving = await sources.serving(dict.fromkeys(names))
    served: dict[str, list[str]] = {}
    for name, bundle in (serving.value or {}).items():
        served.setdefault(bundle or "", []).append(name)
    changed = (b for c, _ in changes.value or () for b in (c.bundle, c.shadow))
    manifests = await sources.manifests(
        [*filter(None, dict.fromkeys([*served, *changed]))][:CHANGES]
    )
    facts = {"pilots": pilots, "changes": changes, "serving": serving, "served": served}
    return facts | {"manifests": manifests, "measured": measured, "days": sources.drift_days}


def _pilots(job: Job, fleet: str | None) -> dict[str, live.LiveReport]:
    fleets = piloted_fleets(job.history, PILOTS) if fleet is None else [fleet]
    reports = {name: live.report(job.ask(live.sql(name))) for name in sorted(fleets)}
    return {name: report for name, report in reports.items() if report.runs}


def _changes(sources: Sources, fleet: str | None) -> list[Change]:
    """The latest first."""
    shown = (p for p in sources.store.promotions(fleet) if sources.grant.covers(p.fleet))
    promotions = sorted(shown, key=lambda record: record.time, reverse=True)
    return [Change(promotion, _contest(promotion)) for promotion in promotions[:CHANGES]]


def _contest(promotion: Promotion) -> "Contest | None":
    if promotion.evidence:
        from forewarn.training.retraining.contest import Contest

        with contextlib.suppress(msgspec.ValidationError):  # a program may store its own
            return msgspec.convert(promotion.evidence, Contest)
    return None
