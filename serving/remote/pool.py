"""Sends each request to the replica that has its run's prefix, and again if that one fails."""

import asyncio
import contextlib
import hashlib
import math
import random
import time
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from typing import Generic

from forewarn.serving.engines.interface import ModelError, Unavailable
from forewarn.serving.remote import metrics
from forewarn.serving.remote.limiter import Limiter
from forewarn.serving.remote.replica import Answer, Busy, Question, Replica, Server, silence

TRIES = 3
_PAUSE_SECONDS = 0.2
GRACE_SECONDS = 5.0
"""For so long into an outage requests wait for its end, or a blip would cost a whole backlog."""


@dataclass(slots=True)
class Route:
    """A run's way to its replica."""

    key: str = ""
    """Picks the first one. Every worker picks the same, so a rebuilt run finds its cache."""
    last: str | None = None
    """The one that answered last. The run stays there when its first choice comes back empty."""


class Pool(Generic[Question, Answer]):
    def __init__(
        self,
        servers: Sequence[Server[Question, Answer]],
        trial: Question,
        *,
        requests: int,
        seconds: float,
    ) -> None:
        self._replicas = [Replica(server, trial, seconds) for server in servers]
        self._limiter = Limiter(requests, seconds)
        self._seconds = seconds

    @property
    def names(self) -> list[str]:
        return [replica.server.name for replica in self._replicas]

    @property
    def outage(self) -> str | None:
        complaints = [replica.complaint for replica in self._replicas]
        return complaints[0] if all(complaints) else None

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        watches = []
        try:
            await asyncio.gather(*(replica.try_out() for replica in self._replicas))
            watches = [asyncio.create_task(replica.watch()) for replica in self._replicas]
            yield
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.gather(*watches, return_exceptions=True)
            await asyncio.gather(*(replica.server.close() for replica in self._replicas))

    async def run(self, question: Question, route: Route) -> Answer:
        """All tries share one deadline, which starts when the request's turn comes."""
        await self._pick(route, ())  # in an outage, there is no turn to wait for
        async with self._limiter.slot():
            ends = time.monotonic() + self._seconds
            failed: list[Replica[Question, Answer]] = []
            while True:
                replica = await self._pick(route, failed, ends)
                try:
                    return await self._try(replica, question, route, ends, failed)
                except Busy as busy:
                    self._limiter.back_off()
                    pause = busy.seconds * random.uniform(1, 1.5)
                    if time.monotonic() + pause >= ends:
                        replica.failed(str(busy), route.key)
                        raise
                except Unavailable as error:
                    replica.failed(str(error), route.key)
                    failed.append(replica)
                    pause = _PAUSE_SECONDS * len(failed) * random.uniform(0.5, 1)
                    if len(failed) >= TRIES or time.monotonic() + pause >= ends:
                        raise
                await asyncio.sleep(pause)

    async def _try(
        self,
        replica: Replica[Question, Answer],
        question: Question,
        route: Route,
        ends: float,
        failed: Collection[object],
    ) -> Answer:
        began = time.monotonic()
        others = [r for r in self._replicas if r is not replica and not (r.fault or r in failed)]
        seconds = (ends - began) / (2 if others else 1)
        try:
            async with asyncio.timeout(seconds):
                answer = await replica.server.run(question, seconds)
        except TimeoutError:
            metrics.REQUESTS.labels("timeout").inc()
            self._limiter.back_off()
            raise Unavailable(silence(replica.server.name, seconds)) from None
        except ModelError as error:
            result = "unavailable" if isinstance(error, Unavailable) else "refused"
            metrics.REQUESTS.labels(result).inc()
            raise
        metrics.REQUESTS.labels("answered").inc()
        metrics.SECONDS.observe(took := time.monotonic() - began)
        self._limiter.answered(took)
        replica.worked()
        route.last = replica.server.name
        return answer

    async def _pick(
        self, route: Route, failed: Collection[object], ends: float = math.inf
    ) -> Replica[Question, Answer]:
        """Rendezvous hashing, so that a replica's loss moves its own runs and no others."""

        def rank(replica: Replica[Question, Answer]) -> tuple[bool, bool, bytes]:
            name = replica.server.name
            luck = hashlib.sha256(f"{name} {route.key}".encode()).digest()
            return replica not in failed, name == route.last, luck

        while not (closed := [replica for replica in self._replicas if not replica.fault]):
            last = max(self._replicas, key=lambda replica: replica.opened_at)
            grace = min(GRACE_SECONDS, self._seconds / 2)
            if time.monotonic() + _PAUSE_SECONDS >= min(last.opened_at + grace, ends):
                raise Unavailable(last.fault)
            await asyncio.sleep(_PAUSE_SECONDS / 2)
        return max(closed, key=rank)
