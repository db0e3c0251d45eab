"""Counts a request's spans and fields before it is parsed, which takes 100 bytes for each."""

import functools
from typing import Any

from google.protobuf.message import DecodeError

from forewarn.schemas import limits
from forewarn.schemas.payloads import TooLarge

TOO_MANY_SPANS = f"a request's limit is {limits.SPANS_PER_REQUEST:,} spans"

_UNCOUNTED_BYTES = 2 * 2**20
_FIXED_BYTES = {1: 8, 3: 0, 4: 0, 5: 4}
_JSON_LEVELS = (
    ("resourceSpans", "resource_spans", "resourceLogs", "resource_logs"),
    ("scopeSpans", "scope_spans", "scopeLogs", "scope_logs"),
    ("spans", "logRecords", "log_records"),
)


def check_json(request: dict[str, Any]) -> None:
    level: list[Any] = [request]
    for names in _JSON_LEVELS:
        lists = (node.get(name) for node in level if isinstance(node, dict) for name in names)
        level = [item for items in lists if isinstance(items, list) for item in items]
    if len(level) > limits.SPANS_PER_REQUEST:
        raise TooLarge(TOO_MANY_SPANS)


def check_protobuf(body: bytes, descriptor: Any) -> None:
    """Walks the wire format. Raises TooLarge or DecodeError."""
    if len(body) <= _UNCOUNTED_BYTES:
        return
    at, end, inner, spans = 0, len(body), _messages_in(descriptor), 0
    outer: list[tuple[int, dict[int, Any]]] = []
    try:
        for _ in range(limits.REQUEST_VALUES + 1):
            while at >= end:
                if not outer:
                    return
                end, inner = outer.pop()
            tag, at = (body[at], at + 1) if body[at] < 128 else _varint(body, at)
            if (kind := tag & 7) in _FIXED_BYTES:
                at += _FIXED_BYTES[kind]
                continue
            size, at = (body[at], at + 1) if body[at] < 128 else _varint(body, at)
            if kind == 2 and (message := inner.get(tag >> 3)):
                spans += message.name in ("Span", "LogRecord")
                if spans > limits.SPANS_PER_REQUEST:
                    raise TooLarge(TOO_MANY_SPANS)
                if size:
                    outer.append((end, inner))
                    end, inner = at + size, _messages_in(message)
                    if len(outer) > limits.NESTING:
                        raise DecodeError(f"nested deeper than {limits.NESTING} levels")
            elif kind == 2:
                at += size
    except IndexError:
        raise DecodeError("it is cut short") from None
    raise TooLarge(f"a request's limit is {limits.REQUEST_VALUES:,} protobuf fields")


def _varint(body: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (body[at + count] & 127) << 7 * count
        if body[at + count] < 128:
            return value, at + count + 1
    raise DecodeError("a number is longer than 10 bytes")


@functools.cache
def _messages_in(descriptor: Any) -> dict[int, Any]:
    return {field.number: field.message_type for field in descriptor.fields if field.message_type}
