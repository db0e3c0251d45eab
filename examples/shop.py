"""A simulated agent that refunds orders, for docs/tutorial.md. It needs no model and no key.

It has two faults. It may refund an order that it never looked up, and it may trust a stale copy of
one. After a warning it looks the order up afresh.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from forewarn_sdk import Forewarn, Run

Call = Callable[[str, dict[str, Any], Any], None]


def refund_order(number: int, call: Call, is_warned: Callable[[], bool]) -> bool:
    """Says whether it paid the right amount. `call` takes a tool, its arguments and its result."""
    chance, order = Random(number), {"order": number}
    total = chance.randrange(20, 400)
    fault = chance.choices([None, "stale", "hasty"], [70, 20, 10])[0]
    fresh, amount = {"total": total, "status": "delivered"}, total + 15 * bool(fault)
    call("get_policy", {}, "Refund the full total within 30 days.")
    call("get_customer", order, {"tier": chance.choice(["plain", "gold"])})
    if fault != "hasty":
        stale = {"total": amount, "status": "cached copy, possibly outdated"}
        call("get_order", order, stale if fault else fresh)
    call("get_balance", {}, {"available": 10_000})
    if is_warned():
        call("get_order", order | {"fresh": True}, fresh)
        amount = total
    call("refund", order | {"amount": amount}, "paid")
    return amount == total


def conversation(number: int) -> tuple[list[dict[str, Any]], bool]:
    """As OpenAI's Chat Completions has it."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": f"Refund order {number}"}]

    def call(tool: str, arguments: dict[str, Any], result: Any) -> None:
        name, function = f"c{len(messages)}", {"name": tool, "arguments": json.dumps(arguments)}
        messages.append({"role": "assistant", "tool_calls": [{"id": name, "function": function}]})
        messages.append({"role": "tool", "tool_call_id": name, "content": json.dumps(result)})

    return messages, refund_order(number, call, lambda: False)


def write_logs(runs: int) -> None:
    Path("logs").mkdir(exist_ok=True)
    rows = ["run_id,success"]
    for number in range(runs):
        messages, success = conversation(number)
        Path("logs", f"order-{number}.json").write_text(json.dumps(messages), encoding="utf-8")
        rows.append(f"order-{number},{success}")
    Path("outcomes.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")


def work(run: Run, number: int) -> None:
    def call(tool: str, arguments: dict[str, Any], result: Any) -> None:
        with run.gate(tool, arguments) as gated:
            gated.result = result

    run.outcome(success=refund_order(number, call, lambda: bool(run.warnings())))


def work_live(runs: int) -> None:
    with Forewarn(fleet="shop") as forewarn:
        for number in range(10_000, 10_000 + runs):
            with forewarn.run(f"Refund order {number}") as run:
                work(run, number)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["logs" | "live" as job, runs] if runs.isdecimal():
            (write_logs if job == "logs" else work_live)(int(runs))
        case _:
            sys.exit("usage: python examples/shop.py logs|live RUNS")
