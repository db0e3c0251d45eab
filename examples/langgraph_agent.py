"""A LangGraph agent whose second refund waits for a person. See docs/reference/sdk.md."""

from typing import Any, Self

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from forewarn_sdk import Forewarn, RunStopped
from forewarn_sdk.langgraph import ForewarnMiddleware, invoke

TASK = "Refund the lamp and the sofa"


def refund(amount: int) -> str:
    """Pays an amount back to the customer."""
    print(f"Refunded {amount}")
    return "paid"


class ScriptedModel(GenericFakeChatModel):
    """Stands in for your model, so that the example needs no key."""

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self


script = [
    AIMessage("", tool_calls=[{"name": "refund", "args": {"amount": 40}, "id": "lamp"}]),
    AIMessage("", tool_calls=[{"name": "refund", "args": {"amount": 900}, "id": "sofa"}]),
    AIMessage("Both are refunded."),
]
agent = create_agent(
    ScriptedModel(messages=iter(script)),
    [refund],
    name="clerk",
    middleware=[ForewarnMiddleware()],
    checkpointer=InMemorySaver(),
)

with Forewarn(fleet="support", on_fault="stop") as forewarn, forewarn.run(TASK) as run:
    try:
        state = invoke(agent, {"messages": [TASK]}, {"configurable": {"thread_id": run.id}})
        print(state["messages"][-1].text)
    except RunStopped as stop:
        print(f"Stopped: {stop.reason}")
