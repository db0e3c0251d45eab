"""OpenTelemetry's GenAI conventions, their older events, and OpenLLMetry's older attributes."""

from typing import Any

from forewarn.schemas.otlp.turns import first, label, parsed, read_turns, text_of, unflattened
from forewarn.schemas.otlp.wire import Attributes, Note, Raw
from forewarn.schemas.spans import Call, Span, SpanKind

_KINDS: dict[str, SpanKind] = {
    "execute_tool": "tool",
    "retrieval": "lookup",
    "invoke_agent": "agent",
    "invoke_workflow": "other",
    "create_agent": "other",
    "embeddings": "other",
    "chat": "model",
    "text_completion": "model",
    "generate_content": "model",
}
_TRACELOOP_KINDS: dict[str, SpanKind] = {"tool": "tool", "agent": "agent"}
_DETAILS = "gen_ai.client.inference.operation.details"
_MESSAGES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE = "gen_ai.choice"
_CONTENT = ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.prompt", "gen_ai.completion")


def is_content(note: Note) -> bool:
    return note.name in (_DETAILS, _CHOICE, *_MESSAGES) or note.name.startswith("gen_ai.content.")


def is_one_message(raw: Raw) -> bool:
    """Then the rest of its conversation is in other events."""
    return raw.is_event and raw.name in _MESSAGES


def attributes_of(raw: Raw) -> Attributes:
    """With those that its events add."""
    told = dict(raw.attributes)
    for note in filter(is_content, raw.notes):
        if note.name != _CHOICE and note.name not in _MESSAGES:
            more = note.attributes | (note.body if isinstance(note.body, dict) else {})
            told |= {name: value for name, value in more.items() if name not in told}
    return told


def read(raw: Raw, span: Span) -> bool:
    """Says whether the span follows this convention."""
    notes, told = [note for note in raw.notes if is_content(note)], attributes_of(raw)
    if (kind := _kind(told, bool(notes))) is None or (raw.is_event and not notes):
        return False
    span.kind = "other" if "pydantic_ai.tool.deferral.name" in told else kind
    span.agent = label(first(told, "gen_ai.agent.name", "agent_name"))
    if kind == "agent":
        span.agent = span.agent or label(told.get("traceloop.entity.name"))
    if span.kind in ("tool", "lookup"):
        span.call = _call(told, raw.name)
    elif span.kind in ("model", "agent"):
        _read_messages(told, notes, span)
    return True


def _kind(told: Attributes, has_events: bool) -> SpanKind | None:
    operation = label(told.get("gen_ai.operation.name"))
    if operation in _KINDS:
        return _KINDS[operation]
    if first(told, "gen_ai.tool.name"):
        return "tool"
    request = label(told.get("llm.request.type"))
    if has_events or request in ("chat", "completion") or any(k.startswith(_CONTENT) for k in told):
        return "other" if request in ("embedding", "rerank") else "model"
    if traceloop := label(told.get("traceloop.span.kind")):
        return _TRACELOOP_KINDS.get(traceloop, "other")
    if first(told, "gen_ai.agent.name", "agent_name") and not operation:
        return "agent"
    return "other" if operation or request else None


def _call(told: Attributes, name: str) -> Call:
    tool = first(told, "gen_ai.tool.name", "traceloop.entity.name", "gen_ai.data_source.id")
    names = ("gen_ai.tool.call.arguments", "tool_arguments", "gen_ai.retrieval.query.text")
    arguments = first(told, *names)
    result = first(told, "gen_ai.tool.call.result", "tool_response", "gen_ai.retrieval.documents")
    if arguments is None:
        arguments = _traceloop_arguments(parsed(told.get("traceloop.entity.input")))
    if result is None:
        result = unquoted(told.get("traceloop.entity.output"))
    tool = label(tool or name.removeprefix("execute_tool "))
    return Call(tool, label(told.get("gen_ai.tool.call.id")), parsed(arguments), parsed(result))


def unquoted(value: Any) -> Any:
    """Of a convention that writes even a plain string as JSON."""
    inner = parsed(f"[{value}]") if isinstance(value, str) else None
    return inner[0] if isinstance(inner, list) and len(inner) == 1 else value


def _traceloop_arguments(given: Any) -> Any:
    if isinstance(given, dict) and given.keys() == {"args", "kwargs"} and not given["args"]:
        return given["kwargs"]
    return first(given, "inputs", "input_str") or given


def _read_messages(told: Attributes, notes: list[Note], span: Span) -> None:
    def messages(name: str, older: str) -> Any:
        return first(told, name, older) or unflattened(told, older)

    span.instructions = text_of(told.get("gen_ai.system_instructions"))
    inputs = messages("gen_ai.input.messages", "gen_ai.prompt")
    if inputs is None and span.kind == "agent":
        whole = read_turns(told.get("pydantic_ai.all_messages"), "user")
        span.prompt = next((t.text for t in reversed(whole) if t.role == "user" and t.text), "")
    span.inputs = read_turns(inputs, "user")
    span.outputs = read_turns(messages("gen_ai.output.messages", "gen_ai.completion"), "assistant")
    if span.inputs or span.outputs:
        return
    for name, attributes, body in notes:
        fields = parsed(body or attributes.get("gen_ai.event.content")) or attributes
        if name in _MESSAGES:
            message = fields if isinstance(fields, dict) else {"content": fields}
            span.inputs += read_turns({**message, "role": _MESSAGES[name]}, "user")
        elif name == _CHOICE:
            span.outputs += read_turns(first(fields, "message"), "assistant")
