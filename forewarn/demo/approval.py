"""Simulated runs that a rule pauses at the gate, until a simulated person or a real one decides."""

import asyncio
import uuid
from collections.abc import Callable
from random import Random
from typing import Any

from msgspec.structs import replace

from forewarn.client import Client
from forewarn.demo.scripts import refund_an_order
from forewarn.schemas.events import End, Enforcement, Event, Start, Step
from forewarn.schemas.fields import Action
from forewarn.serving.policy.policy import Policy
from forewarn.serving.policy.rules import Rule

FLEET = "demo-gated"
RULE = Rule("big-refund", 'tool == "refund" && arguments.amount > 500', "pause")
POLICIES = {FLEET: Policy(mode="enforce", rules=(RULE,))}

_THINKING_SECONDS = 1
_RECORDING_SECONDS = 30
_NEXT_RUN_SECONDS = 10


async def play(client: Client, say: Callable[[str], None]) -> list[str]:
    """Returns the run's interventions as history has them: none, if nothing paused it."""
    run: dict[str, Any] = {"fleet": FLEET, "run_id": f"refund-{uuid.uuid4().hex[:6]}"}
    call: dict[str, Any] = run | {
        "step": 0,
        "agent": "billing",
        "tool": "refund",
        "arguments": {"amount": 900},
    }
    asked = Step(**call, phase="pending")
    closing: list[Event] = [Step(**call, result={"refunded": 900}), End(**run, steps=1)]
    say(f"\nThe fleet {FLEET} enforces the rule {RULE.name}: {RULE.when}")
    say("  Its agent asks the gate before it refunds 900 euros.")
    answer = await client.gate([Start(**run, task="Refund a damaged sofa"), asked])
    if answer.action != "pause" or (alarm := answer.alarm_id) is None:
        say(f"  The gate says {answer.action}, as expected of settings that lack that rule.")
        await client.send_events(closing)
        return []
    say(f"  PAUSED   {answer.reason}")
    await client.send_events([Enforcement(**run, alarm_id=alarm, action="pause")])

    async def approve() -> None:
        await asyncio.sleep(_THINKING_SECONDS)
        await client.tell(alarm, "decision", {"action": "resume", "by": "demo"})

    answer, _ = await asyncio.gather(client.gate([asked], paused_by=alarm), approve())
    say(f"  RESUMED  The demo approves as a person would, and the gate says {answer.action}.")
    await client.send_events([Enforcement(**run, alarm_id=alarm, action="resume"), *closing])

    sql = f"SELECT action, state FROM interventions WHERE alarm_id = '{alarm}' ORDER BY time"
    rows = await client.await_rows(sql, lambda rows: len(rows) == 4, _RECORDING_SECONDS)
    recorded = [f"{row['action']} {row['state']}" for row in rows]
    say(f"  History has: {', '.join(recorded)}.")
    return recorded


async def keep_one_waiting(client: Client, seed: int) -> None:
    """For a person at the console: when they have answered one run, another comes."""
    random = Random(seed)
    while await _await_a_person(client, random):
        await asyncio.sleep(_NEXT_RUN_SECONDS)


async def _await_a_person(client: Client, random: Random) -> bool:
    """Returns whether anything paused the run."""
    script = refund_an_order(random, "refunds too much", prices=(60, 240))
    run: dict[str, Any] = {"fleet": FLEET, "run_id": f"refund-{uuid.uuid4().hex[:6]}"}
    steps = [Step(**run, step=number, **move) for number, move in enumerate(script.moves)]
    at = next(step.step for step in steps if step.tool == "refund")
    asked = replace(steps[at], phase="pending", result=None)
    start = Start(**run, task=script.task, instructions=script.instructions)
    answer = await client.gate([start, *steps[:at], asked])
    if (alarm := answer.alarm_id) is None or answer.action != "pause":
        await client.send_events([*steps[at:], End(**run, steps=len(steps))])
        return False
    await client.send_events([Enforcement(**run, alarm_id=alarm, action="pause")])
    while answer.action == "pause":  # until the policy's `pause_seconds` at the latest
        answer = await client.gate([asked], paused_by=alarm)
    closing: list[Event] = [*steps[at:], End(**run, steps=len(steps))]
    obeyed: Action = "resume" if answer.action == "continue" else answer.action
    if obeyed in ("stop", "rollback"):
        denied = replace(asked, phase="done", error="The refund was not approved")
        closing = [denied, End(**run, status="stopped", steps=at + 1)]
    await client.send_events([Enforcement(**run, alarm_id=alarm, action=obeyed), *closing])
    return True
