import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forewarn.schemas import limits
from forewarn.schemas.events import Start, Step, Tool
from forewarn.schemas.payloads import TooLarge, pack_events, read_events, to_event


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


@pytest.mark.parametrize("form", ["[{},{},{}]", "{}\n{}\n{}", "{}\r{}\r{}"])
def test_an_event_in_latin_1_costs_only_itself(form):
    steps = (json.dumps(one, ensure_ascii=False) for one in (step(0), step(1, result="é"), step(2)))
    events, (refusal,) = read_events(form.format(*steps).encode("latin-1"))
    assert [event.step for event in events] == [0, 2]
    assert str(refusal).startswith("event 1: not UTF-8")


def test_a_broken_document_is_refused_whole_and_a_stray_line_alone():
    end = b'{"type": "end", "run_id": "r"}'
    for document in (b'{\n"type": "step", "result": [\n%s\n],\n}', b"[\n%s\n{"):
        events, (refusal,) = read_events(document % end)
        assert not events and str(refusal).startswith("not JSON")
    events, (refusal,) = read_events(b"[INFO] hello\n" + end)
    assert len(events) == 1 and refusal.position == 0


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


def read_start(**fields):
    """It reads alike alone, in an array, and beside a broken line."""
    line = json.dumps({"type": "start", "run_id": "r", **fields})
    (start,), refusals = read_events(line.encode())
    assert not refusals
    assert read_events(f"[{line}]".encode())[0] == read_events(f"{line}\n{{".encode())[0] == [start]
    return start


SCHEMA = {"type": "object", "required": ["amount"]}
REFUND = {"name": "refund", "description": "Pays."}


@pytest.mark.parametrize(
    "tool",
    [
        REFUND | {"parameters": SCHEMA},
        REFUND | {"type": "function", "parameters": SCHEMA, "strict": True},
        {"type": "function", "function": REFUND | {"parameters": SCHEMA}},
        REFUND | {"input_schema": SCHEMA},
        REFUND | {"inputSchema": SCHEMA},
    ],
)
def test_tools_as_each_provider_writes_them(tool):
    refund = Tool("refund", "Pays.", SCHEMA)
    assert read_start(tools=[tool]).tools == [refund]
    odd = {"name": "b", "description": 7, "parameters": "none"}
    assert read_start(tools=[tool, "a", odd]).tools == [refund, Tool("a"), Tool("b")]


@pytest.mark.parametrize(
    "odd", [None, 7, "", "x" * 257, {"type": "web_search"}, {"name": "crm", "tools": ["a"]}]
)
def test_a_list_of_tools_is_never_partial(odd):
    assert read_start(tools=[REFUND, odd], model="m") == Start(run_id="r", model="m")


def test_a_model_or_tools_that_cannot_be_read_are_absent():
    for odd in (7, {"name": "refund"}, "x" * 257):
        assert read_start(model=odd, tools=odd) == Start(run_id="r")


def test_usage_is_read_or_absent():
    for sent, count in [(12, 12), (12.0, 12), ("12", 12), (0, 0), (12.5, None)]:
        for event in (
            read_one(tokens_in=sent, cost=sent),
            to_event(step(tokens_in=sent, cost=sent)),
        ):
            assert (repr(event.tokens_in), event.cost) == (repr(count), float(sent))
    odd = [
        b"-1",
        b"true",
        b'"nan"',
        b'"$2"',
        b"NaN",
        b"1e999",
        b"1e13",
        b"9" * 5_000,
        b"{}",
        b'"\xff"',
    ]
    for value in odd:
        fields = b"".join(b',"%s":%s' % (n, value) for n in (b"tokens_out", b"cost", b"seconds"))
        payload = b'{"type":"step","run_id":"r","step":0%s}' % fields
        assert read_events(payload) == ([Step(run_id="r", step=0)], []), value[:20]


def test_tools_and_usage_give_way_to_the_limits():
    long = "x" * limits.EVENT_BYTES
    wordy = {"name": "a", "description": long, "parameters": SCHEMA}
    assert read_start(tools=[wordy, "b"]).tools == [Tool("a", "", SCHEMA), Tool("b")]
    for schema in ({"title": long}, {"items": nested(limits.NESTING)}):
        assert read_start(tools=[{"name": "a", "parameters": schema}]).tools == [Tool("a")]
    assert read_start(task=long[100:], tools=["a" * 50, "b" * 50]).tools == []
    assert read_one(result=long[60:], tokens_in=10**9, cost=0.5).tokens_in is None
