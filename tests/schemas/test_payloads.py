import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forewarn.schemas import limits
from forewarn.schemas.events import Step
from forewarn.schemas.payloads import TooLarge, pack_events, read_events


def step(number=0, **fields):
    return {"type": "step", "run_id": "r", "step": number, **fields}


def read_one(**fields):
    (event,), refusals = read_events(json.dumps(step(**fields)).encode())
    assert not refusals
    return event


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([step(0), step(1)]),
        json.dumps([step(0), step(1)], indent=2),
        f" \n{json.dumps([step(0), step(1)])}",
        f"{json.dumps(step(0))}\n{json.dumps(step(1))}",
        f"\ufeff{json.dumps(step(0))}\r\n\r\n{json.dumps(step(1))}\r\n",
    ],
)
def test_an_array_and_lines_read_alike(text):
    assert read_events(text.encode()) == ([Step(run_id="r", step=n) for n in (0, 1)], [])


@pytest.mark.parametrize("kind", ["start", "end", "outcome", "decision", "enforcement", "feedback"])
def test_only_type_and_run_id_are_required(kind):
    (event,), _ = read_events(json.dumps({"type": kind, "run_id": "r", "novel": 1}).encode())
    assert (event.fleet, event.attempt, event.version) == ("default", 0, 1)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"type": "step", "run_id": "r", "step": -1}, "step`"),
        (step(-1), "$.step"),
        (step(True), "$.step"),
        (step(1.5), "$.step"),
        (step(limits.STEPS_PER_RUN), "99999"),
        (step(run_id=""), "$.run_id"),
        (step(fleet="a/b"), "$.fleet"),
        (step(version=2), "$.version"),
        (step(attempt=2**70), "$.attempt"),
        (step(time="yesterday"), "$.time"),
        (step(time="9999-12-31T23:59:59-12:00"), "1970 and 2200"),
        (step(time=1e300), "1970 and 2200"),
        (step(role="x" * 100_000), "$.role"),
        (step(result=nested(limits.NESTING + 1)), "nested deeper"),
        (step(result="x" * limits.EVENT_BYTES), "limit is 1,000,000"),
        ({"type": "expire", "run_id": "r"}, "$.type"),
        ({"type": "start", "run_id": "r", "tags": {"a": "x" * 9000}}, "`tags`"),
        (7, "JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("join", [json.dumps, lambda events: "\n".join(map(json.dumps, events))])
def test_a_bad_event_is_named_and_its_neighbours_are_kept(bad, cause, join):
    events, (refusal,) = read_events(join([step(0), bad, step(2)]).encode())
    assert [event.step for event in events] == [0, 2]
    assert str(refusal).startswith("event 1: ")
    assert cause in str(refusal)
    assert len(str(refusal)) < 400


@pytest.mark.parametrize(
    ("line", "cause"),
    [(b'{"type": "st', "not JSON"), (b'"\xff"', "not UTF-8"), (b"[" * 200_000, "nested deeper")],
    ids=["cut", "latin-1", "deep"],
)
def test_a_broken_line_costs_only_itself(line, cause):
    good = json.dumps(step()).encode()
    events, (refusal,) = read_events(b"\n".join([good, line, good]))
    assert len(events) == 2
    assert cause in str(refusal)


@pytest.mark.parametrize("payload", [b"", b" \n", b"{", b'[\n{"a": 1},\n{"b": \n'])
def test_a_broken_document_is_one_refusal(payload):
    events, (refusal,) = read_events(payload)
    assert (events, refusal.position) == ([], None)


def test_an_event_in_latin_1_costs_its_array_only_itself():
    payload = json.dumps([step(0), step(1, result="é"), step(2)], ensure_ascii=False)
    events, (refusal,) = read_events(payload.encode("latin-1"))
    assert [event.step for event in events] == [0, 2]
    assert str(refusal).startswith("event 1: not UTF-8")


def test_too_many_events_are_refused_together():
    events, (refusal,) = read_events(b"{}\n" * (limits.EVENTS_PER_PAYLOAD + 1))
    assert not events
    assert isinstance(refusal.cause, TooLarge)


def test_odd_but_ordinary_values_are_kept():
    assert read_one(result="a\ud83db\0c\U0001f600").result == "a\ufffdb\0c\U0001f600"
    assert read_one(arguments={"\udc00": float("nan")}).arguments == {"\ufffd": None}
    assert read_one(result=nested(limits.NESTING)).result == nested(limits.NESTING)
    assert read_one(result=10**30).result == 10**30
    assert read_one(number=3.0, attempt=1.0) == Step(run_id="r", step=3, attempt=1)
    assert read_one(fleet=None, role=None) == Step(run_id="r", step=0)


@pytest.mark.parametrize(
    "time", ["2026-01-01T01:00:00+01:00", "2026-01-01 00:00:00", 1767225600, 1767225600000]
)
def test_a_time_is_a_date_or_a_unix_time(time):
    assert read_one(time=time).time == datetime(2026, 1, 1, tzinfo=UTC)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.lists(json_values, min_size=1, max_size=8), st.integers(1, 500))
def test_what_the_gateway_accepts_a_worker_reads_unchanged(results, size):
    events, refusals = read_events(json.dumps([step(result=value) for value in results]).encode())
    again = [event for payload in pack_events(events, size) for event in read_events(payload)[0]]
    assert (again, refusals, len(events)) == (events, [], len(results))


@given(st.binary())
def test_any_bytes_give_events_or_a_cause(payload):
    assert any(read_events(payload)) or json.loads(payload) == []
