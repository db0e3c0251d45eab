"""OTLP's requests, as protobuf or JSON, and their spans and log events as plain values."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from forewarn.schemas.otlp.counting import check_json, check_protobuf
from forewarn.schemas.payloads import Malformed, TooLarge, parse_json, shortened, well_formed

_M = TypeVar("_M", bound=Message)

Attributes = dict[str, Any]

_IDS = {"traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id"}
_OBJECTS = 1_000_000
_NO_IDS = {"attributes", "body"}


class Note(NamedTuple):
    """A span's event, or a log event."""

    name: str
    attributes: Attributes
    body: Any = None


class Raw(NamedTuple):
    trace_id: bytes
    span_id: bytes
    parent: bytes
    name: str
    start: int
    end: int
    resource: Attributes
    attributes: Attributes
    notes: list[Note]
    error: str | None = None
    dropped: bool = False
    is_event: bool = False


def decode(body: bytes, request: _M, *, as_json: bool) -> _M:
    """Fills `request`. Raises Malformed."""
    if as_json and body.count(b"{") > _OBJECTS:
        raise TooLarge(f"a request's limit is {_OBJECTS:,} JSON objects")
    try:
        if not as_json:
            check_protobuf(body, request.DESCRIPTOR)
            request.ParseFromString(body)
        elif isinstance(fields := well_formed(parse_json(body)), dict):
            check_json(fields)
            _rewrite_ids(fields)
            json_format.ParseDict(fields, request, ignore_unknown_fields=True)
        else:
            raise Malformed("an OTLP request must be a JSON object")
    except (DecodeError, json_format.ParseError, RecursionError, TypeError, OverflowError) as error:
        raise Malformed(f"not an OTLP request: {shortened(str(error))}") from None
    return request


def spans_of(request: ExportTraceServiceRequest) -> Iterator[Raw]:
    for group in request.resource_spans:
        resource = _attributes(group.resource.attributes)
        for span in (span for scope in group.scope_spans for span in scope.spans):
            attributes = _attributes(span.attributes)
            notes = [Note(event.name, _attributes(event.attributes)) for event in span.events]
            yield Raw(
                span.trace_id,
                span.span_id,
                span.parent_span_id,
                span.name,
                span.start_time_unix_nano,
                span.end_time_unix_nano,
                resource,
                attributes,
                notes,
                _error(span, attributes, notes),
                bool(span.dropped_attributes_count or span.dropped_events_count),
            )


def events_of(request: ExportLogsServiceRequest) -> Iterator[Raw]:
    for group in request.resource_logs:
        resource = _attributes(group.resource.attributes)
        for record in (record for scope in group.scope_logs for record in scope.log_records):
            attributes = _attributes(record.attributes)
            name = record.event_name or str(attributes.get("event.name", ""))
            time = record.time_unix_nano or record.observed_time_unix_nano
            yield Raw(
                record.trace_id,
                record.span_id,
                b"",
                name,
                time,
                time,
                resource,
                attributes,
                [Note(name, attributes, _value(record.body))],
                dropped=bool(record.dropped_attributes_count),
                is_event=True,
            )


def _error(span: Span, attributes: Attributes, notes: list[Note]) -> str | None:
    if span.status.code != Status.STATUS_CODE_ERROR and not attributes.get("error.type"):
        return None
    for name, told, _ in notes:
        if name == "exception" and told.get("exception.message"):
            return f"{told.get('exception.type', 'Error')}: {told['exception.message']}"
    return span.status.message or str(attributes.get("error.type") or "it failed")


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return f"[{len(value.bytes_value):,} bytes]"
    return getattr(value, kind)


def _rewrite_ids(node: Any) -> None:
    """OTLP writes ids in hex, where protobuf's JSON has base64. A bad one becomes too short."""
    if isinstance(node, list):
        for item in node:
            _rewrite_ids(item)
    elif isinstance(node, dict):
        for name, value in node.items():
            if name in _IDS and isinstance(value, str):
                try:
                    node[name] = base64.b64encode(bytes.fromhex(value)).decode()
                except ValueError:
                    node[name] = "AA=="
            elif name not in _NO_IDS:
                _rewrite_ids(value)
