"""Results that are slow to get. They are kept for a while, and their work can be cancelled."""

import asyncio
import contextlib
import copy
import math
import time
import uuid
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from forewarn.gateway.reading import Lane
from forewarn.history.query import cancel, own_query, share_read
from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError

_T = TypeVar("_T")

WAIT_SECONDS = 2
KEPT = 256
CANCELLED_SECONDS = 60
"""For so long, an open page does not begin anew what was cancelled."""
ABANDONED_SECONDS = 10
"""Work whose page has not looked for so long gives way to work that waits."""
# A result stands for this many times as long as it took.
_REST = 10


class Job:
    """What the work on one figure reads history through, in its lane's thread."""

    history: History

    def __init__(self, queries: int) -> None:
        self.name, self.began = uuid.uuid4().hex, time.monotonic()
        self.queries, self.answered = queries, 0
        """How many it expects to ask, and how many it has."""
        self.watched = math.inf
        """When a page last showed its progress."""
        self.is_running = self.is_cancelled = False

    def ask(self, sql: str) -> bytes:
        if self.is_cancelled:
            raise ForewarnError("it was cancelled")
        rows = own_query(self.history, sql)
        self.answered += 1
        return rows


@dataclass
class Figure(Generic[_T]):
    """While it has a `job`, a new value is being worked out."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    value: _T | None = None
    fault: str | None = None
    is_cancelled: bool = False
    time: datetime | None = None
    seconds: float = 0
    due: float = 0
    job: Job | None = None
    task: asyncio.Task[None] | None = None
    progress: float = 0
    """From 0 to 1, for one that `followed` gave."""

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.job.began if self.job else 0


class Figures:
    def __init__(self, control: Lane) -> None:
        """`control` asks about running queries, and so must not wait behind them."""
        self._control = control
        self._kept: dict[Hashable, Figure[Any]] = {}

    async def get(
        self,
        lane: Lane,
        key: Hashable,
        work: Callable[[Job], _T],
        *,
        wait: float = WAIT_SECONDS,
        queries: int = 1,
        lasting: bool = False,
    ) -> Figure[_T]:
        """Waits a moment for a new result, and otherwise gives the last while the work goes on.

        Readers share a result only if their lanes show the same fleets. A `lasting` one is never
        renewed by itself.
        """
        key = lane.fleets, key
        figure = self._kept[key] = self._kept.pop(key, Figure())
        if len(self._kept) > KEPT and (task := self._kept.pop(next(iter(self._kept))).task):
            task.cancel()
        if figure.job is None and time.monotonic() >= figure.due:
            figure.job, figure.is_cancelled = Job(queries), False
            figure.task = asyncio.create_task(_renew(lane, figure, figure.job, work, lasting))
            if figure.seconds < wait:
                await asyncio.wait([figure.task], timeout=wait)
        return copy.copy(figure)  # another thread renders it

    async def followed(self, figure: Figure[_T]) -> Figure[_T]:
        if (job := figure.job) is not None:
            share, job.watched = 0.0, time.monotonic()
            for other in [*self._kept.values()] if not job.is_running else ():
                if other.job and other.job.watched < job.watched - ABANDONED_SECONDS:
                    await self.cancel(other)
                    other.due = 0
            with contextlib.suppress(ForewarnError):  # a server's user may not see its queries
                share = await self._control.look_up(lambda h: share_read(h, job.name))
            figure.progress = min((job.answered + share) / job.queries, 0.99)
        return figure

    def find(self, name: str) -> Figure[Any] | None:
        """Only those who were shown a figure know its id."""
        return next((figure for figure in self._kept.values() if figure.id == name), None)

    async def cancel(self, figure: Figure[Any]) -> None:
        """Asks more than once, since ClickHouse may be yet to hear of the query."""
        if (job := figure.job) is None or figure.task is None:
            return
        figure.task.cancel()
        figure.job, figure.due = None, time.monotonic() + CANCELLED_SECONDS
        figure.is_cancelled = job.is_cancelled = True
        for _ in range(5):
            if job.is_running:
                with contextlib.suppress(ForewarnError):  # then it runs until its time limit
                    await self._control.look_up(lambda history: cancel(history, job.name))
                await asyncio.sleep(0.1)

    async def close(self) -> None:
        await asyncio.gather(*map(self.cancel, self._kept.values()))


async def _renew(
    lane: Lane, figure: Figure[_T], job: Job, work: Callable[[Job], _T], lasting: bool
) -> None:
    def timed(history: History) -> _T:
        began, job.history, job.is_running = time.monotonic(), history.named(job.name), True
        try:
            return work(job)
        finally:
            figure.seconds, job.is_running = time.monotonic() - began, False

    try:
        figure.value, figure.fault = await lane.look_up(timed), None
        figure.time = datetime.now(UTC)
    except ForewarnError as error:
        figure.value, figure.fault, lasting = None, str(error), False
    except Exception:
        figure.value, figure.fault, lasting = None, "the gateway's log has the cause", False
        raise
    finally:
        job.is_cancelled = True  # its thread may have outlasted the lane's deadline
        if figure.job is job:
            rest = math.inf if lasting else _REST * figure.seconds
            figure.job, figure.due = None, time.monotonic() + rest
