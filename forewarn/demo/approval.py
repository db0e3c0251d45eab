"""One simulated run that a rule pauses at the gate, and that a simulated person resumes."""

import asyncio
import uuid
from collections.abc import Callable
from typing import Any

from forewarn.client import Client
from forewarn.schemas.events import End, Enforcement, Event, Start, Step
from forewarn.streams.acting.policy import Policy
from forewarn.streams.acting.rules import Rule

FLEET = "demo-gated"
RULE = Rule("big-refund", 'tool == "refund" && arguments.amount > 500', "pause")
POLICIES = {FLEET: Policy(mode="enforce", rules=(RULE,))}

_THINKING_SECONDS = 1
_RECORDING_SECONDS = 30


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
        say(f"  The gate says {answer.action}: this pipeline's settings lack that rule.")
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
