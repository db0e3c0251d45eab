"""Roles and their servers stop, die and come back."""

import contextlib
import json
import os
import random
import signal
import time

import msgspec
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from forewarn.serving.bundle import DEFAULT_BUNDLE
from forewarn.serving.store import BundleStore
from forewarn.streams.kafka.broker import SESSION_SECONDS
from forewarn.training.promotion import promote
from infra.clickhouse.front import clickhouse_front
from infra.kafka.local import apache_kafka, free_port
from tests.support.bundles import variant
from tests.support.processes import (
    Up,
    eventually,
    forewarn,
    fresh_prefix,
    json_lines,
    one_line_error,
)
from tests.support.runs import event, make_runs, timeless, undisturbed, write_runs
from tests.support.topics import produce, producer, read_topic


def interleaved(runs):
    """Every run is under way from the first event to the last, a little out of order."""
    chance = random.Random(0)
    placed = []
    for run in runs:
        events = [e for e in run.events() if e is not run.outcome]
        for n, e in enumerate(events):
            copies = 2 if chance.random() < 0.2 else 1
            placed += [((n + chance.uniform(0, 3)) / (len(events) + 2), e) for _ in range(copies)]
    return [e for _, e in sorted(placed, key=lambda pair: pair[0])]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_losing_one_of_two_workers_in_mid_run_changes_no_verdict(kafka, tmp_path, blow):
    """The runs begin with a promoted bundle, and another is promoted while they are open."""
    shared = {"kafka": kafka, "topic_prefix": fresh_prefix(), "gap_seconds": 120}
    shared |= {"auditor": str(variant(tmp_path, 0.1).folder), "bundles": str(tmp_path / "store")}
    store, later = BundleStore(shared["bundles"]), variant(tmp_path, 0.2)
    promote(store, "failover", DEFAULT_BUNDLE, by="ada", reason="")
    runs = make_runs("failover", seeds=range(30))
    events = [e for run in runs for e in (run.start, run.steps[0])] + interleaved(runs)
    verdicts, alarms = undisturbed(runs)
    others = ("--role", "gateway", "--role", "controller", "--role", "recorder")
    with contextlib.ExitStack() as stack:
        rest, victim, survivor = (
            stack.enter_context(Up(tmp_path, *flags, **shared))
            for flags in (others, ("--role", "worker"), ("--role", "worker"))
        )
        for process in (victim, survivor, rest):
            process.ready()
        topic, third = f"{rest.prefix}.steps", len(events) // 3
        produce(kafka, topic, events[:third])
        eventually(lambda: all(w.metric("forewarn_open_runs") > 100 for w in (victim, survivor)))
        eventually(lambda: rest.metric("forewarn_worker_lag_records") == 0)
        promote(store, "failover", later.folder, by="ada", reason="")
        eventually(lambda: later.id in survivor.get("/v1/bundles").text)

        produce(kafka, topic, events[third : 2 * third])
        victim.process.send_signal(blow)
        produce(kafka, topic, events[2 * third :])

        assert timeless(rest.wait_for("verdicts", "failover", len(verdicts))) == verdicts
        if blow == signal.SIGSTOP:
            victim.process.send_signal(signal.SIGCONT)
            before = victim.metric("forewarn_rebuild_seconds_count")
            eventually(lambda: victim.metric("forewarn_rebuild_seconds_count") > before)
        eventually(rest.is_healthy)
        assert timeless(rest.wait_for("alarms", "failover", len(alarms))) == alarms
        assert len(rest.wait_for("interventions", "failover", len(alarms))) == len(alarms)
        assert len(rest.wait_for("steps", "failover", len(verdicts))) == len(verdicts)
        # History shows the first copy of a record. Those on the topics must all agree with it.
        for name, expected in {"verdicts": verdicts, "alarms": alarms}.items():
            by_id = {record["id"]: record for record in expected}
            copies = [json.loads(value) for _, value in read_topic(kafka, f"{rest.prefix}.{name}")]
            assert [copy for copy in timeless(copies) if copy != by_id[copy["id"]]] == []


def test_roles_apart_report_what_is_missing_and_lose_nothing(kafka, tmp_path):
    port, runs = free_port(), make_runs("apart")
    shared = {"kafka": kafka, "topic_prefix": fresh_prefix()}
    shared["clickhouse"] = f"http://127.0.0.1:{port}"
    with contextlib.ExitStack() as stack:
        with clickhouse_front(tmp_path / "server", port):
            gateway, worker, recorder = (
                stack.enter_context(Up(tmp_path, "--role", role, **shared))
                for role in ("gateway", "worker", "recorder")
            )
            for process in (worker, recorder, gateway):
                process.ready()
            eventually(gateway.is_healthy)
            typo = f"{shared['clickhouse']}/typo"
            assert "no database `typo`" in one_line_error("query", "SELECT 1", "--clickhouse", typo)
        worker.stop()
        gateway.send(msgspec.to_builtins([e for run in runs for e in run.events()]))
        eventually(lambda: "recorder" in recorder.get("/healthz").json()["faults"])
        assert "cannot reach ClickHouse" in recorder.get("/healthz").json()["faults"]["recorder"]
        assert gateway.get("/v1/runs/run-000", fleet="apart").status_code == 503
        eventually(lambda: not gateway.is_healthy())
        assert "no worker serves" in gateway.get("/healthz").json()["faults"]["gateway"]

        stack.enter_context(clickhouse_front(tmp_path / "server", port))
        stack.enter_context(Up(tmp_path, "--role", "worker", **shared)).ready()
        verdicts, _ = undisturbed(runs)
        assert timeless(gateway.wait_for("verdicts", "apart", len(verdicts))) == verdicts
        assert len(gateway.wait_for("steps", "apart", len(verdicts))) == len(verdicts)
        eventually(lambda: gateway.is_healthy() and recorder.is_healthy())


def test_while_kafka_is_away_nothing_is_accepted_and_afterwards_all_goes_on(kafka_jars, tmp_path):
    port, runs = free_port(), make_runs("outage")
    events = msgspec.to_builtins(interleaved(runs))
    with contextlib.ExitStack() as stack:
        with apache_kafka(tmp_path / "kafka", port):
            up = stack.enter_context(Up(tmp_path, kafka=f"127.0.0.1:{port}", gap_seconds=200))
            up.ready().send(events[:150])
        refused = up.post("/v1/events", events[150:])
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert not up.is_healthy()
        with apache_kafka(tmp_path / "kafka", port):
            eventually(lambda: up.post("/v1/events", events[150:]).status_code == 202)
            verdicts, _ = undisturbed(runs)
            assert timeless(up.wait_for("verdicts", "outage", len(verdicts), 120)) == verdicts
            up.stop()


def test_a_transactional_producer_leaves_no_step_and_no_lag_behind(kafka, tmp_path):
    with Up(tmp_path, kafka=kafka, topic_prefix=fresh_prefix()) as up:
        up.ready()
        client = producer(kafka, **{"transactional.id": up.prefix})
        client.init_transactions(30)
        for item in [event("start"), *(event("step", step=n) for n in range(3))]:
            client.begin_transaction()
            client.produce(f"{up.prefix}.steps", msgspec.json.encode(item), "default/r")
            client.commit_transaction(30)
        assert [v["incomplete"] for v in up.wait_for("verdicts", "default", 3)] == [False] * 3
        time.sleep(1)  # for the gateway's next look
        eventually(lambda: up.metric("forewarn_worker_lag_records") == 0)


def test_a_replay_with_its_own_history_takes_nothing_from_a_running_one(kafka, tmp_path):
    runs = make_runs("beside")
    with Up(tmp_path, kafka=kafka, topic_prefix=fresh_prefix()) as up:
        up.ready()
        file = write_runs(tmp_path / "runs.jsonl", runs)
        variables = os.environ | {"FOREWARN_TOPIC_PREFIX": up.prefix}
        summary = json.loads(
            forewarn("replay", file, "--kafka", kafka, "--json", env=variables).stdout
        )
        verdicts, _ = undisturbed(runs)
        assert summary["verdicts"] == len(verdicts)
        assert timeless(up.wait_for("verdicts", "beside", len(verdicts))) == verdicts


def test_a_process_that_was_suspended_still_drains_the_embedded_broker(tmp_path):
    with Up(tmp_path) as up:
        up.ready().send({"type": "start", "run_id": "r"})
        up.process.send_signal(signal.SIGSTOP)
        time.sleep(SESSION_SECONDS + 2)
        up.process.send_signal(signal.SIGCONT)
        up.send({"type": "step", "run_id": "r", "step": 0})
        up.stop()
        assert "Traceback" not in up.log.read_text()
    found = forewarn("query", "SELECT incomplete FROM verdicts", "--json", cwd=tmp_path).stdout
    assert json_lines(found) == [{"incomplete": False}]


def prefix_that_cannot_have(kafka, *names):
    prefix = fresh_prefix()
    admin = AdminClient({"bootstrap.servers": kafka})
    # Kafka refuses a name that differs from an existing one only in . and _
    taken = [NewTopic(f"{prefix}_{name}", 1) for name in names]
    for creation in admin.create_topics(taken).values():
        creation.result(30)
    return prefix


def test_a_cluster_that_refuses_the_optional_topics_goes_without_their_features(kafka, tmp_path):
    prefix, runs = prefix_that_cannot_have(kafka, "shadow-verdicts", "notices"), make_runs("old")
    auditor, candidate = variant(tmp_path, 0.01), variant(tmp_path, 0.5)
    settings = {"auditor": str(auditor.folder), "drift_seconds": 0.5, "partitions": 1}
    with Up(tmp_path, kafka=kafka, topic_prefix=prefix, **settings) as up:
        up.ready().send(msgspec.to_builtins([e for run in runs for e in run.events()]))
        command = ("promote", candidate.folder, "--shadow", "--fleet", "old", "--url", up.url)
        assert "no topic for shadow verdicts" in forewarn(*command, status=1).stderr
        eventually(lambda: "is over its budget" in up.log.read_text())
        assert f"{prefix}.notices, {prefix}.shadow-verdicts" in up.log.read_text()
        eventually(up.is_healthy)


def test_topics_that_cannot_be_created_are_listed(kafka, tmp_path):
    prefix = prefix_that_cannot_have(kafka, "steps", "alarms")
    (tmp_path / "c.toml").write_text(f'topic_prefix = "{prefix}"')
    error = one_line_error("up", "--port", 0, "--kafka", kafka, "--config", "c.toml", cwd=tmp_path)
    assert f"with 8 partitions each: {prefix}.steps, {prefix}.alarms. " in error


def test_a_clean_stop_drains_the_embedded_broker_and_history_outlasts_it(tmp_path):
    runs = make_runs("drain", seeds=range(10))
    waiting = event("step", fleet="drain", step=5)
    with Up(tmp_path, gap_seconds=600) as up:
        up.ready().send(msgspec.to_builtins([waiting, *(e for run in runs for e in run.events())]))
        up.stop()
    verdicts, alarms = undisturbed(runs)
    counts = {
        "steps": len(verdicts) + 1,
        "verdicts": len(verdicts),  # the early step still waits for those before it
        "interventions": len(alarms),
    }
    sql = "SELECT " + ", ".join(f"(SELECT count() FROM {view}) AS n_{view}" for view in counts)
    (found,) = json_lines(forewarn("query", sql, "--json", cwd=tmp_path).stdout)
    assert list(found.values()) == list(counts.values())
