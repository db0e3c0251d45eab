"""The gateway's answers, as the specification of OTLP has them."""

import asyncio
import gzip

import grpc
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from google.rpc.status_pb2 import Status

from forewarn.access.keyring import Keyring
from forewarn.gateway.auth import add_routes, authenticate
from forewarn.gateway.routes import Gateway
from forewarn.schemas import limits
from forewarn.schemas.masking import NO_MASK
from forewarn.streams.kafka.broker import BrokerUnavailable
from tests.support.spans import chat, log_event, logs, says, span, traces

JSON, PROTOBUF = {"Content-Type": "application/json"}, {"Content-Type": "application/x-protobuf"}
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
GOOD = chat(1, [says("user", "Hi")], "Hello", trace="01" * 16, more={"forewarn.fleet": "answers"})


def test_partial_success_counts_the_bad_and_not_the_foreign(enforcing):
    dropped = 'forewarn_spans_total{result="dropped",signal="traces"}'
    before = enforcing.metric(dropped)
    body = traces(GOOD, chat(2, [], "x", trace="xyz"), span(3, {"http.route": "/"}))
    told = enforcing.post("/v1/traces", body, headers=JSON).json()["partialSuccess"]
    assert (told["rejectedSpans"], "hex" in told["errorMessage"]) == ("1", True)
    assert enforcing.metric(dropped) == before + 1
    assert enforcing.post("/v1/traces", traces(GOOD), headers=JSON).json() == {}
    (step,) = enforcing.wait_for("steps", "answers", 1)
    assert (step["message"], step["trace_id"]) == ("Hello", "01" * 16)


def test_a_bare_span_names_the_setting_unless_content_comes_as_logs(enforcing):
    bare = traces(span(1, {"gen_ai.operation.name": "chat"}, trace="02" * 16))
    told = enforcing.post("/v1/traces", bare, headers=JSON).json()["partialSuccess"]
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in told["errorMessage"]
    assert "rejectedSpans" not in told
    assert "CAPTURE_MESSAGE_CONTENT" in enforcing.log.read_text()
    event = log_event(1, "gen_ai.user.message", at=1, body={"content": "Hi"}, trace="02" * 16)
    assert enforcing.post("/v1/logs", logs(event), headers=JSON).json() == {}
    assert enforcing.post("/v1/traces", bare, headers=JSON).json() == {}


def test_refusals(enforcing):
    def post(body, headers):
        return enforcing.post("/v1/traces", body, headers=headers)

    zipped = PROTOBUF | {"Content-Encoding": "gzip"}
    bomb = post(gzip.compress(bytes(limits.REQUEST_BYTES + 1), 1), zipped)
    assert (bomb.status_code, "uncompressed" in Status.FromString(bomb.content).message) == (413, 1)
    assert post(b"\xff\xff", PROTOBUF).status_code == post(b"not gzip", zipped).status_code == 400
    assert "not JSON" in post(b"{", JSON).json()["message"]
    assert post(b"{}", {"Content-Type": "text/plain"}).status_code == 415
    assert post(b"", PROTOBUF).status_code == 200
    with grpc.insecure_channel(enforcing.grpc) as channel:
        for body, code in (
            (b"\xff\xff", grpc.StatusCode.INVALID_ARGUMENT),
            (bytes(limits.REQUEST_BYTES + 1), grpc.StatusCode.RESOURCE_EXHAUSTED),
        ):
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary(EXPORT)(body, 30, compression=grpc.Compression.Gzip)
            assert refusal.value.code() == code


def test_without_kafka_an_exporter_is_told_to_try_again():
    class Away:
        mask = NO_MASK

        async def publish_spans(self, *_):
            raise BrokerUnavailable("Kafka did not take the events")

    async def ask():
        otlp, app = Gateway(Away(), None, None).otlp, web.Application()
        app.middlewares.append(authenticate(Keyring(), None))
        add_routes(app, otlp.routes())
        async with TestClient(TestServer(app)) as client:
            reply = await client.post("/v1/traces", data=traces(GOOD), headers=JSON)
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        async with (
            otlp.serving_grpc("127.0.0.1", 0) as port,
            grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel,
        ):
            assert await channel.unary_unary(EXPORT)(b"").code() == grpc.StatusCode.UNAVAILABLE

    asyncio.run(ask())
