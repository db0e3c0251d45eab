"""What the pages read: history, the bundles, and figures that were worked out before."""

import asyncio
import copy
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, Self, TypeVar

from forewarn.access.grants import NOBODY, Grant
from forewarn.console.figures import Figure, Figures, Job
from forewarn.gateway.http import Refused
from forewarn.gateway.reading import Lane, Lanes
from forewarn.history.activity import FleetSeen, fleets_seen, has_runs
from forewarn.history.dead_letter_list import DeadLetterCount, count_dead_letters
from forewarn.schemas.topics import Topics
from forewarn.serving.catalogue import Catalogue
from forewarn.serving.manifest import Manifest
from forewarn.serving.store import BundleStore
from forewarn.training.drift import Budgets

_T = TypeVar("_T")

Facts = dict[str, Any]
"""What a page's template is given."""
MOMENT_SECONDS = 0.3
"""How long a page waits for a figure that it can do without, or whose progress it shows."""


class NoRuns(Exception):
    """History has none that the reader may see."""


class Sources:
    def __init__(
        self,
        lanes: Lanes,
        topics: Topics,
        store: BundleStore,
        auditor: Path | None,
        drift_days: float,
    ) -> None:
        self.lanes, self.topics, self.store, self.drift_days = lanes, topics, store, drift_days
        self.figures = Figures(lanes.pages)
        self.grant = NOBODY
        self._auditor = auditor
        self._catalogue = Catalogue(store, auditor)

    def within(self, grant: Grant) -> Self:
        """As the holder of a token sees them."""
        other = copy.copy(self)
        other.grant, other.lanes = grant, self.lanes.within(grant.fleets)
        return other

    async def need_runs(self, fleet: str | None) -> None:
        if await self.lanes.pages.look_up(lambda history: has_runs(history, fleet)):
            return
        if fleet is None or not await self.lanes.pages.look_up(has_runs):
            raise NoRuns
        raise no_such_fleet(fleet)

    async def seen(self, wait: float = MOMENT_SECONDS) -> Figure[list[FleetSeen]]:
        lane = self.lanes.searches
        return await self.figures.get(lane, "seen", lambda job: fleets_seen(job.history), wait=wait)

    async def dead_letters(self) -> Figure[DeadLetterCount]:
        def count(job: Job) -> DeadLetterCount:
            return count_dead_letters(job.history)

        return await self.figures.get(self.lanes.pages, "dead letters", count, wait=MOMENT_SECONDS)

    async def report(
        self, lane: Lane, key: Hashable, work: Callable[[Job], _T], **options: Any
    ) -> Figure[_T]:
        """For a page that shows the work's progress."""
        figure = await self.figures.get(lane, key, work, wait=MOMENT_SECONDS, **options)
        return await self.figures.followed(figure)

    async def serving(self, fleets: Iterable[str]) -> Figure[dict[str, str | None]]:
        """Their bundles' ids."""
        names = tuple(fleets)

        def ids(_: Job) -> dict[str, str | None]:
            return self._catalogue.serving(names)

        return await self.figures.get(self.lanes.bundles, ("serving", names), ids)

    async def manifests(self, bundles: Iterable[str | None]) -> dict[str, Manifest | None]:
        async def one(bundle: str) -> Manifest | None:
            lane, key = self.lanes.bundles, ("manifest", bundle)
            return (await self.figures.get(lane, key, lambda _: self._catalogue.of(bundle))).value

        names = list(dict.fromkeys(filter(None, bundles)))
        return dict(zip(names, await asyncio.gather(*map(one, names)), strict=True))

    def budgets(self) -> Budgets:
        return Budgets(self.store, self._auditor)

    def budget_of(self, fleet: str) -> float | None:
        """Of the bundle that serves it. This blocks."""
        bundle = self._catalogue.serving([fleet])[fleet]
        promise = self.budgets().of(bundle) if bundle else None
        return promise.far if promise else None


def no_such_fleet(fleet: str) -> Refused:
    return Refused(404, f"history has no fleet named “{fleet}”")
