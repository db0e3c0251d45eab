import re

import jsonschema
import openapi_spec_validator
from prometheus_client.parser import text_string_to_metric_families

from forewarn.gateway.routes import Gateway, application
from tests.support.processes import eventually, one_line_error
from tests.support.site import description


def test_health_and_metrics(up):
    eventually(up.is_healthy)
    before = up.metric("forewarn_verdicts_total")
    up.send(
        [{"type": kind, "fleet": "count", "run_id": "r", "step": 0} for kind in ("start", "step")]
    )
    eventually(lambda: up.metric("forewarn_verdicts_total") > before)
    names = {family.name for family in text_string_to_metric_families(up.get("/metrics").text)}
    assert {"forewarn_events", "forewarn_open_runs", "forewarn_worker_lag_records"} <= names


def test_replies_are_as_the_description_says(up):
    served = up.get("/openapi.json").json()
    openapi_spec_validator.validate(served)
    run = {"fleet": "spec", "run_id": "r"}
    replies = [
        ("/v1/events", up.post("/v1/events", [{"type": "start", **run}])),
        ("/v1/events", up.post("/v1/events", [{"type": "step", "step": 0, **run}, {}])),
        ("/v1/query", up.post("/v1/query", {"sql": "DROP VIEW runs"})),
        ("/v1/query", up.post("/v1/query", b"SELECT 1")),
        ("/v1/runs/{run_id}", up.get("/v1/runs/r", fleet="nobody")),
        ("/healthz", up.get("/healthz")),
    ]
    up.wait_for("verdicts", "spec", 1)
    replies.append(("/v1/runs/{run_id}", up.get("/v1/runs/r", fleet="spec")))
    assert [reply.status_code for _, reply in replies] == [202, 400, 400, 400, 404, 200, 200]
    for path, reply in replies:
        (operation,) = served["paths"][path].values()
        content = operation["responses"][str(reply.status_code)]["content"]["application/json"]
        jsonschema.validate(reply.json(), content["schema"] | {"components": served["components"]})


def test_every_route_is_described():
    routes = application(dict, None, Gateway(None, None, None)).router.routes()
    served = {(r.resource.canonical, r.method.lower()) for r in routes if r.method != "HEAD"}
    assert served == {(p, m) for p, methods in description()["paths"].items() for m in methods}


def test_a_second_up_is_told_what_is_taken(up):
    folder, port = up.log.parent, re.search(r"\d+$", up.url)[0]
    assert f"port {port} is in use" in one_line_error("up", "--port", port, cwd=folder)
    for command in (["up", "--port", "0"], ["query", "SELECT 1"]):
        assert "is in use by another process" in one_line_error(*command, cwd=folder)
