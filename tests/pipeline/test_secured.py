"""Each role in a process and as a Kafka user of its own, over TLS, with the manual's ACLs."""

import base64
import contextlib
import json
import re
from pathlib import Path
from types import SimpleNamespace

import grpc
import msgspec
import pytest
import trustme
from confluent_kafka.admin import AdminClient, ConfigResource
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.otlp import wire
from forewarn.schemas.topics import Topics
from forewarn.streams.kafka.broker import connect
from forewarn.streams.kafka.rights import rights_of
from forewarn.streams.roles import ROLES
from infra.clickhouse.front import clickhouse_front
from infra.kafka.local import free_port
from tests.pipeline.conftest import FLEETS
from tests.support import spans
from tests.support.commands import command
from tests.support.processes import Up, eventually, fresh_prefix, json_lines
from tests.support.runs import event, make_runs, timeless, undisturbed
from tests.support.secured import PASSWORD
from tests.support.topics import produce, read_topic
from tests.support.webhooks import SECRET, receiver

MANUAL = Path(__file__).parents[2] / "docs/reference/kafka.md"


def rights(role, prefix):
    (row,) = re.findall(rf"^\| {role} \|(.*)\|$", MANUAL.read_text(), re.M)
    kinds = [("TOPIC", "READ"), ("TOPIC", "WRITE"), ("GROUP", "READ"), ("GROUP", "DESCRIBE")]
    granted = [
        (kind, f"{prefix}.{name}", operation)
        for (kind, operation), cell in zip(kinds, row.split("|"), strict=True)
        for name in re.findall(r"`(.*?)`", cell)
    ]
    on_all = ["DESCRIBE", *["ALTER_CONFIGS"] * (role == "recorder")]
    return granted + [("TOPIC", f"{prefix}.*", operation) for operation in on_all]


@pytest.fixture(scope="module")
def roles(cluster, tmp_path_factory):
    folder, prefix = tmp_path_factory.mktemp("secured"), fresh_prefix()
    connect(cluster.plain, prefix, 2)
    shared = {"topic_prefix": prefix, "mask": "secrets,emails,cards", "topic_days": 3}
    shared |= {"mask_patterns": [r"CUST-\d+"], "span_seconds": 0.5, "closed_seconds": 1}
    with contextlib.ExitStack() as stack:
        shared["clickhouse"] = stack.enter_context(clickhouse_front(folder / "house", free_port()))
        hook = stack.enter_context(receiver())
        tables = (
            f'{FLEETS}[webhooks.h]\nurl = "{hook.url}"\nsecret = "{SECRET}"\nfleets = ["warned"]'
        )
        started = {}
        for role in ROLES:
            cluster.admit(user := f"{prefix}-{role}", rights(role, prefix))
            flags = ("--role", role, "--grpc-port", "0")
            up = Up(folder, *flags, kafka=cluster.url(user), tables=tables, **shared)
            started[role] = stack.enter_context(up)
        for up in started.values():
            up.ready()
        eventually(started["gateway"].is_healthy)
        yield SimpleNamespace(**started, all=started.values(), hook=hook, prefix=prefix)
        for up in started.values():
            up.process.terminate()
        for up in started.values():
            assert up.process.wait(60) == 0
            log = up.log.read_text()
            assert all(entry["level"] for entry in json_lines(log))
            assert not re.search("(?i)authoriz|exception", log) and PASSWORD not in log


def refund(run_id, **fields):
    arguments = {"amount": 900} | fields.pop("arguments", {})
    step = {"type": "step", "fleet": "paused", "run_id": run_id, "step": 0, "tool": "refund"}
    return step | {"arguments": arguments} | fields


def tables(up):
    names = [row["name"] for row in up.rows("SHOW TABLES") if "_feed_" not in row["name"]]
    each = [f"SELECT formatRow('TSV', *) AS line FROM {name}" for name in names]
    assert len(each) > 25
    return json.dumps(up.rows(" UNION ALL ".join(each)))


@pytest.mark.parametrize("role", ROLES)
def test_the_doctor_knows_the_manuals_rights(role):
    own = {(r.kind.upper(), r.name, r.operation.upper()) for r in rights_of(role, "f")}
    assert own == {right for right in rights(role, "f") if right[1] != "f.*"}


def test_the_pipeline_runs(roles, cluster):
    up, runs = roles.gateway, make_runs("secured")
    assert up.kafka == cluster.secured
    paused = up.gate(refund("long"))
    up.send(msgspec.to_builtins([e for run in runs for e in run.events()]))
    verdicts, alarms = undisturbed(runs)
    assert timeless(up.wait_for("verdicts", "secured", len(verdicts))) == verdicts
    assert timeless(up.wait_for("alarms", "secured", len(alarms))) == alarms
    up.wait_for("outcomes", "secured", len(runs))

    brief = [event("start", f"b{n}", fleet="brief", task="x" * 200_000) for n in range(24)]
    brief += [event("end", f"b{n}", fleet="brief", steps=0) for n in range(24)]
    up.send(msgspec.to_builtins(brief))
    eventually(lambda: roles.worker.metric("forewarn_checkpoints_total"))
    assert up.decide(paused["alarm_id"], "resume").status_code == 200
    assert up.gate(refund("long"))["action"] == "continue"

    admin = AdminClient({"bootstrap.servers": cluster.plain})
    for name, kept in {"steps": 3 * 86_400, "dead-letters": 3 * 86_400, "replies": 600}.items():
        (found,) = admin.describe_configs([ConfigResource("topic", f"{up.prefix}.{name}")]).values()
        assert found.result(30)["retention.ms"].value == str(1000 * kept)


def test_a_refused_sign_in_names_its_cause_and_no_password(roles, cluster, tmp_path):
    trustme.CA().cert_pem.write_to_path(stranger := tmp_path / "stranger.pem")
    user = f"{roles.prefix}-worker"
    for url, cause in {
        cluster.url(user, "not-" + PASSWORD): "invalid credentials",
        cluster.url(user, ca=stranger): "certificate verify failed",
        cluster.url(user, ca=tmp_path / "none.pem"): "cannot use Kafka's TLS files",
        cluster.url(user, mechanism="plain"): "Unsupported SASL mechanism",
        cluster.url(user, mechanism="gssapi"): "takes as its mechanism",
        cluster.url(user, cafile="x"): "takes the options",
        cluster.url(user).replace("sasl_ssl", "ssl"): "and only then",
        cluster.url(user).replace("sasl_ssl://", ""): "must look like",
    }.items():
        with pytest.raises(ForewarnError, match=cause) as refusal:
            connect(url, roles.prefix, 2)
        assert PASSWORD not in str(refusal.value)


def test_a_marker_sent_by_every_way_in_is_found_nowhere(roles, cluster):
    up, marks = roles.gateway, ["sk-" + "M4rk" * 8, "ada@example.com", "4111111111111111", "CUST-7"]

    parts = ["M4rk", "ada@", "example.com", *marks[2:]]

    def said(way):
        return f"{way}-way {' '.join(marks)}"

    run, text = {"fleet": "paused", "run_id": "marked"}, said("event")
    step = dict.fromkeys(("agent", "thought", "message", "tool", "error", "call_id"), text)
    step |= {"arguments": json.dumps({text: text}), "result": [{"deep": [text]}]}
    up.send(
        [
            {"type": "start", **run, "task": text, "instructions": text, "tags": {text: text}},
            {"type": "step", **run, "step": 0, **step},
            {"type": "outcome", **run, "reason": said("outcome"), "source": text},
            {"type": "decision", **run, "alarm_id": "wrong", "reason": said("letter")},
        ]
    )
    paused = up.gate(refund("marked", step=1, arguments={"note": said("gate")}))
    assert "gate-way [secret]" in paused["reason"]
    assert up.decide(paused["alarm_id"], "stop", reason=said("decision")).status_code == 200
    enforced = {"alarm_id": paused["alarm_id"], "action": "stop", "reason": said("enforcement")}
    up.send({"type": "enforcement", **run, **enforced})
    assert up.post("/v1/events", {"type": text, "run_id": "r"}).status_code == 400

    def trace(way, number):
        inputs = [spans.says("user", said(way)), spans.says("assistant", said(way) + "." * 70)]
        chat = spans.chat(1, [*inputs, spans.says("user", said(way))], said(way), trace=number * 32)
        call = spans.tool(2, "c", said(way), said(way), trace=number * 32)
        return spans.traces(chat, call, spans.root(trace=number * 32))

    def binary(way, number):
        request = wire.decode(trace(way, number), ExportTraceServiceRequest(), as_json=True)
        return request.SerializeToString()

    logged = spans.log_event(1, "gen_ai.choice", at=1, body={"message": {"content": said("log")}})
    for path, body, media in [
        ("/v1/traces", trace("json", "a"), "application/json"),
        ("/v1/traces", binary("protobuf", "b"), "application/x-protobuf"),
        ("/v1/logs", spans.logs(logged), "application/json"),
        (
            "/v1/traces",
            spans.traces(spans.span(1, {"gen_ai.operation.name": "chat"})),
            "application/json",
        ),
    ]:
        assert up.post(path, body, headers={"Content-Type": media}).status_code == 200
    with grpc.insecure_channel(up.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        export(binary("grpc", "c"), timeout=30)

    def topics():
        found = {t: read_topic(cluster.plain, t) for t in Topics.with_prefix(up.prefix)}
        letters = found[f"{up.prefix}.dead-letters"]
        letters += [base64.b64decode(json.loads(value)["value"]) for _, value in letters]
        return {topic.partition(".")[2]: repr(records) for topic, records in found.items()}

    def leaks(*ways):
        masked = [f"{way}-way [secret]#5728 [email] [card] ******" for way in ways]
        eventually(lambda: (found := tables(up)) and all(one in found for one in masked))
        places = (
            topics() | {"tables": tables(up)} | {str(p.log): p.log.read_text() for p in roles.all}
        )
        return [place for place, held in places.items() if any(part in held for part in parts)]

    ways = "event outcome letter gate decision enforcement json protobuf grpc log"
    assert leaks(*ways.split()) == []

    own = [refund("own", arguments={"note": said("producer")}), (b"k", said("broken").encode())]
    produce(cluster.plain, f"{up.prefix}.steps", own)
    eventually(lambda: len(up.rows("SELECT id FROM alarms WHERE run_id = 'own'")))
    assert leaks("producer", "broken") == ["steps"]


def test_an_erased_subject_is_in_no_view_or_export_and_a_replay_brings_nothing_back(
    roles, cluster, tmp_path
):
    up = roles.gateway
    for name in ("zelda", "yuri"):
        start = {"type": "start", "fleet": "paused", "run_id": f"{name}-run", "subject": name}
        paused = up.gate([start, refund(f"{name}-run", arguments={"for": name})])
        up.post(f"/v1/alarms/{paused['alarm_id']}/feedback", {"correct": True})
        up.send([start | {"type": "outcome"}, start | {"type": "decision", "alarm_id": "wrong"}])
    eventually(lambda: up.rows("SELECT id FROM dead_letters WHERE value LIKE '%yuri%'"))
    eventually(lambda: up.rows("SELECT id FROM interventions WHERE run_id = 'yuri-run'"))

    done = command("erase", "--subject", "zelda", "--url", up.url, "--json")
    assert json.loads(done.stdout) == {"runs": 1, "dead_letters": 1}
    eventually(
        lambda: "zelda" not in up.gate(refund("zelda-run", arguments={"for": "zelda"}))["reason"]
    )
    assert up.gate(refund("zelda-run", step=1))["action"] == "pause"
    up.send({"type": "start", "run_id": "zelda-late", "subject": "zelda", "time": 1})
    eventually(lambda: len(read_topic(cluster.plain, f"{up.prefix}.erasures")) >= 3)
    for found in (tables(up), command("export", "--url", up.url).stdout):
        assert "yuri" in found and "zelda" not in found

    # A recorder with a new history reads every topic from its start.
    flags = ("--role", "recorder", "--role", "gateway")
    with Up(tmp_path, *flags, kafka=cluster.plain, topic_prefix=up.prefix) as anew:
        anew.ready()
        views = ("steps", "verdicts", "alarms", "interventions", "outcomes", "dead_letters")
        counts = " UNION ALL ".join(f"SELECT '{view}', count() FROM {view}" for view in views)
        eventually(lambda: sorted(map(str, anew.rows(counts))) == sorted(map(str, up.rows(counts))))
        assert "yuri" in (found := tables(anew)) and "zelda" not in found


def test_dead_letters_are_listed_and_sent_again(roles, cluster):
    up, hook = roles.gateway, roles.hook
    hook.then = 410
    up.send(refund("hooked", fleet="warned"))
    produce(cluster.plain, f"{up.prefix}.steps", [(b"k", b"{unreadable")])

    def listed(cause):
        found = command("dead-letters", "list", "--cause", cause, "--url", up.url, "--json")
        return json_lines(found.stdout)

    (letter,) = eventually(lambda: listed("the webhook h"))
    hook.then, tries = 200, len(hook.posts)
    assert "Sent 1 of 1" in command("dead-letters", "resend", letter["id"], "--url", up.url).stdout
    eventually(lambda: len(hook.posts) > tries)
    assert hook.posts[-1].headers["webhook-id"] == hook.posts[0].headers["webhook-id"]
    eventually(lambda: listed("Expecting property name"))
    flags = ("--cause", "Expecting property name", "--url", up.url)
    assert "Mend it" in command("dead-letters", "resend", *flags, status=1).stderr
