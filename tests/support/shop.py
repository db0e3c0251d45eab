"""A fleet's history with a little of everything that the reports count."""

import random
from datetime import UTC, datetime, timedelta

from forewarn.serving.policy import restraints
from tests.support.runs import event
from tests.support.site import alarm, answer, verdict

BEGAN = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(hours=5)


def shop(fleet, runs=120):
    """Version 2 fails more. The last third are in a pilot, and some runs are rolled back."""
    chance, items = random.Random(7), []
    for number in range(runs):
        time, version = (
            BEGAN + timedelta(minutes=number - number % 4),
            ("1", "2", "1", "2", None)[number % 5],
        )
        version = "" if number % 10 == 9 else version
        run = {"run_id": f"r{number:03}", "fleet": fleet, "time": time.isoformat()}
        fails = chance.random() < (0.85 if version == "2" else 0.2)
        error = f"Error: order {number} not found" if fails and chance.random() < 0.5 else None
        amount = chance.choice([900, 900, 40] if fails else [900, 40, 40, 40])
        steps = [
            event("step", **run, step=0, tool="search", error=error, tokens_in=100),
            event("step", **run, step=1, tool="refund", arguments={"amount": amount}),
            event("step", **run, step=2, message="Done", agent="clerk"),
        ]
        opening = {"agent_version": version, "group": f"g{number // 5}", "model": "m"}
        items += [event("start", **run, task=f"Refund order {number}", **opening), *steps]
        items += [verdict(step, round(chance.random(), 3)) for step in steps]
        items += [event("end", **run)] * (number % 17 > 0)
        items += [event("outcome", **run, success=not fails)] * (number % 7 > 0)
        sources = [s for s in ("big", "check:loop") if chance.random() < (0.5 if fails else 0.15)]
        raised = [alarm(steps[source == "big"], source) for source in sources]
        items += [*raised, *[alarm(steps[2], "unaudited")] * (number % 11 == 0)]
        if raised and number < 2 * runs // 3:
            items.append(answer(raised[0], "none", by="controller", mode="shadow"))
        elif raised:
            items += _piloted(raised[0], number)
        if number % 40 == 1:
            items.append(event("start", **run, attempt=1, from_step=1, agent_version=version))
    return items


def _piloted(raised, number):
    told = {"by": "controller", "mode": "pilot", "arm": ("control", "treated")[number % 3 > 0]}
    if number % 7 == 1:
        return [answer(raised, "none", reason=restraints.FLEET_CAP, **told)]
    if told["arm"] == "control":
        return [answer(raised, "none", **told)]
    return [answer(raised, "warn", **told), *[answer(raised, "warn", "enforced")] * (number % 2)]
