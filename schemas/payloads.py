"""The bytes of a request or a Kafka record: one event, an array of them, or one a line."""

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from forewarn.schemas import json_values, limits
from forewarn.schemas.events import UNNUMBERED, Event, Start, Step
from forewarn.schemas.tools import Tool, fitted, read_tools
from forewarn.schemas.usage import USAGE

_ONE: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
_ARRAY = msgspec.json.Decoder(list[Event])
_PARTS = msgspec.json.Decoder(list[msgspec.Raw])
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY_OF_FIELDS = msgspec.json.Decoder(list[dict[str, msgspec.Raw]])
_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE = re.compile(rb"\S[^\r\n]*")
_ARRAY_START = re.compile(rb"\[\s*[\[{]")
_EVENT_LINE = re.compile(rb'(?=.*"(?:type|run_id)")\{.*\}\s*$')
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_TOO_DEEP = f"nested deeper than the limit of {limits.NESTING} levels"
_WHOLE_NUMBERS = ("attempt", "version", "step", "steps", "from_step")
_CAUSE_CHARACTERS = 300
# Writing an event again grows it by less than this factor, the worst case being `1e15`.
_MOST_GROWTH = 8
_NUMBER_BYTES = len(f',"step":{limits.STEPS_PER_RUN}')
_LENIENT: dict[str, Callable[[Any], Any]] = {
    **USAGE,
    "model": lambda name: (
        name if type(name) is str and len(name) <= limits.NAME_CHARACTERS else None
    ),
    "tools": lambda tools: msgspec.to_builtins(_shallow(read_tools(tools))),
}
"""These were once ignored, so senders have them in any shape, and none may cost an event."""


class Malformed(ValueError):
    """Input that is refused. The message is the cause."""


class TooLarge(Malformed):
    """Input that is refused for its size alone."""


class Refusal(NamedTuple):
    """`position` counts the payload's events from 0, and is None when all of it is refused."""

    position: int | None
    cause: Malformed

    def __str__(self) -> str:
        return str(self.cause) if self.position is None else f"event {self.position}: {self.cause}"


def read_events(payload: bytes, *, last_is_step: bool = False) -> tuple[list[Event], list[Refusal]]:
    """Never raises. Each event is returned or refused, but an array must be JSON as a whole."""
    if json_values.may_hold_more(payload, limits.EVENT_BYTES):  # too costly to decode unchecked
        return _read_one_by_one(payload, last_is_step)
    try:
        events = _decode(payload)
        if not 0 < len(events) <= limits.EVENTS_PER_PAYLOAD:
            return _read_one_by_one(payload, last_is_step)
        if len(payload) > limits.EVENT_BYTES // _MOST_GROWTH or _may_be_too_deep(payload):
            for event in events:
                _check_limits(event)
    except (ValueError, RecursionError):
        return _read_one_by_one(payload, last_is_step)
    return events, []


def refused_parts(payload: bytes) -> list[bytes]:
    """The events that `read_events` refuses, as they were sent."""
    events, refusals = read_events(payload)
    if not events:
        return [payload]
    try:
        parts = [bytes(part) for part in _PARTS.decode(payload)]
    except (ValueError, RecursionError):
        parts = list(_lines(payload))
    if len(parts) != len(events) + len(refusals):
        return [payload] if refusals else []
    return [parts[at] for at, _ in refusals if at is not None]


def pack_events(events: Iterable[Event], size: int) -> Iterator[bytes]:
    """Payloads of one event a line, each within `size` bytes unless it is a single event."""
    lines: list[bytes] = []
    used = 0
    for event in events:
        line = msgspec.json.encode(event)
        if lines and used + len(line) > size:
            yield b"\n".join(lines)
            lines, used = [], 0
        lines.append(line)
        used += len(line) + 1
    if lines:
        yield b"\n".join(lines)


def parse_json(text: bytes, values: int = limits.REQUEST_VALUES) -> Any:
    """JSON as Python programs write it, lone surrogates included. NaN and Infinity are null."""
    if json_values.holds_more(text, values):
        raise TooLarge(f"more than the limit of {values:,} JSON values")
    with json_faults():
        return json.loads(text, parse_constant=lambda _: None)


@contextlib.contextmanager
def json_faults() -> Iterator[None]:
    """Turns what decoding JSON raises into Malformed."""
    try:
        yield
    except RecursionError:
        raise Malformed(_TOO_DEEP) from None
    except UnicodeDecodeError as error:
        raise Malformed(f"not UTF-8: {error.reason} at byte {error.start}") from None
    except ValueError as error:
        raise Malformed(f"not JSON: {error}") from None


def well_formed(value: Any) -> Any:
    """With U+FFFD for each lone surrogate, which UTF-8 cannot hold."""
    text = json.dumps(value, ensure_ascii=False)
    return json.loads(_SURROGATE.sub("\ufffd", text)) if _SURROGATE.search(text) else value


def too_deep(level: list[Any]) -> bool:
    """Whether any of these values is nested deeper than an event's may be."""
    for _ in range(limits.NESTING):
        level = [
            child
            for value in level
            if isinstance(value, dict | list)
            for child in (value.values() if isinstance(value, dict) else value)
        ]
        if not level:
            break
    return any(isinstance(value, dict | list) for value in level)


def to_event(fields: Any) -> Event:
    """Checks a parsed event.

    A null field counts as absent, a lone surrogate as U+FFFD, and a step 3.0 or "3" as 3.
    """
    if not isinstance(fields, dict):
        raise Malformed("an event must be a JSON object")
    present = {name: value for name, value in fields.items() if value is not None}
    for name in _WHOLE_NUMBERS:
        if isinstance(number := present.get(name), float | str):
            with contextlib.suppress(ValueError):
                present[name] = msgspec.convert(number, int, strict=False)
    present |= {name: _LENIENT[name](present[name]) for name in _LENIENT.keys() & present}
    try:
        event = _ONE.decode(_SURROGATE.sub("\ufffd", json.dumps(present, ensure_ascii=False)))
    except RecursionError:
        raise Malformed(_TOO_DEEP) from None
    except ValueError as error:
        raise Malformed(shortened(str(error))) from None
    _check_limits(event)
    return event


def _decode(payload: bytes) -> list[Event]:
    """Only a payload that is not well formed pays for reading the lenient fields."""
    is_array = payload[:1] == b"["
    try:
        return _ARRAY.decode(payload) if is_array else _ONE.decode_lines(payload)
    except ValueError:
        objects = _ARRAY_OF_FIELDS.decode(payload) if is_array else _FIELDS.decode_lines(payload)
    return [_decode_leniently(fields) for fields in objects]


def _decode_leniently(fields: dict[str, Any]) -> Event:
    for name in _LENIENT.keys() & fields:
        try:
            value = msgspec.json.decode(fields[name])
        except (ValueError, RecursionError):
            value = None
        fields[name] = _LENIENT[name](value)
    return _ONE.decode(msgspec.json.encode(fields))


def _read_one_by_one(payload: bytes, last_is_step: bool) -> tuple[list[Event], list[Refusal]]:
    try:
        values = _split(payload)
    except Malformed as cause:
        return [], [Refusal(None, cause)]
    if last_is_step and not values:
        return [], [Refusal(None, Malformed("empty: expected a step"))]
    if last_is_step and isinstance(values[-1], bytes):
        values[-1] = _parse_part(values[-1])
    if last_is_step and isinstance(values[-1], dict):
        values[-1].setdefault("type", "step")
    events, refusals = [], []
    for position, value in enumerate(values):
        try:
            events.append(_event_of(value))
        except Malformed as cause:  # a copy, which keeps no frames and their values alive
            refusals.append(Refusal(position, type(cause)(*cause.args)))
    return events, refusals


def _event_of(value: Any) -> Event:
    if isinstance(value, bytes):
        _check_size(value)
        try:
            event = _ONE.decode(value)
        except (ValueError, RecursionError):
            value = _parse_part(value)
        else:
            _check_limits(event)
            return event
    if isinstance(value, Malformed):
        raise value
    return to_event(value)


def _split(payload: bytes) -> list[Any]:
    """The items of an array, one JSON document, or else the payload's lines."""
    if not (text := payload.removeprefix(codecs.BOM_UTF8).lstrip()):
        raise Malformed("empty: expected an event, an array of events, or one event a line")
    is_array = _ARRAY_START.match(text)
    if is_array and not json_values.holds_more(text, limits.REQUEST_VALUES):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):  # it takes no NaN
            return [bytes(part) for part in _within_count(_PARTS.decode(text))]
    try:
        whole = parse_json(payload, limits.REQUEST_VALUES if is_array else limits.EVENT_BYTES)
    except Malformed:
        lines = [] if is_array else _within_count(_lines(text))
        if lines[1:] and lines[0].strip() != b"{" and any(map(_EVENT_LINE.match, lines)):
            return lines
        raise
    return _within_count(whole) if isinstance(whole, list) else [whole]


def _lines(payload: bytes) -> Iterator[bytes]:
    return (line[0] for line in _LINE.finditer(payload))


def _parse_part(part: bytes) -> Any:
    try:
        _check_size(part)
        return parse_json(part)
    except Malformed as cause:
        return type(cause)(*cause.args)


def _within_count(items: Iterable[Any]) -> list[Any]:
    values = list(itertools.islice(items, limits.EVENTS_PER_PAYLOAD + 1))
    if len(values) > limits.EVENTS_PER_PAYLOAD:
        raise TooLarge(f"more than the limit of {limits.EVENTS_PER_PAYLOAD:,} events at once")
    return values


def _check_size(part: bytes) -> None:
    """Before it is parsed. Blanks and escapes may shrink when it is written again, but not this."""
    most = limits.EVENT_BYTES
    if len(part) > most and len(part) - len(part.translate(None, b"[]{},:")) > most:
        raise TooLarge(f"{len(part):,} bytes, and an event's limit is {most:,}")


def _shallow(tools: list[Tool]) -> list[Tool]:
    """Without the schemas that are nested too deeply."""
    return [replace(one, parameters=None) if too_deep([one.parameters]) else one for one in tools]


def _check_limits(event: Event) -> None:
    """The lenient fields give way before the event is refused."""
    if type(event) is Start:
        event.tools = _shallow(event.tools)
    try:
        text = msgspec.json.encode(event)
    except RecursionError:
        raise Malformed(_TOO_DEEP) from None
    if (
        _may_be_too_deep(text)
        and isinstance(event, Step)
        and too_deep([event.arguments, event.result, event.error])
    ):
        raise Malformed(_TOO_DEEP)
    size = len(text) + _NUMBER_BYTES * (isinstance(event, Step) and event.step == UNNUMBERED)
    if size > limits.EVENT_BYTES:
        if not _make_room(event, size - limits.EVENT_BYTES):
            raise TooLarge(f"{size:,} bytes, and an event's limit is {limits.EVENT_BYTES:,}")
        _check_limits(event)


def _make_room(event: Event, excess: int) -> bool:
    """Says whether there was anything to leave out."""
    if type(event) is Start and event.tools:
        event.tools = fitted(event.tools, len(msgspec.json.encode(event.tools)) - excess)
        return True
    given = [name for name in ("model", *USAGE) if getattr(event, name, None) is not None]
    for name in given:
        setattr(event, name, None)
    return bool(given)


def _may_be_too_deep(text: bytes) -> bool:
    return text.count(b"{") + text.count(b"[") > limits.NESTING


def shortened(cause: str) -> str:
    """As one line. Cuts the middle, where a long value is quoted: the end names the field."""
    half = _CAUSE_CHARACTERS // 2
    cause = cause if len(cause) <= _CAUSE_CHARACTERS else f"{cause[:half]}…{cause[-half:]}"
    return _CONTROL.sub(" ", cause).rstrip()
