"""Apache Kafka with OAUTHBEARER, short-lived tokens, and users who may not create topics."""

import contextlib
import gc
import itertools
import json
import os
import re
import time
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from forewarn.doctor.kafka import check_kafka
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.topics import Topics
from forewarn.settings import Settings
from forewarn.streams.kafka.broker import connect
from forewarn.streams.roles import ROLES
from infra.clickhouse.front import clickhouse_front
from infra.kafka.local import apache_kafka, free_port
from tests.pipeline.conftest import FLEETS
from tests.pipeline.test_secured import refund, rights
from tests.support import oauth
from tests.support.processes import Up, eventually, forewarn
from tests.support.secured import PASSWORD, listener
from tests.support.webhooks import SECRET, receiver

LIFE = 8


@pytest.fixture(scope="module")
def issuer():
    with oauth.token_server(LIFE) as server:
        yield server


@pytest.fixture(scope="module")
def managed(kafka_jars, issuer, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("oauth"), free_port()
    found, properties = listener(folder, port, free_port())
    allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.url}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", f"{os.environ['JAVA_TOOL_OPTIONS']} {allowed}")
        with apache_kafka(folder, port, properties | oauth.properties(issuer.url)):
            yield found


def test_all_roles_across_expiries_on_topics_that_an_operator_made(managed, issuer, tmp_path):
    def url(role):
        return managed.url(role, token_url=issuer.url, scope="kafka", compression="none")

    def doctor(role, status):
        found = forewarn("doctor", "--kafka", url(role), "--json", status=status, cwd=tmp_path)
        return {c["check"]: c for c in json.loads(found.stdout)["checks"] if c["part"] == "broker"}

    for role in ROLES:
        managed.admit(role, [r for r in rights(role, "forewarn") if r[2] != "ALTER_CONFIGS"])
    with pytest.raises(ForewarnError, match="would not create the topics"):
        connect(url("worker"), "forewarn", 2)
    asked = re.findall(
        r"--topic (\S+) --partitions (\d+)", doctor("worker", 1)["answers"]["detail"]
    )
    assert {name for name, _ in asked} == set(Topics.with_prefix("forewarn"))
    # Ten, which is all that a namespace of Event Hubs' standard tier may have.
    made = [NewTopic(name, min(2, int(n))) for name, n in asked if "shadow" not in name]
    operator = AdminClient({"bootstrap.servers": managed.plain})
    assert [job.result(30) for job in operator.create_topics(made).values()] == [None] * 10
    told = doctor("worker", 0)["rights"]["detail"]
    assert (
        "may run worker." in told and "controller needs Read on the topic forewarn.alarms" in told
    )

    with contextlib.ExitStack() as stack:
        house = stack.enter_context(clickhouse_front(tmp_path / "house", free_port()))
        hook = stack.enter_context(receiver())
        tables = f'{FLEETS}[webhooks.h]\nurl = "{hook.url}"\nsecret = "{SECRET}"\n'
        shared = {"tables": tables, "clickhouse": house, "topic_days": 3}
        ups = [Up(tmp_path, "--role", role, kafka=url(role), **shared) for role in ROLES]
        gateway, worker, _, recorder = (stack.enter_context(up).ready() for up in ups)
        eventually(gateway.is_healthy)
        numbers = itertools.count()

        def serve(seconds):
            ends = time.monotonic() + seconds
            while time.monotonic() < ends:
                assert gateway.gate(refund(f"r{next(numbers)}"))["action"] == "pause"
                time.sleep(0.3)

        serve(3 * LIFE)
        issuer.away = True
        time.sleep(LIFE + 2)
        issuer.away = False
        eventually(lambda: gateway.post("/v1/gate", refund("back")).is_success)
        serve(2)
        count = next(numbers) + 1
        assert len(gateway.wait_for("interventions", "paused", count)) == count
        eventually(lambda: len(set(hook.names())) == count)
        assert worker.metric("forewarn_rebuild_seconds_count") >= 2
        for up in ups:
            up.process.terminate()
        assert [up.process.wait(60) for up in ups] == [0] * 4
    assert all(issuer.granted.count((role, ["kafka"])) >= 5 for role in ROLES)
    assert "cannot set retention.ms=259200000" in recorder.log.read_text()
    assert not any(PASSWORD in (log := up.log.read_text()) or "eyJ" in log for up in ups)


def test_a_refusal_of_the_token_server_is_named(managed, issuer):
    for secret, place, cause in [
        ("wrong", issuer.url, "refused: invalid_client"),
        (PASSWORD, f"http://127.0.0.1:{free_port()}", "cannot be reached"),
    ]:
        with pytest.raises(ForewarnError, match=cause):
            connect(managed.url("worker", secret, token_url=place), "forewarn", 2)


def test_no_client_is_left_to_the_garbage_collector(managed, issuer):
    """A refusal's traceback holds the client, and its own thread may be the one that collects."""

    def client_threads():
        tasks = Path("/proc/self/task").iterdir()
        return {task.name for task in tasks if "rdk:" in (task / "comm").read_text()}

    managed.admit("guest", rights("worker", "guests"))
    with AdminClient({"bootstrap.servers": managed.plain}) as operator:
        made = [NewTopic(name, 1) for name in Topics.with_prefix("guests")]
        for job in operator.create_topics(made).values():
            job.result(30)
    url = managed.url("guest", token_url=issuer.url)
    gc.disable()
    try:
        before = client_threads()
        results = list(check_kafka(Settings(kafka=url, topic_prefix="guests")))
        connect(url, "guests", 1).keep_for(3)
        assert "needs DescribeConfigs" in results[1].detail
        assert client_threads() <= before
    finally:
        gc.enable()
