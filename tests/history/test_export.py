import functools
import json
from datetime import UTC, datetime

import msgspec
import pytest

from forewarn.history import attempts
from forewarn.history.period import Period
from forewarn.history.query import query
from forewarn.history.rows import Batch
from forewarn.history.store import QueryError
from forewarn.schemas.records import Intervention
from forewarn.schemas.runs import read_runs
from forewarn.schemas.tools import Tool
from forewarn.training.export import as_line
from tests.support.runs import event
from tests.training.fleets import make_runs

NOW = datetime(2026, 3, 1, tzinfo=UTC)


def store(history, items):
    batch = Batch()
    for item in items:
        batch.add(item, NOW)
    batch.write(history)
    return functools.partial(query, history)


def lines(ask, fleet, *period):
    found = attempts.of_fleet(ask, fleet, Period(*period))
    return {line["run_id"]: line for line in map(json.loads, map(as_line, found))}


@pytest.mark.parametrize("most_runs", [99, 3], ids=["in pages", "past a query's limit"])
def test_runs_read_back_as_they_were_sent(history, tmp_path, monkeypatch, most_runs):
    runs = make_runs(6, fleet="it's {x}", version="2")
    runs[0].start.tags, runs[0].start.task = {"job": "7"}, 'a "task"\n\\ 日本'
    runs[0].steps[0].arguments, runs[0].steps[1].result = '{"a": 1}', {"a": [1.5, None, 2**70]}
    runs[0].start.model, runs[0].start.tools = "m", [Tool("a", "é", {"type": "object"}), Tool("b")]
    first, second = runs[0].steps[:2]
    first.tokens_in, first.tokens_out, second.cost, second.seconds = 10**12, 0, 0.1 + 0.2, 2.253
    events = [event for run in runs for event in run.events()]
    for sent in events:
        sent.time = NOW
    ask = store(history, events * 2)

    def limited(sql):
        if (rows := ask(sql)).count(b"\n") > most_runs:
            raise QueryError("Limit for result exceeded")
        return rows

    monkeypatch.setattr(attempts, "PAGE_STEPS", 25)
    file = tmp_path / "runs.jsonl"
    file.write_bytes(b"".join(map(as_line, attempts.of_fleet(limited, "it's {x}"))))
    assert list(read_runs([file])) == runs
    assert "it's {x}" in attempts.fleets(ask)


@pytest.mark.parametrize(
    ("action", "mode", "natural"),
    [("warn", "enforce", False), ("pause", None, False), ("notify", "enforce", True)],
)
def test_an_outcome_after_an_intervention_is_no_outcome(history, action, mode, natural):
    names = {"fleet": "acted", "run_id": action}
    answer = {"alarm_id": "a", "action": action, "state": "requested", "mode": mode}
    acted = msgspec.convert(names | answer | {"id": "i", "attempt": 0, "time": NOW}, Intervention)
    again = [event("start", attempt=1, **names), event("outcome", attempt=1, success=True, **names)]
    line = lines(store(history, [acted, *again]), "acted")[action]
    assert ("outcome" in line, "outcome_after_intervention" in line) == (natural, not natural)


def test_a_label_follows_its_step_across_a_gap(history):
    steps = [event("step", fleet="gaps", step=n, tool=f"t{n}") for n in (0, 2, 3)]
    line = lines(store(history, [*steps, event("outcome", fleet="gaps", step=3)]), "gaps")["r"]
    assert line["incomplete"]
    assert line["steps"][line["outcome"]["step"]]["tool"] == "t3"


def test_a_period_takes_runs_by_when_they_began(history):
    starts = [event("start", f"d{n}", fleet="days", time=f"2026-03-0{n}T00:00:00Z") for n in "123"]
    period = datetime(2026, 3, 2, tzinfo=UTC), datetime(2026, 3, 3, tzinfo=UTC)
    assert list(lines(store(history, starts), "days", *period)) == ["d2"]
