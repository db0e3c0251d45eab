"""Reads of history, off the event loop. Each kind has its own threads, and so starves no other."""

import asyncio
import copy
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from forewarn.access.grants import Fleets
from forewarn.history.scope import for_own_sql
from forewarn.history.store import QUERY_SECONDS, History, HistoryUnavailable, QueryError

_T = TypeVar("_T")

NO_HISTORY = "this gateway has no history: start it with --clickhouse"
LONG_SECONDS = 900
"""For work of many queries, which shows its progress and can be cancelled."""
_SCOPES_KEPT = 1_024


class Lane:
    def __init__(
        self, history: History | None, name: str, threads: int, seconds: float = 2 * QUERY_SECONDS
    ) -> None:
        self._history = history
        self._threads = ThreadPoolExecutor(threads, name)
        self._seconds = seconds
        self.fleets: Fleets = None
        self._limited = functools.lru_cache(_SCOPES_KEPT)(for_own_sql)

    def within(self, fleets: Fleets) -> Self:
        """The same threads, on a history that holds only these fleets."""
        other = copy.copy(self)
        other.fleets = fleets
        return other

    async def read(self, read: Callable[[History], _T]) -> _T:
        if self._history is None:
            raise HistoryUnavailable(NO_HISTORY)

        def run(history: History) -> _T:
            return read(history if self.fleets is None else self._limited(history, self.fleets))

        job = asyncio.get_running_loop().run_in_executor(self._threads, run, self._history)
        try:
            return await asyncio.wait_for(job, self._seconds)
        except TimeoutError:
            raise HistoryUnavailable("history is busy with other queries") from None

    async def look_up(self, read: Callable[[History], _T]) -> _T:
        """For a statement of our own, whose fault is not the caller's."""
        try:
            return await self.read(read)
        except QueryError as error:
            raise HistoryUnavailable(str(error)) from None

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


class Lanes:
    def __init__(self, history: History | None) -> None:
        self.runs = Lane(history, "runs", 4)
        """Whole runs."""
        self.pages = Lane(history, "pages", 3)
        """Look-ups by key, which a person who answers a pause waits for."""
        self.searches = Lane(history, "searches", 2)
        self.figures = Lane(history, "figures", 1)
        """Sums over whole fleets."""
        self.reports = Lane(history, "reports", 1, LONG_SECONDS)
        self.trials = Lane(history, "trials", 1, LONG_SECONDS)
        """Rules that are tried on past runs."""
        self.bundles = Lane(history, "bundles", 2)
        """Calls to the store of bundles, which may be away while history is not."""
        self.sessions = Lane(history, "sessions", 2)
        self.erasures = Lane(history, "erasures", 1, 4 * QUERY_SECONDS)

    def within(self, fleets: Fleets) -> Self:
        other = copy.copy(self)
        vars(other).update({name: lane.within(fleets) for name, lane in vars(self).items()})
        return other

    def close(self) -> None:
        for lane in vars(self).values():
            lane.close()
