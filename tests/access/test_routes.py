"""Every route of a real `forewarn up` under TLS, with every kind of token."""

import asyncio
import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
import httpx
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from forewarn.access.grants import SCOPES
from forewarn.access.keyring import Keyring
from forewarn.client import connected
from forewarn.console.routes import Console
from forewarn.gateway import otlp
from forewarn.gateway.routes import Gateway, application
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.ids import alarm_id
from forewarn.schemas.otlp import wire
from forewarn.settings import Settings
from forewarn_sdk import Forewarn
from tests.support.processes import Up, eventually, json_lines
from tests.support.runs import event
from tests.support.site import bearing, issue, revoke
from tests.support.spans import chat, log_event, logs, root, says, traces

TABLES = """
[fleets.mine]
mode = "enforce"
rules = [{name = "big", when = 'tool == "refund"', action = "pause"}]
[fleets.noisy]
events_per_second = 200
[fleets.slow]
events_per_second = 0.001
"""
STEP = {"type": "step", "fleet": "mine", "run_id": "r", "step": 0}
HOOK = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "ls"}
ALARM = alarm_id(event("step", "never-seen", fleet="mine", step=0), "big")
MINE = {"forewarn.fleet": "mine"}
SPANS = traces(chat(1, [says("user", "Hi")], "Hello", more=MINE))
LOGS = logs(log_event(1, "gen_ai.user.message", at=1, attributes=MINE, body={"content": "Hi"}))


class Route(NamedTuple):
    """A request about the fleet `mine`. `scope` is None for an open route."""

    scope: str | None
    status: int = 200
    body: object = None
    url: str | None = None
    all_fleets: bool = False
    filters: bool = False
    """It names no fleet, so another fleet's token gets an answer too, about its own."""


ROUTES = {
    "GET /healthz": Route(None),
    "GET /livez": Route(None),
    "GET /openapi.json": Route(None),
    "GET /static/{name}": Route(None, url="/static/icon.svg"),
    "GET /sign-in": Route(None, 0),
    "POST /sign-in": Route(None, 400),
    "POST /sign-out": Route(None, 303),
    "GET /metrics": Route("read", all_fleets=True),
    "GET /v1/bundles": Route("read", filters=True),
    "POST /v1/events": Route("ingest", 202, STEP),
    "POST /v1/traces": Route("ingest", body=SPANS),
    "POST /v1/logs": Route("ingest", body=LOGS),
    "POST /v1/gate": Route("ingest", body=STEP),
    "POST /v1/hooks/{agent}": Route("ingest", body=HOOK, url="/v1/hooks/codex?fleet=mine"),
    "POST /v1/alarms/{id}/decision": Route("decide", 409, {"action": "resume"}),
    "POST /v1/alarms/{id}/feedback": Route("decide", 202, {"correct": True}),
    "POST /v1/runs/{run_id}/stop": Route("decide", 404, url="/v1/runs/no/ne/stop?fleet=mine"),
    "GET /v1/runs/{run_id}": Route("read", 404, url="/v1/runs/none?fleet=mine"),
    "GET /v1/runs": Route("read", url="/v1/runs?fleet=mine"),
    "GET /v1/alarms": Route("read", url="/v1/alarms?fleet=mine"),
    "GET /v1/pauses": Route("read", filters=True),
    "GET /v1/dead-letters": Route("read", all_fleets=True),
    "POST /v1/query": Route("read", body={"sql": "SELECT 1"}, filters=True),
    "POST /v1/erase": Route("admin", body={"run_id": "none", "fleet": "mine"}),
    "POST /v1/dead-letters/resend": Route("admin", 404, {"ids": ["none"]}, all_fleets=True),
    "GET /": Route("read", url="/?fleet=mine"),
    "GET /alarms": Route("read", url="/alarms?fleet=mine"),
    "GET /runs": Route("read", url="/runs?fleet=mine"),
    "GET /run": Route("read", 404, url="/run?fleet=mine&id=none"),
    **{
        f"GET /{page}": Route("read", url=f"/{page}?fleet=mine")
        for page in ("evidence", "report", "failures", "versions", "pilot", "rule")
    },
    "GET /review": Route("read", url="/review?fleet=mine&queue=1"),
    "GET /dead-letters": Route("read", all_fleets=True),
    "POST /figures/{id}": Route("read", body={"action": "cancel"}, filters=True),
    "POST /outcome": Route(
        "decide", 404, {"fleet": "mine", "run_id": "none", "attempt": 0, "replaces": ""}
    ),
}
GRPC = {"traces": (ExportTraceServiceRequest, SPANS), "logs": (ExportLogsServiceRequest, LOGS)}
HOLDERS = [(scope, fleet) for scope in SCOPES for fleet in ("mine", "other", "*")]


class Guarded:
    def __init__(self, up, folder, secrets):
        self.up, self.secrets = up, secrets
        self.authority, self.tokens = folder / "ca.pem", folder / "tokens.toml"
        trust = ssl.create_default_context(cafile=self.authority)
        self.http = httpx.Client(base_url=up.url, verify=trust, timeout=60, trust_env=False)
        credentials = grpc.ssl_channel_credentials(self.authority.read_bytes())
        self.channel = grpc.secure_channel(up.grpc, credentials, [("grpc.enable_http_proxy", 0)])

    def ask(self, holder, method, url, body=None):
        """`holder` is a scope and a fleet, or else is sent as the secret."""
        headers = bearing(self.secrets.get(holder, holder)) | {"Content-Type": "application/json"}
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        return self.http.request(method, url, content=content, headers=headers)

    def export(self, holder, signal, body=None):
        kind, usual = GRPC[signal]
        (service,) = [one.service for one in otlp._SIGNALS if one.name == signal]
        request = wire.decode(body or usual, kind(), as_json=True).SerializeToString()
        headers = bearing(self.secrets.get(holder, holder))
        metadata = [(name.lower(), value) for name, value in headers.items()]
        return self.channel.unary_unary(f"/{service}/Export").future(request, 60, metadata)

    def rows(self, sql):
        return json_lines(self.ask(("read", "*"), "POST", "/v1/query", {"sql": sql}).text)

    def agent(self, fleet):
        token = self.secrets["ingest", fleet]
        return Forewarn(self.up.url, fleet=fleet, token=token, url_ca=self.authority, timeout=30)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("guarded"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "t.pem")
    secrets = {
        (scope, fleet): issue(folder / "tokens.toml", f"{scope}.{fleet}".strip(".*"), scope, fleet)
        for scope, fleet in [*HOLDERS, ("ingest", "noisy")]
    }
    settings = {"tokens": "tokens.toml", "tls_cert": "t.pem", "tls_key": "t.pem", "grpc_port": 0}
    with Up(folder, tables=TABLES, span_seconds=0.2, **settings) as up:
        served = Guarded(up.ready(), folder, secrets)
        with served.http, served.channel:
            yield served
        assert not [secret for secret in secrets.values() if secret in up.log.read_text()]


def test_the_table_has_every_route():
    app = application(dict, None, gateway := Gateway(None, None, None))
    Console(gateway, None, dict, Keyring()).add_to(app)
    routes = {f"{r.method} {r.resource.canonical}" for r in app.router.routes()}
    assert {route.replace("HEAD", "GET") for route in routes} == set(ROUTES)
    assert {signal.name for signal in otlp._SIGNALS} == set(GRPC)


def test_a_route_that_declares_no_scope_is_refused():
    async def new(_):
        return web.Response()

    async def ask():
        app = application(dict, None, None)
        app.router.add_get("/new", new)
        async with TestClient(TestServer(app)) as client:
            return [(await client.get(path)).status for path in ("/new", "/livez")]

    assert asyncio.run(ask()) == [403, 200]


@pytest.mark.parametrize("name", ROUTES)
def test_each_route_with_each_token(guarded, name):
    route, (method, path) = ROUTES[name], name.split()
    url = route.url or path.format(id=ALARM)
    for holder in ("", "fw_unknown", *HOLDERS):
        reply = guarded.ask(holder, method, url, route.body)
        if route.scope is None:
            expected, told = route.status or (303 if holder[:1] == ("read",) else 401), ""
        elif holder not in HOLDERS:
            expected, told = 401, "oken"
            assert reply.headers["WWW-Authenticate"].startswith("Bearer")
            assert method == "POST" or guarded.ask(holder, "HEAD", url).status_code == 401
        elif holder[0] != route.scope:
            expected, told = 403, f"lacks the scope {route.scope}"
        elif route.all_fleets and holder[1] != "*":
            expected, told = 403, "a token for all fleets"
        elif holder[1] == "other" and not route.filters:
            expected, told = 403, "is not for the fleet"
        else:
            expected, told = route.status, ""
        assert reply.status_code == expected and told in reply.text.replace("`", ""), holder


@pytest.mark.parametrize("signal", GRPC)
def test_grpc_with_each_token(guarded, signal):
    codes = {h: guarded.export(h, signal).code().name for h in ("", "fw_unknown", *HOLDERS)}
    expected = dict.fromkeys(HOLDERS, "PERMISSION_DENIED")
    expected |= {("ingest", "mine"): "OK", ("ingest", "*"): "OK"}
    assert codes == expected | {"": "UNAUTHENTICATED", "fw_unknown": "UNAUTHENTICATED"}


def test_an_agent_cannot_free_or_praise_its_own_run(guarded):
    agent, run = ("ingest", "mine"), {"fleet": "mine", "run_id": "held"}
    refund = STEP | run | {"tool": "refund"}
    paused = guarded.ask(agent, "POST", "/v1/gate", refund).json()
    about = run | {"alarm_id": paused["alarm_id"]}
    resume = {"type": "decision", "action": "resume", "by": "controller", **about}
    labels = [{"type": "outcome", "success": True, **run}, {"type": "feedback", **about}]
    elsewhere = alarm_id(event("step", "held", fleet="other", step=0), "big")
    foreign = [refund | {"fleet": "other"}, {"type": "enforcement", **run, "alarm_id": elsewhere}]
    for forbidden in (resume, *labels, *foreign):
        assert guarded.ask(agent, "POST", "/v1/gate", [forbidden, refund]).status_code == 403
    claim = {"type": "enforcement", "action": "resume", **about}
    reply = guarded.ask(agent, "POST", "/v1/events", [{}, resume, claim, *labels, *foreign])
    assert (reply.status_code, reply.json()["accepted"]) == (403, 1)
    assert [one["index"] for one in reply.json()["refused"]] == [1, 3, 4, 5, 6, 0]
    posing = resume | {"fleet": "other"}
    assert guarded.ask(("decide", "other"), "POST", "/v1/events", posing).status_code == 403
    assert guarded.ask(agent, "POST", "/v1/gate", refund).json()["action"] == "pause"
    anew = STEP | run | {"attempt": 2}
    assert guarded.ask(agent, "POST", "/v1/gate", anew).json()["alarm_id"] == paused["alarm_id"]

    assert guarded.ask(("decide", "mine"), "POST", "/v1/events", resume).status_code == 202
    assert guarded.ask(agent, "POST", "/v1/gate", refund).json()["action"] == "continue"
    path = f"/v1/alarms/{paused['alarm_id']}"
    guarded.ask(("decide", "*"), "POST", f"{path}/feedback", {"correct": True})
    second = guarded.ask(agent, "POST", "/v1/gate", refund | {"step": 1}).json()["alarm_id"]
    choice = {"action": "stop", "by": "ada"}
    guarded.ask(("decide", "*"), "POST", f"/v1/alarms/{second}/decision", choice)
    assert guarded.ask(agent, "POST", "/v1/gate", anew).json()["action"] == "stop"
    sql = (
        "SELECT `by` FROM interventions WHERE run_id = 'held' AND `by` != 'controller'"
        " UNION ALL SELECT `by` FROM feedback WHERE run_id = 'held'"
    )
    signed = {"decide.mine/controller", "decide/ada", "decide"}
    eventually(lambda: {row["by"] for row in guarded.rows(sql)} == signed)
    assert not guarded.rows("SELECT 1 FROM outcomes WHERE run_id = 'held'")


def test_spans_with_no_fleet_get_the_tokens_and_one_foreign_span_refuses_all(guarded):
    def post(*spans):
        return guarded.ask(("ingest", "other"), "POST", "/v1/traces", traces(*spans)).status_code

    own = chat(1, [], "kept", trace="0c" * 16)
    assert post(chat(1, [], "lost", trace="0d" * 16), root(MINE, trace="0e" * 16)) == 403
    assert post(own) == 200
    sql = "SELECT fleet, message FROM steps WHERE message IN ('kept', 'lost')"
    assert eventually(lambda: guarded.rows(sql)) == [{"fleet": "other", "message": "kept"}]


def test_an_admin_erases_only_within_its_fleets(guarded):
    starts = [
        {"type": "start", "fleet": f, "run_id": "e", "subject": "s"} for f in ("mine", "other")
    ]
    guarded.ask(("ingest", "*"), "POST", "/v1/events", starts)
    sql = "SELECT fleet FROM runs WHERE subject = 's'"
    eventually(lambda: len(guarded.rows(sql)) == 2)
    for body, status in [({}, 400), ({"run_id": "e"}, 403), ({"subject": "s"}, 200)]:
        reply = guarded.ask(("admin", "mine"), "POST", "/v1/erase", body)
        assert reply.status_code == status, reply.text
    assert (reply.json()["runs"], guarded.rows(sql)) == (1, [{"fleet": "other"}])


def test_a_noisy_fleet_is_held_back_and_loses_nothing_beside_a_quiet_one(guarded):
    def flood(agent):
        for _ in range(2):
            with agent.run("flood") as run:
                for _ in range(500):
                    run.step(message="again")
            agent.flush(60)
        run.outcome(True)

    with (
        guarded.agent("noisy") as noisy,
        guarded.agent("other") as quiet,
        ThreadPoolExecutor() as t,
    ):
        began, flooding, calls = time.monotonic(), t.submit(flood, noisy), 0
        throttled = 'forewarn_throttled_requests_total{cause="rate",fleet="noisy"}'
        while not flooding.done():
            for agent in (quiet, noisy):
                with agent.run("guarded") as run, run.gate("look", {}):
                    calls += 1
            time.sleep(0.05)
        flooding.result()
        assert noisy.flush(60) and quiet.flush(60)
        assert time.monotonic() - began > 1
        assert (quiet.faults, quiet.dropped, noisy.faults) == (0, 0, 0)
        assert noisy.dropped == 1  # the outcome, which its token may not send
    metrics = guarded.ask(("read", "*"), "GET", "/metrics").text
    assert throttled in metrics and 'fleet=""' not in metrics
    others = f"run_id NOT LIKE '{'0c' * 8}%'"  # a trace of another test
    sql = f"SELECT count() AS n FROM steps WHERE fleet IN ('noisy', 'other') AND {others}"
    eventually(lambda: guarded.rows(sql)[0]["n"] >= 1_000 + calls)


def test_each_way_in_says_when_to_come_back(guarded):
    agent, step = ("ingest", "*"), STEP | {"fleet": "slow"}
    spans = traces(chat(1, [], "x", more={"forewarn.fleet": "slow"}))
    for path in ("/v1/events", "/v1/gate"):
        assert guarded.ask(agent, "POST", path, step).is_success
    for path, body in [("/v1/events", step), ("/v1/gate", step), ("/v1/traces", spans)]:
        reply = guarded.ask(agent, "POST", path, body)
        assert reply.status_code == 429 and 900 < int(reply.headers["Retry-After"]) <= 1_000
    call, retry = guarded.export(agent, "traces", spans), error_details_pb2.RetryInfo()
    details = dict(call.trailing_metadata())["grpc-status-details-bin"]
    status_pb2.Status.FromString(details).details[0].Unpack(retry)
    assert call.code().name == "RESOURCE_EXHAUSTED" and retry.retry_delay.seconds > 900
    outcome = {"type": "outcome", "fleet": "slow", "run_id": "r"}
    assert guarded.ask(("decide", "*"), "POST", "/v1/events", outcome).status_code == 202


def test_the_client_under_tls_with_a_token_that_comes_and_goes(guarded):
    secret = issue(guarded.tokens, "passing", "read")

    def told(**settings):
        async def ask():
            async with connected(guarded.up.url, Settings(token=secret, **settings)) as client:
                return (await client.get("/v1/runs", {"fleet": "none", "cursor": None})).decode()

        try:
            return asyncio.run(ask())
        except ForewarnError as error:
            return str(error)

    assert "`url_ca`" in told()
    eventually(lambda: '"items":[]' in told(url_ca=str(guarded.authority)), 10)
    signed_in = guarded.http.post("/sign-in", data={"token": secret, "back": "//else.example"})
    assert signed_in.headers["Location"] == "./"
    assert {"HttpOnly", "Secure", "SameSite=Lax"} < set(signed_in.headers["Set-Cookie"].split("; "))
    assert guarded.http.get("/v1/runs").status_code == 200
    forged = guarded.http.post("/v1/query", headers={"Sec-Fetch-Site": "same-site"})
    assert forged.status_code == 403
    revoke(guarded.tokens, "passing")
    eventually(lambda: guarded.http.get("/v1/runs").status_code == 401, 10)
    guarded.http.cookies.clear()
    assert "revoked" in told(url_ca=str(guarded.authority))
