"""A Pydantic AI agent whose second refund waits for a person. See docs/reference/sdk.md."""

import asyncio

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from forewarn_sdk import Forewarn, RunStopped, pydantic_ai

TASK = "Refund the lamp and the sofa"


def refund(amount: int) -> str:
    """Pays an amount back to the customer."""
    print(f"Refunded {amount}")
    return "paid"


# Stands in for your model, so that the example needs no key.
script = [
    ModelResponse([ToolCallPart("refund", {"amount": 40})]),
    ModelResponse([ToolCallPart("refund", {"amount": 900})]),
    ModelResponse([TextPart("Both are refunded.")]),
]
agent = Agent(FunctionModel(lambda messages, info: script.pop(0)), name="clerk", tools=[refund])

with Forewarn(fleet="support", on_fault="stop") as forewarn, forewarn.run(TASK):
    try:
        print(asyncio.run(pydantic_ai.run(agent, TASK)).output)
    except RunStopped as stop:
        print(f"Stopped: {stop.reason}")
