"""Folders, files of no known format, long files, and the commands."""

import json
import os
import pty
import random
import subprocess
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.fuzz import logs
from benchmarks.fuzz.logs import LOGS
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.formats import documents, records
from forewarn.schemas.runs import read_runs
from tests.support import spans
from tests.support.processes import FOREWARN, forewarn, json_lines, one_line_error
from tests.support.steps import calls


def save(path, values):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(value) + "\n" for value in values))


@pytest.fixture
def folder(tmp_path):
    for name in ("claude_code", "swe_agent", "langfuse", "chat"):
        values = json.loads(json.dumps(LOGS[name]()).replace('"s"', f'"{name}"'))
        save(tmp_path / "logs" / f"{name}.{'traj' if name == 'swe_agent' else 'json'}", values)
    save(tmp_path / "logs" / "settings.json", [{"theme": "dark"}])
    return tmp_path / "logs"


def test_convert_prints_a_run_file_that_reads_as_the_logs_do(folder, tmp_path):
    done = forewarn("convert", folder)
    (tmp_path / "runs.jsonl").write_text(done.stdout)
    assert list(read_runs([tmp_path / "runs.jsonl"])) == list(read_runs([folder]))
    assert done.stderr.splitlines() == [
        "forewarn: not understood: a file that is empty or of no known format, and is skipped "
        f"(1 time, first in {folder / 'settings.json'})",
        "Read 4 runs of 17 steps, with 12 tool calls.",
    ]


def test_audit_shows_a_bar_on_a_terminal_and_only_json_on_its_output(folder):
    ours, its = pty.openpty()
    command, terminal = [FOREWARN, "audit", "--json", folder], os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=its, env=terminal, timeout=100)
    assert (done.returncode, len(json_lines(done.stdout.decode()))) == (0, 4)
    assert b"Reading, kB" in os.read(ours, 2**16)
    os.close(ours), os.close(its)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"level": "info", "msg": "up"}', "no known format fits: it opens with an object with `l"),
        ("2026-03-02 INFO up", "line 1: not JSON"),
    ],
)
def test_a_file_of_an_unknown_format_gets_one_message(tmp_path, line, cause):
    (tmp_path / "app.log").write_text(f"{line}\n" * 5_000)
    assert cause in one_line_error("convert", tmp_path / "app.log")


def test_a_folder_with_no_log_is_an_error(read, unread, tmp_path):
    save(tmp_path / "settings.json", [{"theme": "dark"}])
    with pytest.raises(ForewarnError, match="holds no runs"):
        read()
    assert "no known format" in unread.pop()


def test_a_session_that_is_still_being_written_is_read_up_to_its_last_line(tmp_path):
    save(path := tmp_path / "s.jsonl", logs.claude_code())
    path.write_bytes(path.read_bytes()[:-20])
    (run,) = read_runs([path], (faults := []).append)
    assert (len(calls(run)), len(faults)) == (3, 1)
    assert faults[0].startswith(f"{path}, line 12: not JSON")


def trace(number, **fields):
    ids = {"trace": f"{number:032x}"} | fields
    said = [spans.says("user", f"Task {number}")]
    asked = spans.chat(1, said, spans.asks("a", number), **ids)
    return [asked, spans.tool(2, "a", number, "paid", **ids), spans.root(**ids)]


def test_a_trace_may_lie_anywhere_in_a_collector_s_files(read, tmp_path):
    scattered = [one for number in (1, 2, 3) for one in trace(number)] * 2
    random.Random(1).shuffle(scattered)
    for place in range(3):
        lines = [json.loads(spans.traces(one)) for one in scattered[place::3]]
        save(tmp_path / f"traces-{place}.json", [*lines, {"resourceMetrics": []}])
    assert [(run.start.task, run.finished, calls(run)) for run in read()] == [
        (f"Task {n}", True, [("refund", {"amount": n}, "paid")]) for n in (1, 2, 3)
    ]


def test_traces_that_name_one_run_are_that_run(read):
    named = {"forewarn.run_id": "r"}
    requests = [json.loads(spans.traces(*trace(n), resource=named)) for n in (1, 2)]
    (run,) = read(*requests)
    assert [arguments for _, arguments, _ in calls(run)] == [{"amount": 1}, {"amount": 2}]


def test_spans_of_no_agent_are_no_runs_and_say_so(read, unread):
    with pytest.raises(ForewarnError, match="holds no runs"):
        read(json.loads(spans.traces(spans.span(1, {"db.system": "sqlite"}, parent=None))))
    assert "none of which is an agent's" in unread.pop()


def many(name, count):
    if name == "otlp":
        return "\n".join(spans.traces(*trace(n + 1)).decode() for n in range(count))
    (one,) = LOGS[name]()
    if name == "inspect":
        return json.dumps(one | {"samples": one["samples"] * count})
    return json.dumps([one] * count)


@pytest.mark.parametrize("name", ["inspect", "atif", "otlp"])
def test_memory_does_not_grow_with_the_runs_in_a_file(tmp_path, monkeypatch, name):
    def peak(count):
        (tmp_path / "log").write_text(many(name, count))
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_runs([tmp_path / "log"])) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    for module in ("documents", "records"):
        monkeypatch.setattr(f"forewarn.schemas.formats.{module}.CHUNK_BYTES", 2**14)
    peak(1)
    assert peak(200) < 2 * peak(20)


values = st.recursive(
    st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text('\\",]é😀\n'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('"}'), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60)
@given(
    st.lists(values.map(lambda value: {"a": value}) | st.integers(), min_size=1), st.integers(1, 9)
)
def test_an_array_reads_alike_wherever_a_chunk_ends(tmp_path_factory, items, size):
    path = tmp_path_factory.getbasetemp() / "array.json"
    path.write_text(json.dumps(items, indent=1, ensure_ascii=False), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch, records.open_file(path) as file:
        patch.setattr(documents, "CHUNK_BYTES", size)
        assert [record.value for record in records.read_records(file)] == items
