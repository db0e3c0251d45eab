"""Each fleet's bundle, and the figures of the runs that began in a span of time."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from forewarn.console.figures import WAIT_SECONDS, Job
from forewarn.console.sources import Facts, Sources
from forewarn.history import alarm_counts
from forewarn.history.activity import Activity, FleetSeen, activity
from forewarn.history.pauses import open_pauses
from forewarn.history.store import History
from forewarn.schemas.fields import Fleet
from forewarn.training.drift import Budgets, Counts, Drift, assess

SHOWN = 20

SpanName = Literal["1h", "24h", "7d", "30d"]


class TimeSpan(NamedTuple):
    words: str
    seconds: int
    """Of one period."""
    periods: int

    def starts(self) -> list[datetime]:
        """Of its periods. The last is under way."""
        last = int(time.time()) // self.seconds
        slots = range(last - self.periods + 1, last + 1)
        return [datetime.fromtimestamp(slot * self.seconds, UTC) for slot in slots]


SPANS: dict[SpanName, TimeSpan] = {
    "1h": TimeSpan("1 hour", 120, 30),
    "24h": TimeSpan("24 hours", 3_600, 24),
    "7d": TimeSpan("7 days", 6 * 3_600, 28),
    "30d": TimeSpan("30 days", 86_400, 30),
}


class Work(NamedTuple):
    total: Activity
    periods: list[Activity]
    starts: list[datetime]


class FalseAlarms(NamedTuple):
    """Of one agent version under one bundle."""

    total: Drift
    rates: list[float | None]


class Filter(Struct):
    fleet: Fleet | None = None
    span: SpanName | None = None


async def show(sources: Sources, asked: Filter) -> Facts:
    await sources.need_runs(asked.fleet)
    known = await sources.seen(WAIT_SECONDS)
    seen = [one for one in known.value or () if asked.fleet in (None, one.fleet)]
    facts: Facts = {"known": known, "spans": SPANS, "shown": [], "span": asked.span or "24h"}
    if not seen:
        return facts
    shown = sorted(seen[:SHOWN], key=lambda fleet: fleet.fleet)
    names, name = [one.fleet for one in shown], asked.span or usual_span(seen)
    span, lane, get = SPANS[name], sources.lanes.figures, sources.figures.get

    def rates(job: Job) -> dict[str, list[FalseAlarms]]:
        return false_alarms(job, sources.budgets(), asked.fleet, span)

    done, drift, pauses, serving = await asyncio.gather(
        get(lane, ("work", *names, name), lambda job: work(job.history, names, span)),
        get(lane, ("false alarms", asked.fleet, name), rates),
        sources.lanes.pages.look_up(open_pauses),
        sources.serving(names),
    )
    manifests = await sources.manifests((serving.value or {}).values())
    facts |= {"shown": shown, "span": name, "hidden": len(seen) - len(shown), "pauses": pauses}
    return facts | {"work": done, "drift": drift, "serving": serving, "manifests": manifests}


def usual_span(seen: Sequence[FleetSeen]) -> SpanName:
    """An hour while that shows everything, and else the shortest from a day up that shows a run."""
    if datetime.now(UTC) - min(fleet.first for fleet in seen) < timedelta(minutes=58):
        return "1h"
    last = max(fleet.last for fleet in seen)
    return next((n for n, span in SPANS.items() if n != "1h" and span.starts()[0] <= last), "30d")


def work(history: History, fleets: Sequence[str], span: TimeSpan) -> dict[str, Work]:
    starts = span.starts()
    rows = activity(history, list(fleets), starts[0], span.seconds, span.periods)
    found = {(row.fleet, row.period): row for row in rows}
    return {
        fleet: Work(
            found.get((fleet, -1), Activity()),
            [found.get((fleet, period), Activity()) for period in range(span.periods)],
            starts,
        )
        for fleet in fleets
    }


def false_alarms(
    job: Job, budgets: Budgets, fleet: str | None, span: TimeSpan
) -> dict[str, list[FalseAlarms]]:
    """By fleet, and there with the most runs first."""
    starts = [round(start.timestamp()) for start in span.starts()]
    rows = job.ask(alarm_counts.by_period_sql(fleet, span.starts()[0], span.seconds))
    drifts = {
        (c.fleet, c.agent_version, c.bundle, c.period): assess(c, budgets.of(c.bundle))
        for c in msgspec.json.Decoder(Counts).decode_lines(rows)
    }
    rates = {key: drift.rate for key, drift in drifts.items()}
    found: dict[str, list[FalseAlarms]] = {}
    for total in (drift for key, drift in drifts.items() if not key[-1]):
        own = [rates.get((total.fleet, total.agent_version, total.bundle, at)) for at in starts]
        found.setdefault(total.fleet, []).append(FalseAlarms(total, own))
    return found
