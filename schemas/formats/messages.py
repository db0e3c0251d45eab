"""Message lists: OpenAI's Chat Completions and Responses, and Anthropic's Messages."""

import json
import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from forewarn.schemas.formats.names import Origin, neutral
from forewarn.schemas.formats.transcript import Fields, Transcript, converted

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use", "function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
_TEXTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_MEDIA = ("image", "image_url", "input_image", "input_audio", "document", "file", "input_file")
_FENCED = re.compile(r"```(?:bash|mswea_bash_command)[ \t\r]*\n(.*?)(?:\n```|\Z)", re.DOTALL)
_OF_THE_START = (
    "fleet",
    "attempt",
    "time",
    "tags",
    "agent_version",
    "group",
    "subject",
    "model",
    "tools",
)


class Function(Struct):
    name: str
    arguments: Any = None
    input: Any = None


class ToolCall(Struct):
    id: str | None = None
    function: Function | None = None
    custom: Function | None = None


class Part(Struct):
    """A block of a message's content, or an item of a response."""

    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    thinking: str | None = None
    summary: Any = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    input: Any = None
    arguments: Any = None
    tool_use_id: str | None = None
    content: Any = None
    output: Any = None
    is_error: bool | None = None


class Message(Part):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"] | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: Function | None = None
    tool_call_id: str | None = None


class _Outcome(Struct):
    success: bool | None = None
    step: int | None = None
    agent: str | None = None
    reason: str | None = None
    source: str | None = None


class _Chat(Struct):
    messages: list[Message]
    run_id: str | int | None = None
    id: str | int | None = None
    system: Any = None
    task: str | None = None
    instructions: str | None = None
    success: bool | None = None
    outcome: _Outcome | None = None


def is_message(value: Any) -> bool:
    if not isinstance(value, dict) or "steps" in value or "run_id" in value:
        return False
    return "role" in value or value.get("type") in (*_CALLS, *_OUTPUTS, "reasoning")


def read(record: Fields, origin: Origin) -> Fields:
    chat = converted(record, _Chat)
    talk = Conversation(_with_fenced_calls(chat.messages), chat.task)
    own = chat.id if chat.run_id is None else chat.run_id
    outcome = msgspec.structs.asdict(chat.outcome or _Outcome())
    if outcome["success"] is None:
        outcome["success"] = chat.success
    outcome["step"] = talk.transcript.step_of(outcome["step"])
    instructions = [chat.instructions, _text(chat.system), *talk.instructions]
    return {name: record.get(name) for name in _OF_THE_START} | {
        "run_id": neutral(origin.name) if own is None else str(own),
        "task": talk.task,
        "instructions": "\n\n".join(dict.fromkeys(filter(None, instructions))),
        "steps": talk.transcript.steps,
        "outcome": outcome if any(value is not None for value in outcome.values()) else None,
    }


class Conversation:
    """What comes before the first step is the instructions and the task."""

    def __init__(self, messages: list[Message], task: str | None = None) -> None:
        self.task = task
        self.instructions: list[str] = []
        self.transcript = Transcript()
        self._thoughts: list[str] = []
        self._words: list[str] = []
        for message in messages:
            self.transcript.next_turn()
            self._take(message)
        self._say("assistant")

    def _take(self, message: Message) -> None:
        if message.role in ("tool", "function"):
            result = _text(message.content)
            failed = bool(message.is_error)
            self.transcript.answer(message.tool_call_id, result, failed=failed, agent=message.name)
        elif message.role is None:  # a response's reasoning waits for the item that it leads to
            self._take_part(message, "assistant")
        elif message.role == "assistant":
            self._take_assistant(message)
        else:
            self._say("assistant")
            for part in _parts(message.content):
                self._take_part(part, message.name or message.role)
            self._hear(message)

    def _take_assistant(self, message: Message) -> None:
        agent = message.name or "assistant"
        self._thoughts.append(message.reasoning_content or _text(message.reasoning))
        for part in _parts(message.content):
            self._take_part(part, agent)
        self._words.append(message.refusal or "")
        for call in message.tool_calls or [ToolCall(function=message.function_call)]:
            if function := call.function or call.custom:
                self._call(function, call.id, agent)
        self._say(agent)

    def _take_part(self, part: Part, agent: str) -> None:
        kind = part.type or "text"
        if kind in _CALLS:
            function = Function(part.name or kind, part.arguments, part.input)
            self._call(function, part.call_id or part.id, agent)
        elif kind in _OUTPUTS or kind.endswith("tool_result"):
            result = _text(part.content if part.output is None else part.output)
            call_id = part.tool_use_id or part.call_id
            self.transcript.answer(call_id, result, failed=bool(part.is_error))
        elif kind in _THOUGHTS:
            self._thoughts.append(part.thinking or _text(part.summary or part.content))
        else:
            self._words.append(_text_of(part))

    def _call(self, function: Function, call_id: str | None, agent: str) -> None:
        arguments = function.input if function.arguments is None else function.arguments
        self.transcript.call(function.name, arguments, call_id, agent=agent, **self._said())

    def _say(self, agent: str) -> None:
        if any((said := self._said()).values()):
            self.transcript.add(agent=agent, **said)

    def _hear(self, message: Message) -> None:
        if not (text := self._said()["message"]):
            return
        role, opening = "user" if message.role == "user" else "system", not self.transcript.steps
        if opening and role == "system":
            self.instructions.append(text)
        elif opening and self.task in (None, text):
            self.task = text
        else:
            self.transcript.add(agent=message.name or role, role=role, message=text)

    def _said(self) -> dict[str, str]:
        said = {"thought": self._thoughts, "message": self._words}
        self._thoughts, self._words = [], []
        return {name: "\n".join(filter(None, texts)) for name, texts in said.items()}


def _with_fenced_calls(messages: list[Message]) -> list[Message]:
    """mini-swe-agent runs a reply's one fenced command, and gives its output as the user."""
    if not any(m.role == "user" and _text(m.content).startswith("<returncode>") for m in messages):
        return messages
    for message, following in zip(messages, [*messages[1:], Message()], strict=True):
        if message.role != "assistant" or message.tool_calls:
            continue
        if len(parts := _FENCED.split(_text(message.content))) == 3:
            message.content = f"{parts[0]}{parts[2]}".strip()
            message.function_call = Function("bash", {"command": parts[1].strip()})
            following.role = "tool" if following.role == "user" else following.role
    return messages


def _parts(content: Any) -> list[Part]:
    items = content if isinstance(content, list) else [] if content is None else [content]
    return [converted(item, Part) if _is_part(item) else Part(text=_plain(item)) for item in items]


def _is_part(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("type"), str)


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _text(content: Any) -> str:
    """A tool's own objects stay whole, whatever they call their `type`."""
    items = content if isinstance(content, list) else [] if content is None else [content]
    if all(isinstance(item, str) or (_is_part(item) and _is_plain(item)) for item in items):
        return "\n".join(map(_text_of, _parts(content)))
    return _plain(content)


def _is_plain(item: Fields) -> bool:
    return item["type"] in (*_TEXTS, *_MEDIA)


def _text_of(part: Part) -> str:
    """An image, a sound or a file is named, and its bytes are left out."""
    if part.type is None or part.type in _TEXTS:
        return part.text or part.refusal or ""
    return f"[{part.type}]"
