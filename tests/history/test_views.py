from datetime import UTC, datetime, timedelta

import pytest

from forewarn.history.query import query
from forewarn.history.rows import Batch
from forewarn.history.run_report import run_report
from forewarn.history.seen import fingerprint
from forewarn.schemas.digests import Digests
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.serving.policy.policy import Policies
from tests.support.processes import json_lines
from tests.support.runs import event, make_runs

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def write(history, *items):
    batch = Batch()
    for item in items:
        batch.add(item, NOW)
    batch.write(history)
    return batch


def rows(history, sql):
    return json_lines(query(history, sql).decode())


def test_each_record_is_seen_once(history):
    runs = make_runs("once")
    audits = list(audit_runs(load_bundle(), runs, policies=Policies()))
    alarms = [alarm for audit in audits for alarm in audit.alarms]
    verdicts = [verdict for audit in audits for verdict in audit.verdicts]
    items = [*(e for run in runs for e in run.events()), *verdicts, *alarms]
    write(history, *items, *items).write(history)
    write(history, *items)
    expected = {"runs": 30, "outcomes": 30, "steps": len(verdicts), "verdicts": len(verdicts)}
    for view, count in (expected | {"alarms": len(alarms)}).items():
        assert rows(history, f"SELECT count() AS n FROM {view} WHERE fleet = 'once'") == [
            {"n": count}
        ]
    found = rows(history, "SELECT * FROM runs WHERE fleet = 'once' ORDER BY run_id")
    assert [(r["task"], r["steps"], r["alarms"], r["success"], r["status"]) for r in found] == [
        (run.start.task, len(run.steps), len(audit.alarms), run.outcome.success, "finished")
        for run, audit in zip(runs, audits, strict=True)
    ]


@pytest.mark.parametrize("merged", [False, True])
def test_which_copy_stands(history, merged):
    run = f"copies-{merged}"
    later = (NOW + timedelta(seconds=1)).isoformat()
    for item in [
        event("step", run, step=0, result="first"),
        event("step", run, step=0, result="second"),
        event("step", run, step=0, phase="pending"),
        event("step", run, step=1, phase="pending"),
        event("step", run, step=1, result="done"),
        event("outcome", run, success=True, reason="latest", time=later),
        event("outcome", run, success=False),
        event("outcome", run, success=True, reason="latest, sent last", time=later),
    ]:
        write(history, item)
    if merged:
        with history.client(readonly=False) as client:
            for table in ("private_steps", "private_outcomes"):
                client.command(f"OPTIMIZE TABLE {table} FINAL")
    report = run_report(history, "default", run)
    assert [step.result for step in report.steps] == ["first", "done"]
    assert report.outcome.reason == "latest, sent last"
    assert report.status is None


@pytest.mark.parametrize("run_id", ["o'; DROP TABLE steps --", "a\0\\%s{x:String}\n/é"])
def test_text_stays_text_and_values_keep_their_types(history, run_id):
    results = [run_id, '{"a": 1}', {"a": [1, None]}, 0, False, "", None]
    write(history, *(event("step", run_id, step=n, result=r) for n, r in enumerate(results)))
    assert [step.result for step in run_report(history, "default", run_id).steps] == results
    assert run_report(history, "other", run_id) is None


def test_a_run_sums_each_step_s_usage_once_and_what_is_unknown_is_null(history):
    items = [
        event("start", "used", model="m", tools=[{"name": "refund"}]),
        event("step", "used", step=0, phase="pending", tokens_in=100),
        event("step", "used", step=0, tokens_in=100, tokens_out=0, seconds=1.5),
        event("step", "used", step=1, tokens_in=20, seconds=0.25),
        event("step", "used", step=2),
        event("start", "unknown"),
    ]
    write(history, *items).write(history)
    sql = "SELECT model, tools, tokens_in, tokens_out, cost, seconds FROM runs WHERE run_id = '{}'"
    found = [[*rows(history, sql.format(run))[0].values()] for run in ("used", "unknown")]
    assert found == [["m", '[{"name":"refund"}]', 120, 0, None, 1.75], [None] * 6]
    report = run_report(history, "default", "used")
    assert (report.model, report.tools, report.tokens_in) == ("m", items[0].tools, 120)
    assert [step.seconds for step in report.steps] == [1.5, 0.25, None]


def test_an_event_that_was_stored_without_its_tools_or_usage_is_the_same_event():
    digests = Digests()
    for stored, read_again in [
        (event("start"), event("start", model="m", tools=[{"name": "refund"}])),
        (
            event("step", step=0),
            event("step", step=0, tokens_in=1, tokens_out=2, cost=3, seconds=4),
        ),
    ]:
        assert (digests.take(stored), digests.take(read_again)) == ("new", "copy")
        assert fingerprint(stored) == fingerprint(read_again)
