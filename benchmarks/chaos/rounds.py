"""The faults. Each strikes in a surge of traffic, and is mended while traffic goes on."""

import asyncio
import functools
import itertools
import signal
import subprocess
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from random import Random

from benchmarks.chaos.agents import Agents
from benchmarks.chaos.cluster import PARTITIONS, Cluster, Role
from benchmarks.chaos.offsets import Offsets
from benchmarks.chaos.waiting import Stuck, until
from forewarn.streams.roles import GATEWAY, RECORDER, ROLES, WORKER
from infra.kafka.local import is_listening

_SURGE_SHARE = 0.7
_SURGE_SECONDS = 2
_DRAIN_SECONDS = 45


@dataclass
class Round:
    cluster: Cluster
    offsets: Offsets
    agents: Agents
    random: Random
    ends: int
    """The item of the timeline before which it ends."""
    open_runs: int = 0
    in_flight: int = 0
    """Both as the fault strikes."""

    async def play(self, fault: str) -> None:
        agents = self.agents
        agents.limit = self.ends
        await FAULTS[fault](self)
        await until("every role works again", self.cluster.is_whole)
        agents.knock()
        agents.surge(1, 1)
        await until("the round's traffic is out", lambda: agents.position == self.ends)

    async def strike(self, blow: Callable[[], object], aimed_at: Role | None = None) -> None:
        agents = self.agents
        agents.surge(_SURGE_SHARE, _SURGE_SECONDS)

        def in_flight() -> int:
            self.open_runs, self.in_flight = len(agents.open_runs), self.offsets.in_flight() or 0
            return self.open_runs and self.in_flight

        def aim_and_strike() -> None:
            if aimed_at is not None:
                self.offsets.await_commit(aimed_at.role, aimed_at.partitions or range(PARTITIONS))
            blow()

        await asyncio.sleep(self.random.uniform(0.2, 0.5))
        await until("runs are open and records in flight", in_flight, pause=0.01)
        if aimed_at is not None and aimed_at.role == WORKER:
            await agents.burst(self.random.randrange(1_000))
        await asyncio.to_thread(aim_and_strike)
        agents.surge(0, 1)
        agents.knock()

    async def linger(self) -> None:
        await asyncio.sleep(self.random.uniform(0.5, 3))

    async def kill(self, role: str) -> None:
        victim = self.random.choice(self.cluster.of(role))
        await self.strike(lambda: self.cluster.kill(victim), None if role == GATEWAY else victim)
        await self.linger()
        self.cluster.start(role)

    async def freeze_worker(self) -> None:
        victim, other = self.random.sample(self.cluster.of(WORKER), 2)
        await self.strike(lambda: victim.process.send_signal(signal.SIGSTOP), victim)
        await until(
            "the other worker has the frozen one's partitions",
            lambda: len(other.partitions) == PARTITIONS and other.is_healthy(),
        )
        self.agents.knock()
        await self.linger()
        victim.process.send_signal(signal.SIGCONT)

    async def restart_broker(self) -> None:
        cleanly = self.random.random() < 0.5
        await self.strike(lambda: self.cluster.stop_kafka(cleanly=cleanly))
        await asyncio.to_thread(self.cluster.start_kafka)
        await until("Kafka's groups answer again", lambda: self.offsets.in_flight() is not None)

    async def take_clickhouse_away(self) -> None:
        await self.strike(self.cluster.stop_clickhouse)
        await self.linger()
        await asyncio.to_thread(self.cluster.start_clickhouse)

    async def kill_stalled_recorder(self) -> None:
        """It dies with a batch in hand that it could not write."""
        (victim,) = self.cluster.of(RECORDER)
        await self.strike(self.cluster.stop_clickhouse)
        await until("the recorder misses ClickHouse", lambda: not victim.is_healthy())
        await asyncio.to_thread(self.cluster.kill, victim)
        await asyncio.to_thread(self.cluster.start_clickhouse)
        self.cluster.start(RECORDER)

    async def add_worker(self) -> None:
        """One of the earlier two then leaves on SIGTERM."""
        leaver, added = self.random.choice(self.cluster.of(WORKER)), self.cluster.start(WORKER)
        # It takes its port just before it joins the group.
        await until("the new worker starts", lambda: is_listening(added.port), pause=0.05)
        await self.strike(lambda: None)
        await until("three workers share the partitions", self.cluster.is_whole)
        leaver.process.terminate()
        try:
            status = await asyncio.to_thread(leaver.process.wait, _DRAIN_SECONDS)
        except subprocess.TimeoutExpired:
            raise Stuck(f"a worker outlived SIGTERM by {_DRAIN_SECONDS} s: {leaver.log}") from None
        if status:
            raise Stuck(f"a worker answered SIGTERM with status {status}: see {leaver.log}")
        self.cluster.roles.remove(leaver)


FAULTS: dict[str, Callable[[Round], Awaitable[None]]] = {
    **{f"kill-{role}": functools.partial(Round.kill, role=role) for role in ROLES},
    "kill-stalled-recorder": Round.kill_stalled_recorder,
    "freeze-worker": Round.freeze_worker,
    "restart-broker": Round.restart_broker,
    "clickhouse-away": Round.take_clickhouse_away,
    "add-worker": Round.add_worker,
}


def schedule(random: Random, rounds: int, faults: Sequence[str]) -> list[str]:
    """Each fault equally often, and what is left over for the workers, which hold the state."""
    whole, left = divmod(rounds, len(faults))
    favoured = [fault for fault in ("kill-worker", "freeze-worker") if fault in faults and whole]
    chosen = [*faults] * whole + [*itertools.islice(itertools.cycle(favoured or faults), left)]
    return random.sample(chosen, rounds)
