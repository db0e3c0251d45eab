"""A round: a fault strikes in a surge of traffic, and is mended while traffic goes on."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from typing import Generic, Self, TypeVar

from benchmarks.chaos.agents import Agents
from benchmarks.chaos.deployment import Deployment, Process
from benchmarks.chaos.waiting import until
from forewarn.streams.roles import WORKER

_D = TypeVar("_D", bound=Deployment)
_SURGE_SHARE = 0.7
_SURGE_SECONDS = 2


@dataclass
class Round(Generic[_D]):
    deployment: _D
    agents: Agents
    random: Random
    ends: int
    """The item of the timeline before which it ends."""
    open_runs: int = 0
    in_flight: int = 0
    """Both as the fault strikes."""

    async def play(self, fault: Callable[[Self], Awaitable[None]]) -> None:
        agents = self.agents
        agents.limit = self.ends
        await fault(self)
        await self.deployment.await_whole()
        agents.knock()
        agents.surge(1, 1)
        await until("the round's traffic is out", lambda: agents.position == self.ends)
        await agents.await_answers()

    async def strike(self, blow: Callable[[], object], aimed_at: Process | None = None) -> None:
        """A blow that is aimed at a process comes just as it commits."""
        agents, offsets = self.agents, self.deployment.offsets
        role = aimed_at and (WORKER if WORKER in aimed_at.roles else aimed_at.roles[0])
        agents.surge(_SURGE_SHARE, _SURGE_SECONDS)

        def in_flight() -> int:
            self.open_runs, self.in_flight = len(agents.open_runs), offsets.in_flight() or 0
            return self.open_runs and self.in_flight

        def aim_and_strike() -> None:
            if aimed_at and role:
                offsets.await_commit(role, aimed_at.partitions or range(self.deployment.partitions))
            blow()

        await asyncio.sleep(self.random.uniform(0.2, 0.5))
        await until("runs are open and records in flight", in_flight, pause=0.01)
        if role == WORKER:
            await agents.burst(self.random.randrange(1_000))
        await asyncio.to_thread(aim_and_strike)
        agents.surge(0, 1)
        agents.knock()

    async def linger(self) -> None:
        await asyncio.sleep(self.random.uniform(0.5, 3))
