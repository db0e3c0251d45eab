"""Which bundle each fleet's new runs get. It follows the store's promotions."""

import asyncio
import contextlib
import logging
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from tenacity import AsyncRetrying, retry_if_result, wait_exponential

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.bundle import Bundle
from forewarn.serving.deadlines import detached
from forewarn.serving.quotes import excerpt
from forewarn.serving.store import Promotion, StoreUnavailable
from forewarn.streams import metrics
from forewarn.streams.worker.bundles.cache import BundleCache
from forewarn.streams.worker.bundles.status import RolloutStatus

log = logging.getLogger(__name__)

FOLDER_SECONDS = 1
REMOTE_SECONDS = 10
START_SECONDS = 120
FIRST_RETRY_SECONDS = 2
LONGEST_RETRY_SECONDS = 60
_MOST_FALLBACKS = 3


@dataclass
class _Following:
    """The taking up of one fleet's latest record."""

    name: str
    task: asyncio.Task[None] = field(init=False)
    tried: asyncio.Event = field(default_factory=asyncio.Event)
    wanted: tuple[str | None, ...] = ()
    logged: set[str] = field(default_factory=set)


class BundleRouter:
    def __init__(self, cache: BundleCache, *, shadowing: bool = True) -> None:
        self.cache = cache
        self.shadows: dict[str, Bundle] = {}
        self.statuses: dict[str, RolloutStatus] = {}
        self.fault: str | None = None
        """Why the store cannot be read, if it cannot. Audits go on."""
        self._shadowing = shadowing
        self._current: dict[str, Bundle] = {}
        self._following: dict[str, _Following] = {}

    def of(self, fleet: str) -> Bundle:
        return self._current.get(fleet, self.cache.own)

    @property
    def promoted(self) -> dict[str, str]:
        """By fleet, the ids of bundles that serve in place of the worker's own."""
        return {fleet: b.id for fleet, b in self._current.items() if b is not self.cache.own}

    @property
    def outage(self) -> str | None:
        outages = (bundle.auditor.outage for bundle in (self.cache.own, *self._current.values()))
        return next(filter(None, outages), None)

    async def start(self) -> None:
        """Comes before the first audit, or a restart would pin runs to the worker's own bundle."""
        await self._look()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(START_SECONDS):
                for following in self._following.values():
                    await following.tried.wait()

    async def follow(self, in_use: Callable[[], Collection[str] | None]) -> None:
        """Until it is cancelled. `in_use` gives the ids that runs need, or None if unknown."""
        while True:
            await asyncio.sleep(FOLDER_SECONDS if self.cache.store.folder else REMOTE_SECONDS)
            await self._look()
            kept = {wanted for f in self._following.values() for wanted in f.wanted}
            kept.update(bundle.id for bundle in (*self._current.values(), *self.shadows.values()))
            if (spare := set(self.cache.ids) - kept) and (used := in_use()) is not None:
                for bundle_id in spare.difference(used):
                    self.cache.release(bundle_id)

    async def close(self) -> None:
        for following in self._following.values():
            following.task.cancel()
        await self.cache.close()

    async def _look(self) -> None:
        """A fleet whose records are gone keeps what it has: a mount that is lost looks empty."""
        try:
            listing = await asyncio.wrap_future(detached(self.cache.store.listing))
        except (ForewarnError, OSError) as error:
            metrics.BUNDLE_FAULTS.labels("store").inc()
            if self.fault is None:
                log.warning("each fleet keeps its bundle, and the worker keeps trying: %s", error)
            self.fault = str(error)
            return
        self.fault = None
        for hashed, names in listing.items():
            if (before := self._following.get(hashed)) is None or before.name != names[-1]:
                if before is not None:
                    before.task.cancel()
                following = self._following[hashed] = _Following(names[-1])
                following.task = asyncio.create_task(self._insist(following, names))

    async def _insist(self, following: _Following, names: list[str]) -> None:
        await AsyncRetrying(
            retry=retry_if_result(operator.not_),
            wait=wait_exponential(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS),
            before_sleep=lambda _: following.tried.set(),
        )(self._try, following, names)

    async def _try(self, following: _Following, names: list[str]) -> bool:
        """Past a record that cannot be read, the one before stands."""
        for name in names[: -_MOST_FALLBACKS - 2 : -1]:
            try:
                job = detached(lambda at=name: self.cache.store.record(at))  # type: ignore[misc]
                promotion = await asyncio.wrap_future(job)
            except (ForewarnError, OSError) as error:
                self._refuse(following, "a promotion cannot be read", error)
                if isinstance(error, StoreUnavailable):
                    break
            else:
                return await self._take_up(following, promotion) and name == following.name
        return False

    async def _take_up(self, following: _Following, promotion: Promotion) -> bool:
        """Says whether all of it is taken up."""
        fleet, refused, shadow_refused = promotion.fleet, None, None
        fallbacks = promotion.earlier[:_MOST_FALLBACKS] if fleet not in self._current else ()
        following.wanted = (promotion.bundle, promotion.shadow, *fallbacks)
        if (shadow := self.shadows.get(fleet)) and shadow.id != promotion.shadow:
            del self.shadows[fleet]
        try:
            self._current[fleet] = await self._working(promotion.bundle)
        except ForewarnError as error:
            refused = self._refuse(following, f"the fleet {fleet!r} keeps its bundle", error)
            for earlier in fallbacks:  # for a worker that has just started, and so has none
                with contextlib.suppress(ForewarnError):
                    self._current[fleet] = await self._working(earlier)
                    break
        following.wanted = (promotion.bundle, promotion.shadow)
        following.tried.set()
        if promotion.shadow is not None:
            try:
                if not self._shadowing:
                    raise ForewarnError("Kafka has no topic for shadow verdicts")
                self.shadows[fleet] = await self._working(promotion.shadow)
            except ForewarnError as error:
                shadow_refused = self._refuse(following, f"{fleet!r} has no shadow", error)
        self.statuses[fleet] = RolloutStatus(
            number=promotion.number,
            bundle=self.of(fleet).id,
            shadow=promotion.shadow if fleet in self.shadows else None,
            refused=refused,
            shadow_refused=shadow_refused,
        )
        log.info("the fleet %r: %s", fleet, self.statuses[fleet])
        return not refused and not shadow_refused

    async def _working(self, bundle_id: str | None) -> Bundle:
        bundle = await self.cache.obtain(bundle_id)
        if bundle is not self.cache.own and (outage := bundle.auditor.outage):
            raise ForewarnError(f"the model of {bundle_id} cannot be asked: {outage}")
        return bundle

    def _refuse(self, following: _Following, consequence: str, error: Exception) -> str:
        metrics.BUNDLE_FAULTS.labels("refused").inc()
        cause = excerpt(str(error), 1_000)
        if consequence not in following.logged:
            following.logged.add(consequence)
            log.warning("%s, and the worker keeps trying: %s", consequence, cause)
        return cause
