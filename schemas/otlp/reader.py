"""From OTLP's spans and log events to those of the log."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from forewarn.schemas import limits
from forewarn.schemas.cuts import ends_of
from forewarn.schemas.events import as_text
from forewarn.schemas.masking import NO_MASK, Mask
from forewarn.schemas.messages.values import first, label, named, parsed
from forewarn.schemas.otlp import adk, genai, model_call, openinference, vercel
from forewarn.schemas.otlp.counting import TOO_MANY_SPANS
from forewarn.schemas.otlp.wire import Raw
from forewarn.schemas.payloads import Malformed, TooLarge, shortened
from forewarn.schemas.spans import Names, Span
from forewarn.schemas.tools import fitted

NO_CONTENT = (
    "spans carry no messages or tool arguments, so there is little to audit. Set "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY (true in older libraries), and "
    "send logs to /v1/logs too if the library puts content there. Others have their own switch: "
    "OPENINFERENCE_HIDE_INPUTS and _OUTPUTS=false, TRACELOOP_TRACE_CONTENT=true, Pydantic AI's "
    "include_content, the Vercel AI SDK's recordInputs and recordOutputs"
)

OWN_NAMESPACE = "forewarn"
"""The `service.namespace` of our own spans, which a collector may well send back."""

_CONVENTIONS = (openinference.read, vercel.read, adk.read, genai.read)
_PREFIX = "forewarn."
# Where libraries put what their users attach to a call.
_WRAPPERS = ("ai.telemetry.metadata.", "traceloop.association.properties.")
_TAGS = ("service.name", "deployment.environment.name", "gen_ai.conversation.id", "session.id")
_STAND_INS = {"agent_version": ("service.version",), "subject": ("user.id", "enduser.id")}
_OTHERS = (*_TAGS, *(name for names in _STAND_INS.values() for name in names))
_TAG_BYTES = limits.TAGS_BYTES - 1_024
_SHORTEST_CUT = 100
_TURN_BYTES = len('{"role":"user"},')
_READ_BYTES = 2 * limits.REQUEST_BYTES


@dataclass
class Reading:
    spans: list[Span] = field(default_factory=list)
    dropped: int = 0
    """Not about agents."""
    refused: list[str] = field(default_factory=list)
    unread: Counter[str] = field(default_factory=Counter)
    """What was not understood in the spans that are kept."""
    roots: list[Span] = field(default_factory=list)
    """Of the other traces, whose agents' spans may be in another request."""

    @property
    def without_content(self) -> int:
        """Not counting a second library's span of a model call whose first span has it."""
        whole = {span.id for span in self.spans if span.kind == "model" and not span.lacks_content}
        spans = (span for span in self.spans if not span.is_event)
        return sum(s.lacks_content and not (s.kind == "model" and s.parent in whole) for s in spans)


class _Naming(NamedTuple):
    """The attributes that can name a run. It is small, however large a span or resource is."""

    own: dict[str, str]
    others: dict[str, str | None]


def read_spans(raws: Iterable[Raw], mask: Mask = NO_MASK) -> Reading:
    """Raises TooLarge for a request that is beyond the limits as a whole."""
    reading, size, messages = Reading(), 0, 0
    roots: list[Raw] = []
    resource, shared = None, _Naming({}, {})
    for count, raw in enumerate(raws, 1):
        if raw.resource is not resource:
            resource, shared = raw.resource, _naming(raw.resource)
        try:
            if span := _read(raw, shared):
                messages += len(span.inputs) + len(span.outputs)
                span = mask.of(span)  # before any cut, which could leave half of a secret
                if not genai.is_one_message(raw):
                    span.keep_news()
                reading.unread.update(_take_unread(raw, span))
                _cut_to_limit(span)
        except Malformed as cause:
            reading.refused.append(f"{raw.name[:80]!r}: {cause}")
        else:
            reading.dropped += span is None
            reading.spans += [span] if span else []
            size += len(msgspec.json.encode(span))
            if span is None and not (raw.is_event or any(raw.parent)):
                roots.append(raw)
        if count > limits.SPANS_PER_REQUEST or size > _READ_BYTES:
            raise TooLarge(f"{TOO_MANY_SPANS}, of {_READ_BYTES:,} bytes once they are read")
        if messages > limits.MESSAGES_PER_REQUEST:
            raise TooLarge(f"a request's limit is {limits.MESSAGES_PER_REQUEST:,} messages")
    # A web server's span ends its agent's run, and mostly comes with that agent's last spans.
    traces = {span.trace_id for span in reading.spans}
    for root in (_bare(raw, mask) for raw in roots):
        (reading.spans if root.trace_id in traces else reading.roots).append(root)
    return reading


def _take_unread(raw: Raw, span: Span) -> list[str]:
    unread = []
    if span.kind == "other" and (operation := genai.unknown_operation(raw)):
        unread.append(f"a span of the operation {named(operation)}")
    for turn in (*span.inputs, *span.outputs):
        unread += turn.unread
        turn.unread = []
    return unread


def _bare(raw: Raw, mask: Mask) -> Span:
    trace_id, span_id, end = raw.trace_id.hex(), raw.span_id[:8].hex(), max(raw.start, raw.end)
    error = label(raw.error and mask.text(raw.error))
    return Span(trace_id=trace_id, id=span_id, start=raw.start, end=end, error=error)


def _read(raw: Raw, shared: _Naming) -> Span | None:
    if raw.resource.get("service.namespace") == OWN_NAMESPACE:
        return None
    span = Span(
        trace_id=raw.trace_id.hex(),
        id=raw.span_id.hex(),
        parent=raw.parent.hex() if any(raw.parent) else None,
        start=raw.start,
        end=max(raw.start, raw.end),
        is_event=raw.is_event,
        error=raw.error,
        incomplete=raw.dropped,
    )
    readers = (genai.read,) if raw.is_event else _CONVENTIONS
    own, others = _naming(raw.attributes)
    try:
        if not any(read(raw, span) for read in readers) and (raw.is_event or not own):
            return None
        if span.kind == "model":
            model_call.read(raw, span)
    except (TypeError, AttributeError, RecursionError):
        raise Malformed("its attributes do not have their convention's shape") from None
    if (len(raw.trace_id), len(raw.span_id)) != (16, 8) or not any(raw.trace_id):
        raise Malformed("it needs a trace id of 16 bytes and a span id of 8, which JSON has in hex")
    span.parent = span.parent and span.parent[:16]
    span.names = _names(shared.own | own, shared.others | others)
    return span


def _naming(attributes: dict[str, Any]) -> _Naming:
    """Keeps only so much beyond a limit as to be refused for it."""
    metadata = parsed(attributes.get("metadata"))
    own: dict[str, str] = {}
    tag_bytes = 0
    for name, value in ((metadata if isinstance(metadata, dict) else {}) | attributes).items():
        for wrapper in _WRAPPERS:
            name = name.removeprefix(wrapper)
        if not name.startswith(_PREFIX) or value in (None, ""):
            continue
        name, text = name.removeprefix(_PREFIX)[: limits.TAGS_BYTES], as_text(value)
        if not name.startswith("tags."):
            name = name if name in Names.__struct_fields__ else "unknown"
        elif tag_bytes > _TAG_BYTES:
            continue
        elif name not in own:
            tag_bytes += len(name) + len(text)
        own[name] = text[: limits.TAGS_BYTES]
    return _Naming(own, {name: label(attributes[name]) for name in _OTHERS if name in attributes})


def _names(own: dict[str, str], others: dict[str, str | None]) -> Names:
    wanted = {name.removeprefix("tags."): own[name] for name in own if name.startswith("tags.")}
    wanted |= {name: others[name] or "" for name in _TAGS if name in others}
    if len(msgspec.json.encode(wanted)) > _TAG_BYTES:
        raise Malformed(f"its tags are larger than {_TAG_BYTES:,} bytes")
    stand_ins = {name: first(others, *names) for name, names in _STAND_INS.items()}
    try:
        return msgspec.convert(stand_ins | own | {"tags": wanted}, Names)
    except msgspec.ValidationError as error:
        raise Malformed(shortened(str(error).replace("`$.", f"`{_PREFIX}"))) from None


def _cut_to_limit(span: Span) -> None:
    """Cuts the middle of its longest texts, since a refused span is not sent again."""
    if tools := span.tools:
        span.tools = []
        room = limits.SPAN_BYTES - len(msgspec.json.encode(span)) - len(',"tools":')
        span.tools = fitted(tools, min(room, limits.SPAN_TOOLS_BYTES))
    most = limits.SPAN_BYTES // 2
    while len(msgspec.json.encode(span)) > limits.SPAN_BYTES:
        turns = [*span.inputs, *span.outputs]
        if (most := most // 2) < _SHORTEST_CUT or len(turns) * _TURN_BYTES > limits.SPAN_BYTES:
            raise Malformed(f"what is new in it is larger than {limits.SPAN_BYTES:,} bytes")
        calls = [span.call, *(call for turn in turns for call in (*turn.calls, *turn.results))]
        for holder, names in (
            (span, ("instructions", "prompt", "error")),
            *((turn, ("text", "thought")) for turn in turns),
            *((call, ("arguments", "result", "error")) for call in calls if call),
        ):
            for name in names:
                if len(text := as_text(getattr(holder, name))) > most:
                    setattr(holder, name, "…".join(ends_of(text, most // 2)))
        span.incomplete = True
