"""Each bundle's runs are batched apart, so that a slow auditor holds up no other."""

import itertools
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from forewarn.serving.bundle import Bundle
from forewarn.streams.worker.jobs import Jobs

_T = TypeVar("_T")


class _Lane(Generic[_T]):
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.ready: dict[_T, None] = {}
        self.urgent: dict[_T, None] = {}
        self.starting = False
        self.running = 0


class Lanes(Generic[_T]):
    """A lane lasts while it has work, so it keeps no bundle from being released."""

    def __init__(
        self,
        jobs: Jobs,
        shape: Callable[[Bundle], tuple[int, int]],
        audit: Callable[[Bundle, list[_T]], Awaitable[None]],
    ) -> None:
        """`shape` is a batch's size, and how many run at once."""
        self._jobs, self._shape, self._audit = jobs, shape, audit
        self._lanes: dict[str, _Lane[_T]] = {}

    @property
    def busy(self) -> set[str]:
        """The ids of the bundles that have work."""
        return set(self._lanes)

    def add(self, bundle: Bundle, run: _T, urgent: bool = False) -> None:
        """Urgent runs go in the next batch, and share it with no others."""
        if (lane := self._lanes.get(bundle.id)) is None:
            lane = self._lanes[bundle.id] = _Lane(bundle)
        (lane.urgent if urgent else lane.ready)[run] = None
        if not lane.starting:
            self._start(lane)

    def hurry(self, run: _T) -> None:
        for lane in self._lanes.values():
            if run in lane.ready:
                lane.urgent[run] = lane.ready.pop(run)

    def _start(self, lane: _Lane[_T]) -> None:
        """One batch at most starts in a turn of the loop, so that new records are read between."""
        if lane.starting or not (lane.ready or lane.urgent):
            return
        if lane.running < self._shape(lane.bundle)[1]:
            lane.starting = True
            self._jobs.start(self._take_batch(lane))

    async def _take_batch(self, lane: _Lane[_T]) -> None:
        waiting = lane.urgent or lane.ready
        batch = list(itertools.islice(waiting, self._shape(lane.bundle)[0]))
        for run in batch:
            del waiting[run]
        lane.starting, lane.running = False, lane.running + 1
        self._start(lane)
        await self._audit(lane.bundle, batch)
        lane.running -= 1
        self._start(lane)
        if not lane.running and not lane.starting:
            del self._lanes[lane.bundle.id]
