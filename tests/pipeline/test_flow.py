"""From an event to history, on both brokers."""

import json
import random
from pathlib import Path
from urllib.parse import quote

import jsonschema
import msgspec
import pytest

from forewarn.schemas import json_schema
from forewarn.schemas.runs import Run
from tests.support.processes import eventually, forewarn, json_lines
from tests.support.runs import event, make_runs, timeless, undisturbed, write_runs
from tests.support.topics import produce, read_topic


def test_a_replay_gives_the_verdicts_of_audit(up, tmp_path):
    runs = make_runs("replay", seeds=range(3))
    file = write_runs(tmp_path / "runs.jsonl", runs)
    audits = json_lines(forewarn("audit", file, "--json").stdout)
    alarms = [alarm for audit in audits for alarm in audit["alarms"]]
    steps = sum(len(run.steps) for run in runs)
    assert alarms
    for already in (0, len(runs)):
        summary = json.loads(forewarn("replay", file, "--url", up.url, "--json").stdout)
        expected = {"runs": len(runs), "steps": steps, "verdicts": steps, "alarms": len(alarms)}
        assert (expected | {"already_in_history": already}).items() <= summary.items()
    sql = (
        "SELECT run_id, groupArray(score) AS scores FROM"
        " (SELECT * FROM verdicts WHERE fleet = 'replay' ORDER BY step) GROUP BY run_id"
    )
    stored = json_lines(forewarn("query", sql, "--url", up.url, "--json").stdout)
    assert {r["run_id"]: r["scores"] for r in stored} == {a["run_id"]: a["scores"] for a in audits}
    assert timeless(up.wait_for("alarms", "replay", len(alarms))) == timeless(alarms)


def test_shuffled_and_repeated_events_change_nothing(up):
    runs = make_runs("shuffled")
    events = [e for run in runs for e in run.events() if e is not run.outcome] * 2
    random.Random(0).shuffle(events)
    produce(up.kafka, f"{up.prefix}.steps", events)
    verdicts, alarms = undisturbed(runs)
    assert timeless(up.wait_for("verdicts", "shuffled", len(verdicts))) == verdicts
    assert timeless(up.wait_for("alarms", "shuffled", len(alarms))) == alarms
    assert len(up.wait_for("steps", "shuffled", len(verdicts))) == len(verdicts)
    published = read_topic(up.kafka, f"{up.prefix}.verdicts")
    assert sum(key.startswith(b"shuffled/") for key, _ in published) == len(verdicts)


def test_a_step_that_never_comes_is_given_up(up):
    up.send([{"type": "start", "fleet": "gap", "run_id": "holed"}])
    for run_id, numbers in {"holed": (0, 2), "unstarted": (0,)}.items():
        up.send([{"type": "step", "fleet": "gap", "run_id": run_id, "step": n} for n in numbers])
    verdicts = up.wait_for("verdicts", "gap", 3)
    assert [(v["run_id"], v["step"], v["status"], v["incomplete"]) for v in verdicts] == [
        ("holed", 0, "continue", False),
        ("holed", 2, "continue", True),
        ("unstarted", 0, "continue", True),
    ]


def test_an_alarm_becomes_a_shadow_intervention(up):
    run = {"fleet": "shadow", "run_id": "team/a b?"}
    call = {"agent": "clerk", "tool": "find", "arguments": {"id": 7}, "result": "nothing"}
    up.send([{"type": "start", "task": "Find it", "tags": {"job": "j7"}, **run}])
    up.send([{"type": "step", "step": n, **call, **run} for n in range(8)])
    up.send({"type": "outcome", "success": False, **run})
    for view, count in {"interventions": 1, "alarms": 1, "verdicts": 8, "outcomes": 1}.items():
        up.wait_for(view, "shadow", count)

    report = up.get(f"/v1/runs/{quote(run['run_id'], safe='')}", fleet="shadow").json()
    (alarm,), (intervention,) = report["alarms"], report["interventions"]
    assert (report["task"], report["outcome"]["success"]) == ("Find it", False)
    assert [step["arguments"] for step in report["steps"]] == [{"id": 7}] * 8
    assert (alarm["agent"], alarm["calibrated"]) == ("clerk", False)
    assert "find" in alarm["reason"]
    expected = {"action": "none", "state": "requested", "mode": "shadow", "tags": {"job": "j7"}}
    assert (expected | {"alarm_id": alarm["id"]}).items() <= intervention.items()
    assert up.get(f"/v1/runs/{quote(run['run_id'], safe='')}").status_code == 404

    schemas = Path(json_schema.__file__).with_name("json")
    for name in ("verdict", "alarm", "intervention"):
        found = dict(read_topic(up.kafka, f"{up.prefix}.{name}s"))[b"shadow/team/a b?"]
        jsonschema.validate(json.loads(found), json.loads((schemas / f"{name}.json").read_text()))


def test_records_with_another_key_or_none_find_their_run(up):
    runs = make_runs("keys")[:8]
    events = [e for run in runs for e in run.events()]
    keys = [None, b"/timers", b"\xff", *(f"k{n}" for n in range(8))]
    records = [(keys[n % len(keys)], msgspec.json.encode(e)) for n, e in enumerate(events)]
    produce(up.kafka, f"{up.prefix}.steps", records)
    verdicts, _ = undisturbed(runs)
    assert timeless(up.wait_for("verdicts", "keys", len(verdicts))) == verdicts

    def outcomes():
        return [
            k for k, _ in read_topic(up.kafka, f"{up.prefix}.outcomes") if k.startswith(b"keys/")
        ]

    eventually(lambda: len(outcomes()) == len(runs))


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_producer_may_compress(up, codec):
    events = [event("start", fleet=codec), event("step", fleet=codec, step=0, result="ok " * 999)]
    produce(up.kafka, f"{up.prefix}.steps", events, **{"compression.type": codec})
    assert up.wait_for("verdicts", codec, 1)[0]["status"] == "continue"


def test_many_megabytes_in_one_partition_arrive_whole(up):
    """20 MB that do not compress go to one partition."""
    noise = random.Random(0)
    steps = [
        event("step", fleet="flood", step=n, result=noise.randbytes(50_000).hex())
        for n in range(200)
    ]
    up.send(msgspec.to_builtins(list(Run(event("start", fleet="flood"), steps).events())))
    verdicts = up.wait_for("verdicts", "flood", len(steps))
    assert {(v["status"], v["incomplete"]) for v in verdicts} == {("continue", False)}
    sql = "SELECT sum(length(result)) AS size FROM steps WHERE fleet = 'flood'"
    eventually(lambda: up.rows(sql) == [{"size": 20_000_000}])
    assert up.metric("forewarn_lost_records_total") == 0
