"""OTLP in, over HTTP and gRPC."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2, error_details_pb2, status_pb2
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from prometheus_client import Counter

from forewarn.access.grants import Denied, Grant
from forewarn.access.intake import vet_spans
from forewarn.access.keyring import Keyring
from forewarn.gateway.auth import DENIED, GRANT, bearer
from forewarn.gateway.http import read_body
from forewarn.gateway.pacing import Pacer
from forewarn.gateway.route import JSON, OBJECT, Body, Route
from forewarn.gateway.throttle import Throttle, Throttled
from forewarn.gateway.tls import Certificate
from forewarn.schemas import limits
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.masking import SECRETS
from forewarn.schemas.otlp import wire
from forewarn.schemas.otlp.reader import NO_CONTENT, Reading, read_spans
from forewarn.schemas.payloads import Malformed, TooLarge
from forewarn.serving.extras import needs_extra
from forewarn.streams import metrics
from forewarn.streams.ingest import PUBLISH_SECONDS, Ingest
from forewarn.streams.kafka.broker import BrokerUnavailable

log = logging.getLogger(__name__)

PROTOBUF = "application/x-protobuf"
UNREAD = Counter("forewarn_unread_span_content", "Parts of spans that were not understood.")

_ADVICE_SECONDS = 600
_INLINE_BYTES = 16 * 2**10
_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    429: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}


class _Signal(NamedTuple):
    name: str
    summary: str
    service: str
    request: Callable[[], Any]
    response: Callable[[], Any]
    rejected: str
    items: Callable[[Any], Iterator[wire.Raw]]


_SIGNALS = (
    _Signal(
        "traces",
        "Take spans.",
        "opentelemetry.proto.collector.trace.v1.TraceService",
        traces.ExportTraceServiceRequest,
        traces.ExportTraceServiceResponse,
        "rejected_spans",
        wire.spans_of,
    ),
    _Signal(
        "logs",
        "Take the content of spans, as log events.",
        "opentelemetry.proto.collector.logs.v1.LogsService",
        logs.ExportLogsServiceRequest,
        logs.ExportLogsServiceResponse,
        "rejected_log_records",
        wire.events_of,
    ),
)


class Otlp:
    def __init__(
        self, ingest: Ingest, keyring: Keyring | None, throttle: Throttle, pacer: Pacer
    ) -> None:
        self._keyring = keyring or Keyring()
        self._throttle, self._pacer = throttle, pacer
        self._ingest = ingest
        self._advised_at: dict[str, float] = {}
        self._content_logged_at = -math.inf

    def routes(self) -> list[Route]:
        return list(map(self._route, _SIGNALS))

    @contextlib.asynccontextmanager
    async def serving_grpc(
        self, host: str, port: int, certificate: Certificate | None = None
    ) -> AsyncIterator[int]:
        """Yields the port, which 0 leaves to the system."""
        with needs_extra("grpc"):
            import grpc

        codes = {code.value[0]: code for code in grpc.StatusCode}

        def handler(signal: _Signal) -> Any:
            scopes = self._route(signal).scopes

            async def export(body: bytes, context: Any) -> bytes:
                try:
                    told = dict(context.invocation_metadata()).get("authorization", "")
                    (grant := self._keyring.holder(bearer(told))).need_scope(*scopes)
                    self._check_rate(grant)
                    answer = await self._export(signal, grant, body, as_json=False)
                    return answer.SerializeToString()
                except Denied as cause:
                    DENIED.labels(cause.status).inc()
                    await context.abort(codes[_CODES[cause.status]], str(cause))
                except Throttled as cause:
                    await context.abort(codes[_CODES[429]], str(cause), _retry_trailers(cause))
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
            if certificate is None:
                port = server.add_insecure_port(f"{host}:{port}")
            else:
                credentials = grpc.ssl_server_credentials([certificate.pair()])
                port = server.add_secure_port(f"{host}:{port}", credentials)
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
                self._check_rate(grant := request[GRANT])
                body = await read_body(request)
                answer = await self._export(signal, grant, body, as_json=media == JSON)
                return _answer(answer, 200, media)
            except Throttled as cause:
                return _failure(429, str(cause), media, cause.seconds)
            except web.HTTPRequestEntityTooLarge:
                limit = f"a request's limit is {limits.REQUEST_BYTES:,} bytes, uncompressed"
                return _failure(413, limit, media)
            except web.HTTPClientError as error:
                return _failure(error.status, error.reason, media)
            except Malformed as cause:
                return _failure(413 if isinstance(cause, TooLarge) else 400, str(cause), media)
            except BrokerUnavailable as cause:
                return _failure(503, str(cause), media)

        return export

    def _route(self, signal: _Signal) -> Route:
        def either(meaning: str) -> Body:
            return Body(meaning, [OBJECT], [JSON, PROTOBUF])

        return Route(
            "POST",
            f"/v1/{signal.name}",
            self._over_http(signal),
            ("ingest",),
            throttled=True,
            refuse=_refuse,
            operation=f"post{signal.name.title()}",
            summary=f"{signal.summary} Sending one again is harmless.",
            request=either("An OTLP export request."),
            responses={
                200: either("Kafka has all but those that `partialSuccess` counts."),
                400: either("It is no OTLP request."),
                408: either("The body came too slowly."),
                413: either("It is too large once it is uncompressed."),
                415: Body("Its Content-Type is not OTLP's.", [OBJECT]),
                503: either("Kafka did not take them all. Send the request again."),
            },
        )

    def _check_rate(self, grant: Grant) -> None:
        if fleet := grant.only_fleet:
            self._throttle.check(fleet)

    async def _export(
        self, signal: _Signal, grant: Grant, body: bytes, *, as_json: bool
    ) -> Message:
        def read() -> Reading:
            request = wire.decode(body, signal.request(), as_json=as_json)
            return read_spans(signal.items(request), self._ingest.mask)

        reading = read() if len(body) < _INLINE_BYTES else await asyncio.to_thread(read)
        counts = vet_spans(grant, reading.spans)
        release = self._throttle.admit(counts, len(body))
        try:
            await self._pacer.publish(reading.spans, counts, len(body), self._ingest.publish_spans)
        finally:
            release()
        empty = reading.without_content
        for result, count in {
            "accepted": len(reading.spans) - empty,
            "without content": empty,
            "dropped": reading.dropped,
            "refused": len(reading.refused),
        }.items():
            metrics.SPANS.labels(signal.name, result).inc(count)
        UNREAD.inc(reading.unread.total())
        response = signal.response()
        if causes := reading.refused[:3] + self._advice(reading, empty):
            setattr(response.partial_success, signal.rejected, len(reading.refused))
            response.partial_success.error_message = "; ".join(causes)
        answer: Message = response
        return answer

    def _advice(self, reading: Reading, empty: int) -> list[str]:
        """It is logged too, since many exporters do not show a partial success."""
        now = time.monotonic()
        if any(s.is_event and s.kind == "model" and not s.lacks_content for s in reading.spans):
            self._content_logged_at = now
        advice = {}
        if empty and now - self._content_logged_at >= _ADVICE_SECONDS:
            advice["content"] = NO_CONTENT
        if unread := reading.unread.most_common(3):
            listed = ", ".join(f"{what} ({count:,})" for what, count in unread)
            advice["unread"] = self._ingest.mask.text(SECRETS.text(f"not understood: {listed}"))
        for subject, text in advice.items():
            if now - self._advised_at.get(subject, -math.inf) >= _ADVICE_SECONDS:
                self._advised_at[subject] = now
                log.warning("%s", text)
        return list(advice.values())


async def _refuse(request: web.Request, cause: Denied) -> web.Response:
    return _failure(
        cause.status, str(cause), PROTOBUF if request.content_type == PROTOBUF else JSON
    )


def _retry_trailers(cause: Throttled) -> tuple[tuple[str, bytes], ...]:
    """Without these an exporter drops the spans. Python's reads the second, others the first."""
    retry = error_details_pb2.RetryInfo()
    retry.retry_delay.seconds = cause.seconds
    status = status_pb2.Status(code=_CODES[429], message=str(cause))
    status.details.add().Pack(retry)
    return (
        ("grpc-status-details-bin", status.SerializeToString()),
        ("google.rpc.retryinfo-bin", retry.SerializeToString()),
    )


def _failure(status: int, cause: str, media: str, seconds: int = 1) -> web.Response:
    code = _CODES.get(status, code_pb2.INVALID_ARGUMENT)
    response = _answer(status_pb2.Status(code=code, message=cause), status, media)
    if status in (429, 503):
        response.headers["Retry-After"] = str(seconds)
    return response


def _answer(message: Message, status: int, media: str) -> web.Response:
    if media == JSON:
        body = json_format.MessageToJson(message, indent=None).encode()
    else:
        body = message.SerializeToString()
    return web.Response(body=body, status=status, content_type=media)
