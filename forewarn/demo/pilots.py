"""Two simulated fleets in a live pilot: warnings help one, and harm the other.

Their steps look alike, and the agents know only what the gate tells them.
"""

import asyncio
from random import Random
from typing import Any, NamedTuple

from forewarn.client import Client
from forewarn.schemas.events import End, Enforcement, Event, Outcome, Start, Step
from forewarn.serving.policy.policy import Policy
from forewarn.training.pilot import live

RUNS = 600


class RepeatRates(NamedTuple):
    """How often a run that has begun to repeat itself succeeds."""

    story: str
    left_alone: float
    warned: float


FLEETS = {
    "demo-stuck": RepeatRates(
        "repeat a search because they are stuck, and a warning frees them", 0.2, 0.75
    ),
    "demo-patient": RepeatRates(
        "repeat a call to wait for a job, and a warning makes them give up", 0.85, 0.3
    ),
}
POLICIES = dict.fromkeys(FLEETS, Policy(mode="pilot", action="warn"))

_REPEATING = 0.4
_REPEATS = 7
_OTHERS_SUCCEED = 0.9
_AT_ONCE = 60
_RECORDING_SECONDS = 60


async def play(client: Client, fleet: str, seed: int) -> live.LiveReport:
    counts = f"SELECT count() AS runs, count(success) AS known FROM runs WHERE fleet = '{fleet}'"
    (before,) = await client.await_rows(counts, bool, _RECORDING_SECONDS)
    slots = asyncio.Semaphore(_AT_ONCE)

    async def one(number: int) -> None:
        async with slots:
            await _run(client, fleet, f"run-{seed}-{number}")

    await asyncio.gather(*map(one, range(before["runs"], before["runs"] + RUNS)))
    answered = f"""{counts} AND run_id NOT IN (
        SELECT run_id FROM alarms WHERE id NOT IN (SELECT alarm_id FROM interventions))"""
    whole = before["known"] + RUNS
    await client.await_rows(answered, lambda rows: rows[0]["known"] >= whole, _RECORDING_SECONDS)
    return live.report(await client.query(live.sql(fleet)))


async def _run(client: Client, fleet: str, run_id: str) -> None:
    random, habits = Random(f"{fleet}/{run_id}"), FLEETS[fleet]
    run: dict[str, Any] = {"fleet": fleet, "run_id": run_id}
    repeats = random.random() < _REPEATING
    calls = [("list_tables", "shop"), *[("lookup", "orders")] * (_REPEATS if repeats else 1)]
    unsent: list[Event] = [Start(**run, task="Report on last week's orders")]
    chance = habits.left_alone if repeats else _OTHERS_SUCCEED
    for number, (tool, name) in enumerate(calls):
        call: dict[str, Any] = run | {
            "step": number,
            "agent": "analyst",
            "tool": tool,
            "arguments": {"name": name},
        }
        answer = await client.gate([*unsent, Step(**call, phase="pending")])
        unsent = [Step(**call, result="nothing yet" if repeats else "3 rows")]
        if answer.action == "warn":
            unsent.append(Enforcement(**run, alarm_id=answer.alarm_id, action="warn"))
            chance = habits.warned if repeats else chance
            break
    outcome = Outcome(**run, success=random.random() < chance, source="simulation")
    await client.send_events([*unsent, End(**run, steps=number + 1), outcome])
