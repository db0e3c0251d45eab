"""A span's messages. The conventions copy each provider's shapes, so one reader takes them all.

What it does not know becomes text and is not refused, since a span cannot be sent again.
"""

from collections.abc import Mapping
from typing import Any

from forewarn.schemas import limits
from forewarn.schemas.events import as_text
from forewarn.schemas.payloads import Malformed, parse_json, too_deep, well_formed
from forewarn.schemas.spans import Call, Turn

_ASSISTANT = {"assistant", "ai", "model"}
_SYSTEM = {"system", "developer"}
_TOOL = {"tool", "function"}
_THOUGHTS = {"reasoning", "thinking", "redacted_thinking"}
_CALLS = ("tool_call", "tool_use", "function_call")
_RESULTS = ("tool_call_response", "tool_result", "call_output")
_MEDIA = {"blob", "uri", "file", "image", "image_url", "input_image", "audio", "input_audio"}
_OF_A_MESSAGE = {"content", "contents", "parts", "tool_calls", "function_call", "reasoning"}
_CALL_IDS = ("toolCallId", "tool_call_id", "tool_use_id", "call_id", "id")


def first(fields: Any, *names: str) -> Any:
    """The first of these that is there."""
    if isinstance(fields, dict):
        for name in names:
            if (value := fields.get(name)) is not None and value != "":
                return value
    return None


def label(value: Any) -> str | None:
    return as_text(value)[: limits.NAME_CHARACTERS] or None


def parsed(value: Any) -> Any:
    """An object or array that travels as a string, or else the value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            inner = parse_json(value.encode(), limits.ATTRIBUTE_VALUES)
        except Malformed:
            return value
        return value if too_deep([[inner]]) else well_formed(inner)
    return value


def unflattened(attributes: Mapping[str, Any], prefix: str) -> Any:
    """`prefix.0.a` and its like as lists and objects."""
    root: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            *path, leaf = key[len(prefix) + 1 :].split(".", 20)
            node = root
            for name in path:
                if not isinstance(node.get(name), dict):
                    node[name] = {}
                node = node[name]
            node.setdefault(leaf, value)
    return _with_lists(root) or None


def read_turns(messages: Any, role: str) -> list[Turn]:
    """`role` is that of a message which names none."""
    if len(items := _items(parsed(messages))) > limits.ATTRIBUTE_VALUES:
        raise Malformed(f"it has more than {limits.ATTRIBUTE_VALUES:,} messages")
    return [_turn(message, role) for message in items]


def text_of(content: Any) -> str:
    return "\n".join(filter(None, (turn.text for turn in read_turns(content, "user"))))


def _turn(message: Any, role: str) -> Turn:
    message = _inside(message, "message")
    if not isinstance(message, dict) or not (
        "role" in message or ("type" not in message and message.keys() & _OF_A_MESSAGE)
    ):
        kind = _kind(message)
        is_own = kind in _THOUGHTS or kind.endswith(_CALLS)
        message = {"role": "assistant" if is_own else role, "parts": [message]}
    role = as_text(message.get("role") or role).lower()
    turn = Turn("assistant" if role in _ASSISTANT else "system" if role in _SYSTEM else "user")
    content = first(message, "parts", "contents", "content")
    if isinstance(content, str) and _are_parts(inner := parsed(content)):
        content = inner
    answers = any(_kind(part).endswith(_RESULTS) for part in _items(content))
    if (role in _TOOL or first(message, "tool_call_id")) and not answers:
        turn.results.append(_result({**message, "content": content}))
        return turn
    turn.thought = as_text(first(message, "reasoning_content", "reasoning"))
    _take(turn, [_inside(part, "message_content") for part in _items(content)])
    calls = [*_items(parsed(message.get("tool_calls"))), *_items(message.get("function_call"))]
    if name := message.get("function_call_name"):
        calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    told = {call.id for call in turn.calls if call.id}  # some list a call in both places
    turn.calls += [call for call in map(_call, calls) if call.id not in told]
    return turn


def _take(turn: Turn, parts: list[Any]) -> None:
    thoughts, words = [turn.thought], []
    for part in parts:
        kind = _kind(part)
        if kind.endswith(_RESULTS):
            turn.results.append(_result(part))
        elif kind.endswith(_CALLS):
            turn.calls.append(_call(part))
        elif kind in _THOUGHTS:
            thought = first(part, "content", "text", "thinking") or text_of(part.get("summary"))
            thoughts.append(as_text(thought))
        else:
            words.append(_words(part))
    turn.thought, turn.text = ("\n".join(filter(None, texts)) for texts in (thoughts, words))


def _words(part: Any) -> str:
    if (kind := _kind(part)) in _MEDIA:
        return f"[{label(part.get('modality')) or kind}]"
    if kind.endswith(("text", "refusal")) or (isinstance(part, dict) and "text" in part):
        return as_text(first(part, "content", "text", "refusal"))
    return as_text(part)


def _call(part: Any) -> Call:
    part = _inside(part, "tool_call")
    own = first(part, "function", "server_tool_call")
    function = own if isinstance(own, dict) else part
    arguments = first(function, "arguments", "input", "args")
    name = first(function, "name", "toolName") or first(part, "name")
    if arguments is None and function is not part and "name" not in function:
        arguments = function
    return Call(label(name), label(first(part, *_CALL_IDS)), parsed(arguments))


def _result(part: Mapping[str, Any]) -> Call:
    names = ("response", "result", "output", "server_tool_call_response", "content")
    value, failed = first(part, *names), bool(first(part, "is_error", "isError"))
    if isinstance(value, dict) and value.keys() == {"type", "value"}:
        value, failed = value["value"], failed or _kind(value).startswith("error")
    elif _are_parts(value):
        value = "\n".join(_words(_inside(item, "message_content")) for item in value)
    call = Call(label(first(part, "name", "toolName")), label(first(part, *_CALL_IDS)))
    if failed:
        call.error = as_text(value) or "it failed"
    else:
        call.result = parsed(value)
    return call


def _are_parts(value: Any) -> bool:
    if not (isinstance(value, list) and value):
        return False
    known = ("text", *_THOUGHTS, *_CALLS, *_RESULTS, *_MEDIA)
    return all(_kind(_inside(item, "message_content")).endswith(known) for item in value)


def _kind(part: Any) -> str:
    kind = part.get("type") if isinstance(part, dict) else None
    return kind.replace("-", "_") if isinstance(kind, str) else ""


def _inside(value: Any, wrapper: str) -> Any:
    inner = value.get(wrapper) if isinstance(value, dict) else None
    return inner if isinstance(inner, dict) else value


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if numbers := [name for name in node if name.isdecimal() and len(name) < 10]:
        return [_with_lists(node[name]) for name in sorted(numbers, key=int)]
    return {name: _with_lists(value) for name, value in node.items()}
