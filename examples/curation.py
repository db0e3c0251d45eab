"""An agent that `forewarn curate` can run on from a changed step. See docs/reference/curation.md.

Run as a program, it prints the runs to start from.
"""

import json
import re
from typing import Any

from forewarn.training.curation import Continuation, Injection

Step = dict[str, Any]

PRICES = {"lamp": 40, "sofa": 900, "desk": 250, "rug": 120}


def call(tool: str, arguments: dict[str, Any]) -> Step:
    """Your tools, in a sandbox: they get wrong arguments on purpose."""
    if tool == "refund":
        return {"result": f"paid {arguments['amount']}"}
    price = PRICES.get(arguments["item"])
    return {"result": {"price": price}} if price else {"error": "no such item"}


def decide(task: str, steps: list[Step]) -> Step:
    """Stands in for your model, so that the example needs no key."""
    items = re.findall(r"the (\w+)", task)
    prices = [step["result"]["price"] for step in steps if "price" in step.get("result", "")]
    if len(prices) < len(items):
        return {"tool": "look_up", "arguments": {"item": items[len(prices)]}}
    if steps[-1]["tool"] != "refund":
        return {"tool": "refund", "arguments": {"amount": sum(prices)}}
    return {"message": f"I refunded {steps[-1]['arguments']['amount']}."}


def finish(task: str, steps: list[Step]) -> bool:
    """Adds steps until the agent has answered, and grades the run."""
    while not (steps and "message" in steps[-1]):
        step: Step = {"agent": "clerk"} | decide(task, steps)
        steps.append(step | call(step["tool"], step["arguments"]) if "tool" in step else step)
    due = sum(PRICES[item] for item in re.findall(r"the (\w+)", task))
    return [steps[-2]["result"], steps[-1]["message"]] == [f"paid {due}", f"I refunded {due}."]


def go_on(injection: Injection) -> Continuation:
    steps, at = injection.steps, len(injection.steps) - 1
    if injection.changed == "arguments":
        steps[at] |= call(steps[at]["tool"], steps[at]["arguments"])
    success = finish(injection.task, steps)
    return Continuation(steps[at:], success)


if __name__ == "__main__":
    for first in PRICES:
        for second in sorted(PRICES.keys() - {first}):
            task = f"Refund the {first} and the {second}"
            done: list[Step] = []
            outcome = {"success": finish(task, done)}
            run = {"run_id": f"{first}-{second}", "task": task, "steps": done, "outcome": outcome}
            print(json.dumps(run))
