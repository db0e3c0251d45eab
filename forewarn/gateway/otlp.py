"""OTLP in, over HTTP and gRPC."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from forewarn.gateway.http import read_body
from forewarn.schemas import limits
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.otlp import wire
from forewarn.schemas.otlp.reader import NO_CONTENT, Reading, read_spans
from forewarn.schemas.payloads import Malformed, TooLarge
from forewarn.streams import metrics
from forewarn.streams.ingest import PUBLISH_SECONDS, Ingest
from forewarn.streams.kafka.broker import BrokerUnavailable

log = logging.getLogger(__name__)

PROTOBUF, JSON = "application/x-protobuf", "application/json"
_ADVICE_SECONDS = 600
_INLINE_BYTES = 16 * 2**10


class _Signal(NamedTuple):
    name: str
    service: str
    request: Callable[[], Any]
    response: Callable[[], Any]
    rejected: str
    items: Callable[[Any], Iterator[wire.Raw]]


_SIGNALS = (
    _Signal(
        "traces",
        "opentelemetry.proto.collector.trace.v1.TraceService",
        traces.ExportTraceServiceRequest,
        traces.ExportTraceServiceResponse,
        "rejected_spans",
        wire.spans_of,
    ),
    _Signal(
        "logs",
        "opentelemetry.proto.collector.logs.v1.LogsService",
        logs.ExportLogsServiceRequest,
        logs.ExportLogsServiceResponse,
        "rejected_log_records",
        wire.events_of,
    ),
)


class Otlp:
    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest
        self._advised_at = self._content_logged_at = -float("inf")

    def routes(self) -> list[web.RouteDef]:
        return [web.post(f"/v1/{signal.name}", self._over_http(signal)) for signal in _SIGNALS]

    @contextlib.asynccontextmanager
    async def serving_grpc(self, host: str, port: int) -> AsyncIterator[int]:
        """Yields the port, which 0 leaves to the system."""
        import grpc

        def handler(signal: _Signal) -> Any:
            async def export(body: bytes, context: Any) -> bytes:
                try:
                    return (await self._export(signal, body, as_json=False)).SerializeToString()
                except TooLarge as cause:
                    await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(cause))
                except Malformed as cause:
                    await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(cause))
                except BrokerUnavailable as cause:
                    await context.abort(grpc.StatusCode.UNAVAILABLE, str(cause))
                raise AssertionError("abort raises")

            methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
            return grpc.method_handlers_generic_handler(signal.service, methods)

        options = {"grpc.max_receive_message_length": limits.REQUEST_BYTES, "grpc.so_reuseport": 0}
        server = grpc.aio.server(handlers=list(map(handler, _SIGNALS)), options=[*options.items()])
        try:
            port = server.add_insecure_port(f"{host}:{port}")
        except RuntimeError:
            raise ForewarnError(
                f"cannot listen on port {port}: choose another --grpc-port"
            ) from None
        await server.start()
        try:
            yield port
        finally:
            await server.stop(PUBLISH_SECONDS)

    def _over_http(self, signal: _Signal) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def export(request: web.Request) -> web.Response:
            media = request.content_type
            if media not in (PROTOBUF, JSON):
                return _failure(415, f"OTLP's Content-Type is {PROTOBUF} or {JSON}", JSON)
            try:
                body = await read_body(request)
                return _answer(await self._export(signal, body, as_json=media == JSON), 200, media)
            except web.HTTPRequestEntityTooLarge:
                cause = f"a request's limit is {limits.REQUEST_BYTES:,} bytes, uncompressed"
                return _failure(413, cause, media)
            except web.HTTPClientError as error:
                return _failure(error.status, error.reason, media)
            except Malformed as cause:
                return _failure(413 if isinstance(cause, TooLarge) else 400, str(cause), media)
            except BrokerUnavailable as cause:
                return _failure(503, str(cause), media)

        return export

    async def _export(self, signal: _Signal, body: bytes, *, as_json: bool) -> Message:
        def read() -> Reading:
            request = wire.decode(body, signal.request(), as_json=as_json)
            return read_spans(signal.items(request), self._ingest.mask)

        reading = read() if len(body) < _INLINE_BYTES else await asyncio.to_thread(read)
        await self._ingest.publish_spans(reading.spans)
        empty = sum(span.lacks_content for span in reading.spans)
        for result, count in {
            "accepted": len(reading.spans) - empty,
            "without content": empty,
            "dropped": reading.dropped,
            "refused": len(reading.refused),
        }.items():
            metrics.SPANS.labels(signal.name, result).inc(count)
        response = signal.response()
        if causes := reading.refused[:3] + self._advice(reading, empty):
            setattr(response.partial_success, signal.rejected, len(reading.refused))
            response.partial_success.error_message = "; ".join(causes)
        answer: Message = response
        return answer

    def _advice(self, reading: Reading, empty: int) -> list[str]:
        """It is logged too, since many exporters do not show a partial success."""
        now = time.monotonic()
        if len(reading.spans) > empty and reading.spans[0].is_event:
            self._content_logged_at = now
        if not empty or now - self._content_logged_at < _ADVICE_SECONDS:
            return []
        if now - self._advised_at >= _ADVICE_SECONDS:
            self._advised_at = now
            log.warning("%s", NO_CONTENT)
        return [NO_CONTENT]


def _failure(status: int, cause: str, media: str) -> web.Response:
    code = code_pb2.UNAVAILABLE if status == 503 else code_pb2.INVALID_ARGUMENT
    response = _answer(status_pb2.Status(code=code, message=cause), status, media)
    if status == 503:
        response.headers["Retry-After"] = "1"
    return response


def _answer(message: Message, status: int, media: str) -> web.Response:
    if media == JSON:
        body = json_format.MessageToJson(message, indent=None).encode()
    else:
        body = message.SerializeToString()
    return web.Response(body=body, status=status, content_type=media)
