"""Results that are slow to get, kept for a while, so that open pages cost history little."""

import asyncio
import copy
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, Self, TypeVar

from forewarn.access.grants import Fleets
from forewarn.gateway.reading import Lane
from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError

_T = TypeVar("_T")

WAIT_SECONDS = 2
KEPT = 256
# A result stands for this many times as long as it took.
_REST = 10


@dataclass
class Figure(Generic[_T]):
    """With neither a value nor a fault, it is being worked out."""

    value: _T | None = None
    fault: str | None = None
    time: datetime | None = None
    seconds: float = 0
    due: float = 0
    job: asyncio.Task[None] | None = None


class Figures:
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._kept: dict[Hashable, Figure[Any]] = {}
        self._fleets: Fleets = None

    def within(self, fleets: Fleets) -> Self:
        """Readers share a result only if they may see the same fleets."""
        other = copy.copy(self)
        other._lane, other._fleets = self._lane.within(fleets), fleets
        return other

    async def get(self, key: Hashable, work: Callable[[History], _T]) -> Figure[_T]:
        """Waits a moment for a new result, and otherwise gives the last while the work goes on."""
        key = self._fleets, key
        figure = self._kept[key] = self._kept.pop(key, Figure())
        if len(self._kept) > KEPT and (job := self._kept.pop(next(iter(self._kept))).job):
            job.cancel()
        if figure.job is None and time.monotonic() >= figure.due:
            figure.job = asyncio.create_task(self._renew(figure, work))
            if figure.seconds < WAIT_SECONDS:
                await asyncio.wait([figure.job], timeout=WAIT_SECONDS)
        return figure

    def close(self) -> None:
        for figure in self._kept.values():
            if figure.job is not None:
                figure.job.cancel()

    async def _renew(self, figure: Figure[_T], work: Callable[[History], _T]) -> None:
        def timed(history: History) -> _T:
            began = time.monotonic()
            try:
                return work(history)
            finally:
                figure.seconds = time.monotonic() - began

        try:
            figure.value, figure.fault = await self._lane.look_up(timed), None
            figure.time = datetime.now(UTC)
        except ForewarnError as error:
            figure.value, figure.fault = None, str(error)
        finally:
            figure.job, figure.due = None, time.monotonic() + _REST * figure.seconds
