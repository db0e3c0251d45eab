"""With default settings, secrets that come by any way in get no further than the topic of steps."""

import base64
import json

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from forewarn.schemas.otlp import wire
from forewarn.schemas.topics import Topics
from forewarn.serving.model_settings import ModelSettings
from forewarn.training.judges import Recipe, make_judge
from forewarn_sdk import Forewarn
from tests.pipeline.test_secured import tables
from tests.support import spans
from tests.support.chat_server import chat_server, says
from tests.support.collector import collector
from tests.support.commands import command
from tests.support.keys import PLANTED, found_in
from tests.support.processes import Up, eventually, fresh_prefix
from tests.support.topics import produce, read_topic
from tests.support.webhooks import SECRET, receiver

FLEET = """
[fleets.default]
mode = "enforce"
[[fleets.default.rules]]
name = "key"
when = 'has(arguments.amount) && arguments.amount.contains("Zq0xZq0x")'
action = "warn"
"""
WAYS = "event gate sdk hook replay producer json protobuf grpc log outcome decision letter broken"


def said(way):
    return f"{way}-way {' ; '.join(PLANTED)}"


def step(way, **fields):
    texts = dict.fromkeys(("thought", "message", "error", "result"), said(way))
    call = {"tool": "t", "agent": PLANTED[0], "arguments": {"amount": said(way)}}
    return {"type": "step", "run_id": way, "step": 0} | texts | call | fields


def trace(way, number):
    call = spans.tool(2, "c", said(way), said(way), trace=number * 32)
    chat = spans.chat(1, [spans.says("user", said(way))], said(way), trace=number * 32)
    return spans.traces(chat, call, spans.root(trace=number * 32))


def binary(way, number):
    request = wire.decode(trace(way, number), ExportTraceServiceRequest(), as_json=True)
    return request.SerializeToString()


def send_by_every_way(up, folder):
    start = {"type": "start", "run_id": "event", "task": said("event"), "tags": {"a": said("tag")}}
    up.send([start, step("event"), start | {"type": "outcome", "reason": said("outcome")}])
    warned = up.gate(step("gate"))
    assert warned["action"] == "warn"
    assert up.decide(warned["alarm_id"], "stop", reason=said("decision")).status_code == 200
    up.send({"type": "decision", "run_id": "r", "alarm_id": "wrong", "reason": said("letter")})
    with Forewarn(up.url) as client, client.run(said("sdk")) as run:
        run.step(tool="t", arguments={"amount": said("sdk")})
    hook = {"session_id": "s", "hook_event_name": "PostToolUse", "tool_name": "t"}
    hook |= {"tool_input": {"amount": said("hook")}, "tool_response": said("hook")}
    assert up.post("/v1/hooks/codex", hook).status_code == 200
    (file := folder / "run.jsonl").write_text(
        json.dumps({"run_id": "re", "steps": [step("replay")]})
    )
    told = command("replay", file, "--url", up.url).stdout
    produce(up.kafka, f"{up.prefix}.steps", [step("producer"), (b"k", said("broken").encode())])
    logged = spans.log_event(1, "gen_ai.choice", at=1, body={"message": {"content": said("log")}})
    for path, body, media in [
        ("/v1/traces", trace("json", "a"), "json"),
        ("/v1/traces", binary("protobuf", "b"), "x-protobuf"),
        ("/v1/logs", spans.logs(logged), "json"),
        ("/v1/traces", spans.traces(spans.span(1, {"gen_ai.operation.name": "chat"})), "json"),
    ]:
        assert up.post(path, body, headers={"Content-Type": f"application/{media}"}).is_success
    with grpc.insecure_channel(up.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        export(binary("grpc", "c"), timeout=30)
    return [warned, told]


def test_ten_shapes_by_every_way_in(kafka, tmp_path):
    calm = says("CONT", {"CONT": 0.9, "AL": 0.1})
    with chat_server(lambda _: calm) as model, receiver() as hook, collector() as telemetry:
        make_judge(Recipe(model="m"), ModelSettings(openai_url=model.url), tmp_path / "judge")
        settings = {"kafka": kafka, "topic_prefix": fresh_prefix(), "partitions": 1, "grpc_port": 0}
        settings |= {"auditor": "judge", "openai_url": model.url, "span_seconds": 0.3}
        settings |= {"otlp_endpoint": telemetry.url, "trace_share": 1, "evaluations": "all"}
        webhook = f'[webhooks.h]\nurl = "{hook.url}"\nsecret = "{SECRET}"\n'
        with Up(tmp_path, tables=FLEET + webhook, gap_seconds=0.5, **settings) as up:
            answers = send_by_every_way(up.ready(), tmp_path)
            # So much that the worker writes a checkpoint, with the runs that are open.
            up.send([{"type": "start", "run_id": f"b{n}", "task": "x" * 600_000} for n in range(2)])
            eventually(lambda: up.metric("forewarn_checkpoints_total"))
            every = [f"{way}-way OPENAI [secret]#" for way in WAYS.split()]
            eventually(lambda: (held := tables(up)) and all(way in held for way in every))
            matched = "SELECT uniqExact(run_id) AS runs FROM alarms WHERE source = 'key'"
            eventually(lambda: up.rows(matched)[0]["runs"] == 9)
            eventually(lambda: len(hook.posts) >= 9)
            places = {"answers": answers, "tables": tables(up), "metrics": up.get("/metrics").text}
            places["export"] = command("export", "--url", up.url).stdout
            places["console"] = up.get("/run", id="event").text + up.get("/alarms").text
            up.stop()
    places |= {"model": model.asked, "webhooks": hook.posts, "log": up.log.read_text() or "empty"}
    places |= {"traces": telemetry.bodies, "evaluations": telemetry.events}
    for topic in Topics.with_prefix(up.prefix)[:-4] + Topics.with_prefix(up.prefix)[-2:-1]:
        places[topic.partition(".")[2]] = read_topic(kafka, topic)
    places["letters"] = [
        base64.b64decode(json.loads(v)["value"]) for _, v in places["dead-letters"]
    ]
    assert all(places.values()) and "[secret]#" in repr(model.asked)
    leaks = {name: len(found) for name, held in places.items() if (found := found_in(repr(held)))}
    assert leaks == {"steps": 10}
