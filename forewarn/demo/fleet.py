"""Simulates a fleet at work. Only the agents are simulated: the real auditor gives the verdicts."""

import asyncio
from random import Random

import msgspec

from forewarn.client import Client
from forewarn.demo.scripts import FAULTS, WRITERS
from forewarn.replay.follower import Display, Follower, Summary
from forewarn.schemas.events import Event, Outcome, Start, Step
from forewarn.schemas.payloads import pack_events
from forewarn.schemas.runs import Run

FLEET = "demo"
RUNS = 30
_TICK_SECONDS = 0.2
_TICKS_TO_START_ALL = 30


def simulate(seed: int, first_number: int = 1) -> list[Run]:
    """One run for each fault, among healthy ones. A fault shows in the steps and the outcome."""
    random = Random(seed)
    faults = [*FAULTS, *[None] * (RUNS - len(FAULTS))]
    random.shuffle(faults)
    runs = []
    for number, fault in enumerate(faults, first_number):
        script = (FAULTS[fault] if fault else random.choice(WRITERS))(random, fault)
        run_id = f"run-{number:03}"
        start = Start(
            fleet=FLEET, run_id=run_id, task=script.task, instructions=script.instructions
        )
        steps = [Step(fleet=FLEET, run_id=run_id, step=n, **m) for n, m in enumerate(script.moves)]
        outcome = Outcome(
            fleet=FLEET, run_id=run_id, success=not fault, reason=fault, source="simulation"
        )
        runs.append(Run(start, steps, outcome))
    return runs


async def play(client: Client, seed: int, display: Display) -> Summary:
    """Sends the runs side by side, a step at a time."""
    last = "max(toUInt32OrZero(substring(run_id, 5))) AS last"
    earlier = await client.query(f"SELECT {last} FROM runs WHERE fleet = '{FLEET}'")
    runs = simulate(seed, msgspec.json.decode(earlier)["last"] + 1)
    follower = Follower(client, display)
    await follower.expect(runs)
    random = Random(seed)
    ticks: dict[int, list[Event]] = {}
    for position, run in enumerate(runs):
        tick = position * _TICKS_TO_START_ALL // len(runs)
        for event in run.events():
            ticks.setdefault(tick, []).append(event)
            tick += random.randint(1, 2)

    async def send() -> None:
        for tick in range(max(ticks) + 1):
            for payload in pack_events(ticks.get(tick, []), 2**20):
                await client.send(payload)
            await asyncio.sleep(_TICK_SECONDS)

    return await follower.follow(send())


async def missed(client: Client) -> list[tuple[str, str]]:
    """The latest demo's failed runs that got no alarm, each with its fault."""
    rows = await client.query(
        f"SELECT run_id, reason FROM outcomes WHERE fleet = '{FLEET}' AND NOT success"
        f" AND run_id IN (SELECT run_id FROM runs WHERE fleet = '{FLEET}'"
        f" ORDER BY time DESC LIMIT {RUNS})"
        f" AND run_id NOT IN (SELECT run_id FROM alarms WHERE fleet = '{FLEET}') ORDER BY run_id"
    )
    return [(row["run_id"], row["reason"]) for row in msgspec.json.Decoder().decode_lines(rows)]
