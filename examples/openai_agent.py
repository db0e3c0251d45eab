"""An OpenAI agent whose second refund waits for a person. See docs/reference/sdk.md."""

import asyncio

from agents import Agent, RunConfig, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from forewarn_sdk import Forewarn, RunStopped, openai_agents

TASK = "Refund the lamp and the sofa"


@function_tool
def refund(amount: int) -> str:
    """Pays an amount back to the customer."""
    print(f"Refunded {amount}")
    return "paid"


# Stands in for your model, so that the example needs no key.
model = ScriptedModel(
    [
        [function_call("refund", {"amount": 40}, call_id="lamp")],
        [function_call("refund", {"amount": 900}, call_id="sofa")],
        [assistant_message("Both are refunded.")],
    ]
)
agent = Agent("clerk", model=model, tools=[refund])

with Forewarn(fleet="support", on_fault="stop") as forewarn, forewarn.run(TASK):
    try:
        config = RunConfig(tracing_disabled=True)
        print(asyncio.run(openai_agents.run(agent, TASK, run_config=config)).final_output)
    except RunStopped as stop:
        print(f"Stopped: {stop.reason}")
