"""Forewarn for the OpenAI Agents SDK: `await run(agent, input)` in place of `Runner.run`."""

import dataclasses
import inspect
import time
from collections.abc import Sequence
from typing import Any

from agents import (
    Agent,
    AgentsException,
    CustomTool,
    FunctionTool,
    Handoff,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    RunResult,
    Tool,
    TResponseInputItem,
    default_tool_error_function,
)
from agents.run_config import CallModelData, ModelInputData
from agents.tool import default_tool_timeout_error_message
from agents.tool_context import ToolContext

from forewarn_sdk._answers import RunStopped
from forewarn_sdk._call import Call
from forewarn_sdk._checkpoints import Checkpoints
from forewarn_sdk._encoding import parsed, text
from forewarn_sdk._run import Run, current_run

__all__ = ["ForewarnHooks", "run"]

# `on_tool_start` is not told the arguments of these, so they are gated as the model asks for them.
_LOCAL_CALLS = ("shell_call", "local_shell_call", "computer_call", "apply_patch_call")
_GATED_AT_START = ("function_call", "custom_tool_call")
# With these, the conversation is kept where it cannot be taken back.
_KEPT_ELSEWHERE = (
    "session",
    "conversation_id",
    "previous_response_id",
    "auto_previous_response_id",
)

_Context = RunContextWrapper[Any]
_Place = tuple[Agent[Any], list[TResponseInputItem]]


class _Stopped(RunStopped, AgentsException):
    """The runner turns any exception but its own into a `UserError`."""


class ForewarnHooks(RunHooks[Any]):
    """Hooks for one run: `run`, or else the one in whose `with` block they are made.

    A subclass must call the methods that it overrides.
    """

    def __init__(self, run: Run | None = None) -> None:
        self._run = current_run(run)
        self._calls: dict[str, Call] = {}
        # Of those calls, the hand-offs, and to whom.
        self._handoffs: dict[str, str] = {}
        # What the model has asked for and the runner has not started: a tool, arguments, an agent.
        self._asked: dict[str, tuple[str, object, str]] = {}
        self._shown: list[tuple[int, TResponseInputItem, TResponseInputItem]] = []
        self._checkpoints = Checkpoints[_Place](self._run)

    def add_warnings(self, data: CallModelData[Any]) -> ModelInputData:
        """A `call_model_input_filter`. Without it no warning reaches the model."""
        items = list(data.model_data.input)
        self._close_answered(items)
        # The runner forgets what a filter added, so earlier warnings are put back in their places.
        for index, before, warning in self._shown:
            if items[index - 1 : index] == [before]:
                items.insert(index, warning)
        for reason in self._run.warnings():
            items.append({"role": "user", "content": reason})
            if len(items) > 1:
                self._shown.append((len(items) - 1, items[-2], items[-1]))
        return ModelInputData(items, data.model_data.instructions)

    async def on_llm_start(
        self,
        context: _Context,
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        self._close_answered(input_items)
        self._run._attempt.raise_if_halted()
        self._checkpoints.mark((agent, list(input_items)))

    async def on_llm_end(
        self, context: _Context, agent: Agent[Any], response: ModelResponse
    ) -> None:
        usage = response.usage
        self._run._attempt.note_model_call(agent.name, usage.input_tokens, usage.output_tokens)
        items = [item.model_dump(exclude_none=True, warnings=False) for item in response.output]
        message, thought = _texts(items, "message"), _texts(items, "reasoning")
        if message or thought:
            self._run.step(message=message or None, thought=thought or None, agent=agent.name)
        targets = dict(map(_target, agent.handoffs))
        for item in items:
            kind = item.get("type", "")
            tool = item.get("name") or kind.removesuffix("_call")
            arguments = item.get("action") or item.get("actions") or item.get("operation")
            if kind in _LOCAL_CALLS:
                await self._enter(item["call_id"], tool, arguments, agent)
            elif kind == "function_call" and tool in targets:
                # `on_handoff` comes only after the hand-off's own callback.
                await self._enter(item["call_id"], "handoff", {"to": targets[tool]}, agent)
                self._handoffs[item["call_id"]] = targets[tool]
            elif kind in _GATED_AT_START:
                given = parsed(item.get("arguments") or item.get("input"))
                self._asked[item["call_id"]] = tool, given, agent.name
            elif kind.endswith("_call"):
                # A hosted tool, which the provider has run already.
                self._run.step(
                    tool,
                    arguments or parsed(item.get("arguments") or item.get("code")),
                    result=item.get("output"),
                    error=item.get("error"),
                    agent=agent.name,
                )

    async def on_tool_start(self, context: _Context, agent: Agent[Any], tool: Tool) -> None:
        if isinstance(tool, FunctionTool | CustomTool) and isinstance(context, ToolContext):
            arguments = parsed(context.tool_arguments)
            self._asked.pop(context.tool_call_id, None)
            await self._enter(context.tool_call_id, tool.name, arguments, agent)
        else:
            self._run._attempt.raise_if_halted()

    async def on_tool_end(
        self, context: _Context, agent: Agent[Any], tool: Tool, result: object
    ) -> None:
        if isinstance(tool, FunctionTool | CustomTool) and isinstance(context, ToolContext):
            call = self._calls.get(context.tool_call_id)
            if call and _has_failed(context, tool, call, result):
                self._close(context.tool_call_id, error=result)
            else:
                self._close(context.tool_call_id, result)

    async def on_handoff(
        self, context: _Context, from_agent: Agent[Any], to_agent: Agent[Any]
    ) -> None:
        for call_id, target in self._handoffs.items():
            if target == to_agent.name:
                return self._close(call_id)
        # It has led to another agent than it named, or was asked for before these hooks were made.
        async with self._run.gate("handoff", {"to": to_agent.name}, agent=from_agent.name):
            return None

    def _close(self, call_id: str, result: object = None, error: object = None) -> None:
        self._handoffs.pop(call_id, None)
        if call := self._calls.pop(call_id, None):
            call.result, call.error = result, error
            call.__exit__(None, None, None)
        elif asked := self._asked.pop(call_id, None):
            tool, arguments, agent = asked
            error = f"Not run: {text(error or result)}"
            self._run.step(tool, arguments, error=error, agent=agent, call_id=call_id)

    def _close_answered(self, items: Sequence[Any]) -> None:
        """No hook names a local call that ends, a hand-off that fails, or a refused call."""
        for item in items if self._calls or self._asked else ():
            if isinstance(item, dict) and item.get("type", "").endswith("_call_output"):
                call_id, output = item.get("call_id") or item.get("id", ""), item.get("output")
                if call_id in self._handoffs or _shell_timed_out(output):
                    self._close(call_id, error=output)
                else:
                    self._close(call_id, output)

    async def _enter(self, call_id: str, tool: str, arguments: object, agent: Agent[Any]) -> None:
        call = self._run.gate(tool, arguments, agent=agent.name, call_id=call_id)
        try:
            self._calls[call_id] = await call.__aenter__()
        except RunStopped as stop:
            raise _Stopped(stop.reason, stop.alarm_id) from None


async def run(
    agent: Agent[Any],
    input: Any,
    *,
    hooks: ForewarnHooks | None = None,
    run_config: RunConfig | None = None,
    **options: Any,
) -> RunResult:
    """`Runner.run` with the hooks and the filter. On a rollback it goes on from earlier input."""
    watch, config = hooks or ForewarnHooks(), run_config or RunConfig()
    if not isinstance(watch, ForewarnHooks):
        raise TypeError("hooks must derive from ForewarnHooks, or no tool would be gated")
    own_filter = config.call_model_input_filter

    async def filter_input(data: CallModelData[Any]) -> ModelInputData:
        if own_filter:
            kept = own_filter(data)
            kept = await kept if inspect.isawaitable(kept) else kept
            data = dataclasses.replace(data, model_data=kept)
        return watch.add_warnings(data)

    config = dataclasses.replace(config, call_model_input_filter=filter_input)

    async def work() -> RunResult:
        try:
            return await Runner.run(agent, input, hooks=watch, run_config=config, **options)
        except BaseException as error:
            for call_id in [*watch._calls, *watch._asked]:  # no hook tells of what ended the run
                watch._close(call_id, error=error)
            raise

    def rewind(step: int) -> None:
        nonlocal agent, input
        if kept := [option for option in _KEPT_ELSEWHERE if options.get(option)]:
            raise LookupError(f"a conversation with `{kept[0]}` cannot be taken back")
        agent, input = watch._checkpoints.back_to(step)
        watch._shown.clear()

    return await watch._run._aexecute(work, rewind)


def _texts(items: list[dict[str, Any]], kind: str) -> str:
    parts = (
        part
        for item in items
        if item.get("type") == kind
        for part in item.get("content") or item.get("summary") or ()
    )
    return "\n".join(part.get("text") or part.get("refusal") or "" for part in parts)


def _target(handoff: Agent[Any] | Handoff[Any, Any]) -> tuple[str, str]:
    """The name under which the model calls it, and its agent's."""
    if isinstance(handoff, Handoff):
        return handoff.tool_name, handoff.agent_name
    return Handoff.default_tool_name(handoff), handoff.name


def _has_failed(context: _Context, tool: Tool, call: Call, result: object) -> bool:
    """The runner has replaced an exception or a timeout with a text by now."""
    failures = [default_tool_error_function(context, Exception())]
    if isinstance(tool, FunctionTool) and (limit := tool.timeout_seconds):
        if tool.timeout_error_function and time.perf_counter() - call._began >= limit:
            return True
        failures += [default_tool_timeout_error_message(tool_name=tool.name, timeout_seconds=limit)]
    return isinstance(result, str) and result in failures


def _shell_timed_out(output: object) -> bool:
    commands = output if isinstance(output, list) else []
    return any(isinstance(c, dict) and c.get("outcome") == {"type": "timeout"} for c in commands)
