"""Bad and odd input, on both brokers."""

import base64
import gzip
import json
import os

import pytest

from forewarn.schemas import limits
from tests.support.processes import eventually
from tests.support.topics import produce, read_topic


def steps(fleet, *numbers, **fields):
    return [{"type": "step", "fleet": fleet, "run_id": "r", "step": n, **fields} for n in numbers]


def start(fleet, **fields):
    return {"type": "start", "fleet": fleet, "run_id": "r", **fields}


def test_a_malformed_event_gets_a_400_and_its_neighbours_go_on(up):
    reply = up.post("/v1/events", [start("http"), *steps("http", 0, "one", 1)])
    assert reply.status_code == 400
    assert reply.json() == {
        "accepted": 3,
        "error": "event 2: Expected `int`, got `str` - at `$.step`",
        "refused": [{"index": 2, "cause": "Expected `int`, got `str` - at `$.step`"}],
    }
    assert len(up.wait_for("verdicts", "http", 2)) == 2


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"", {}, 400, "empty"),
        (b"{", {}, 400, "not JSON"),
        (b"[" * 500_000, {}, 400, "nested deeper"),
        (steps("big", 0, result="x" * limits.EVENT_BYTES), {}, 413, "an event's limit"),
        (b" " * (limits.REQUEST_BYTES + 1), {}, 413, "a request's limit"),
        (
            gzip.compress(b" " * 2 * limits.REQUEST_BYTES),
            {"Content-Encoding": "gzip"},
            413,
            "limit",
        ),
    ],
    ids=["empty", "cut", "deep", "large event", "large request", "large when unpacked"],
)
def test_a_refusal_names_its_cause(up, body, headers, status, cause):
    reply = up.post("/v1/events", body, headers=headers)
    assert reply.status_code == status
    assert cause in reply.json()["error"]


def test_a_bad_record_becomes_a_dead_letter_and_its_neighbours_go_on(up):
    mixed = json.dumps([*steps("topic", 0), *steps("topic", -1), *steps("topic", 1)])
    values = [
        b"\xffjunk",
        json.dumps(start("topic")),
        None,
        mixed,
        b"\xff\xff" + os.urandom(989_998).replace(b"\0", b"1"),
    ]
    produce(up.kafka, f"{up.prefix}.steps", [("topic/r", value) for value in values])
    for name in ("outcomes", "verdicts", "alarms"):
        produce(up.kafka, f"{up.prefix}.{name}", [("topic/r", json.dumps(steps("topic", 9)[0]))])
    assert [v["incomplete"] for v in up.wait_for("verdicts", "topic", 2)] == [False, False]

    sql = "SELECT topic, cause, size FROM dead_letters WHERE key = 'topic/r' ORDER BY topic, offset"
    letters = eventually(lambda: len(found := up.rows(sql)) == 7 and found)
    assert [(letter["topic"].split(".")[1], letter["cause"][:9]) for letter in letters] == [
        ("alarms", "Object mi"),
        ("outcomes", "`step` be"),
        ("steps", "not UTF-8"),
        ("steps", "empty: ex"),
        ("steps", "event 1: "),
        ("steps", "not UTF-8"),
        ("verdicts", "Object mi"),
    ]
    assert letters[5]["size"] == 990_000
    published = [
        json.loads(value) for _, value in read_topic(up.kafka, f"{up.prefix}.dead-letters")
    ]
    assert {values[0], mixed.encode()} <= {base64.b64decode(p["value"]) for p in published}


@pytest.mark.parametrize("way", ["http", "topic"])
def test_odd_but_ordinary_text_is_stored_and_audited(up, way):
    fleet = f"odd-{way}"
    results = ["half \ud83d", "a\0b", "line\n" * 60_000, {"rows": [{"n": 1.5}]}, "é" * 150_000]
    events = [start(fleet, task="\udc00\0")]
    events += [steps(fleet, n, tool=f"t{n}", result=result)[0] for n, result in enumerate(results)]
    if way == "http":
        up.send(events)
    else:
        produce(up.kafka, f"{up.prefix}.steps", events)
    assert all(v["score"] is not None for v in up.wait_for("verdicts", fleet, len(results)))
    up.wait_for("steps", fleet, len(results))
    report = up.get("/v1/runs/r", fleet=fleet).json()
    assert [step["result"] for step in report["steps"]] == ["half \ufffd", *results[1:]]
    assert report["task"] == "\ufffd\0"


def test_an_event_of_the_largest_size_goes_through(up):
    result = base64.b85encode(os.urandom(799_900)).decode()
    up.send([start("largest"), *steps("largest", 0, result=result)])
    assert up.wait_for("verdicts", "largest", 1)[0]["score"] is not None
    assert up.wait_for("steps", "largest", 1)[0]["result"] == result
