"""Runs that keep asking the gate, two on each partition: one goes on, and one is paused."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator

import aiohttp
import msgspec

from benchmarks.fleet import retry_seconds
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Event, Start, Step
from forewarn.schemas.topics import run_key
from forewarn.streams.kafka.broker import Broker

FLEET = "probes"
POLICY = f"""
[fleets.{FLEET}]
mode = "enforce"
rules = [{{name = "refund", when = 'tool == "refund"', action = "pause"}}]
"""
INTERVAL_SECONDS = 0.1


class Probe:
    def __init__(self, run_id: str, partition: int, *, paused: bool) -> None:
        self.partition, self.paused = partition, paused
        self.answered: list[float] = []
        """When, since it last began to ask."""
        self.wrong = 0
        """Answers other than `pause` for a paused run, or `continue` for the other."""
        self._unsent: list[Event] = [Start(fleet=FLEET, run_id=run_id)]
        self._step = Step(fleet=FLEET, run_id=run_id, step=0, tool="refund" if paused else "read")

    async def ask(self, session: aiohttp.ClientSession) -> None:
        """Until it has an answer. A paused run repeats its call, and the other makes its next."""
        body = msgspec.json.encode([*self._unsent, self._step])
        while True:
            async with session.post("/v1/gate?wait=2", data=body) as reply:
                if reply.status == 200:
                    action = (await reply.json())["action"]
                    break
                if reply.status not in (429, 503):
                    raise ForewarnError(f"the gateway answered {await reply.text()}")
            await asyncio.sleep(retry_seconds(reply) if reply.status == 429 else INTERVAL_SECONDS)
        self.answered.append(time.monotonic())
        self.wrong += action != ("pause" if self.paused else "continue")
        self._unsent = []
        if not self.paused:
            number = self._step.step + 1
            self._unsent = [msgspec.structs.replace(self._step, result=f"page {number}")]
            self._step = msgspec.structs.replace(self._step, step=number)

    @property
    def longest_gap(self) -> float:
        return max(late - early for early, late in itertools.pairwise(self.answered))


def on_every_partition(broker: Broker) -> list[Probe]:
    topic, probes = broker.topics.steps, []
    run_ids = (f"probe-{number}" for number in itertools.count())
    for partition, paused in itertools.product(range(broker.partitions[topic]), (False, True)):
        run_id = next(r for r in run_ids if broker.home(topic, run_key(FLEET, r)) == partition)
        probes.append(Probe(run_id, partition, paused=paused))
    return probes


@contextlib.asynccontextmanager
async def asking(probes: list[Probe], session: aiohttp.ClientSession) -> AsyncIterator[None]:
    """Each has an answer before the block begins, and one more after it has ended."""
    ended = asyncio.Event()

    async def keep_asking(probe: Probe) -> None:
        while not ended.is_set():
            await probe.ask(session)
            await asyncio.sleep(INTERVAL_SECONDS)
        await probe.ask(session)

    for probe in probes:
        probe.answered.clear()
    await asyncio.gather(*(probe.ask(session) for probe in probes))
    async with asyncio.TaskGroup() as tasks:
        for probe in probes:
            tasks.create_task(keep_asking(probe))
        yield
        ended.set()
