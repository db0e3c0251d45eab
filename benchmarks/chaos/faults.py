"""The faults, each with its repair, and the order in which they come."""

import asyncio
import functools
import itertools
import signal
from collections.abc import Awaitable, Callable, Sequence
from random import Random
from typing import Any

from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.embedded import Embedded
from benchmarks.chaos.rounds import Round
from benchmarks.chaos.waiting import until
from forewarn.streams.roles import GATEWAY, RECORDER, ROLES, WORKER
from infra.kafka.local import is_listening


async def kill_role(turn: Round[Cluster], role: str) -> None:
    cluster = turn.deployment
    victim = turn.random.choice(cluster.of(role))
    await turn.strike(lambda: cluster.kill(victim), None if role == GATEWAY else victim)
    await turn.linger()
    cluster.start(role)


async def kill_stalled_recorder(turn: Round[Cluster]) -> None:
    """It dies with a batch in hand that it could not write."""
    cluster = turn.deployment
    (victim,) = cluster.of(RECORDER)
    await turn.strike(cluster.stop_clickhouse)
    await until("the recorder misses ClickHouse", lambda: not victim.is_healthy())
    await asyncio.to_thread(cluster.kill, victim)
    await asyncio.to_thread(cluster.start_clickhouse)
    cluster.start(RECORDER)


async def freeze_worker(turn: Round[Cluster]) -> None:
    cluster = turn.deployment
    victim, other = turn.random.sample(cluster.of(WORKER), 2)
    await turn.strike(lambda: victim.process.send_signal(signal.SIGSTOP), victim)
    await until(
        "the other worker has the frozen one's partitions",
        lambda: len(other.partitions) == cluster.partitions and other.is_healthy(),
    )
    turn.agents.knock()
    await turn.linger()
    victim.process.send_signal(signal.SIGCONT)


async def add_worker(turn: Round[Cluster]) -> None:
    """One of the earlier two then leaves on SIGTERM."""
    cluster = turn.deployment
    leaver, added = turn.random.choice(cluster.of(WORKER)), cluster.start(WORKER)
    # It takes its port just before it joins the group.
    await until("the new worker starts", lambda: is_listening(added.port), pause=0.05)
    await turn.strike(lambda: None)
    await cluster.await_whole()
    await asyncio.to_thread(cluster.stop, leaver)


async def take_clickhouse_away(turn: Round[Cluster]) -> None:
    await turn.strike(turn.deployment.stop_clickhouse)
    await turn.linger()
    await asyncio.to_thread(turn.deployment.start_clickhouse)


async def lose_leader(turn: Round[Cluster], cleanly: bool) -> None:
    """It comes back only once every agent has had an answer from the other two."""
    cluster, kafka = turn.deployment, turn.deployment.kafka
    leader = await asyncio.to_thread(cluster.leader, turn.random.randrange(cluster.partitions))
    await turn.strike(lambda: kafka.stop(leader) if cleanly else kafka.kill([leader]))
    await turn.linger()
    await turn.agents.await_answers()
    await asyncio.to_thread(kafka.start)


async def kill_brokers(turn: Round[Cluster]) -> None:
    await turn.strike(turn.deployment.kafka.kill)
    await asyncio.to_thread(turn.deployment.kafka.start)


async def restart_up(turn: Round[Embedded], cleanly: bool) -> None:
    """The next start comes at once."""
    embedded = turn.deployment
    (up,) = embedded.processes
    if cleanly:
        await turn.strike(lambda: embedded.stop(up))
    else:
        await turn.strike(lambda: embedded.kill(up), up)
    await asyncio.to_thread(embedded.open)


_Faults = dict[str, Callable[[Round[Any]], Awaitable[None]]]
EMBEDDED_FAULTS: _Faults = {
    "kill-up": functools.partial(restart_up, cleanly=False),
    "restart-up": functools.partial(restart_up, cleanly=True),
}
FAULTS: _Faults = {
    **{f"kill-{role}": functools.partial(kill_role, role=role) for role in ROLES},
    "kill-stalled-recorder": kill_stalled_recorder,
    "freeze-worker": freeze_worker,
    "add-worker": add_worker,
    "clickhouse-away": take_clickhouse_away,
    "kill-leader": functools.partial(lose_leader, cleanly=False),
    "restart-leader": functools.partial(lose_leader, cleanly=True),
    "kill-brokers": kill_brokers,
    **EMBEDDED_FAULTS,
}
_ONLY_IN_FULL = ("clickhouse-away", "restart-leader", "kill-brokers")
SHORT = [fault for fault in FAULTS if fault not in _ONLY_IN_FULL]


def schedule(random: Random, rounds: int, faults: Sequence[str]) -> list[str]:
    """Each fault equally often, and what is left over for the workers, which hold the state."""
    whole, left = divmod(rounds, len(faults))
    favoured = [fault for fault in ("kill-worker", "freeze-worker") if fault in faults and whole]
    chosen = [*faults] * whole + [*itertools.islice(itertools.cycle(favoured or faults), left)]
    return random.sample(chosen, rounds)
