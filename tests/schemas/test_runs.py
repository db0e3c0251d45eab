import json

import pytest

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import read_runs
from tests.support.runs import make_runs, write_runs

RUNS = make_runs("f")[:3]


@pytest.fixture
def path(tmp_path):
    return write_runs(tmp_path / "runs.jsonl", RUNS)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\n" + text.replace(b"\n", b"\n  \n\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace(b"\n", b"\n\xef\xbb\xbf"),
        lambda text: b"[" + b",".join(text.splitlines()) + b"]",
        lambda text: b"[" + b",\n".join(text.splitlines()) + b"]",
        lambda text: "".join(
            json.dumps(json.loads(x), indent=2) for x in text.splitlines()
        ).encode(),
    ],
    ids=[
        "clean",
        "mark",
        "crlf",
        "blank lines",
        "no last newline",
        "files joined with marks",
        "array",
        "array in lines",
        "indented and joined",
    ],
)
def test_a_file_reads_as_a_clean_one(path, save):
    path.write_bytes(save(path.read_bytes()))
    assert list(read_runs([path])) == RUNS


@pytest.mark.parametrize("indent", [None, 2])
def test_lines_that_end_in_cr_and_numbers_as_text_read_as_clean_ones(path, indent):
    clean, runs = list(read_runs([path])), [*map(json.loads, path.read_text().splitlines())]
    for run in runs:
        run["steps"] = [step | {"step": str(n)} for n, step in enumerate(run["steps"])]
    text = "\n".join(json.dumps(run, indent=indent) for run in runs)
    path.write_bytes(text.replace("\n", "\r").encode())
    assert list(read_runs([path])) == clean


def test_a_broken_first_line_costs_no_other(path):
    path.write_text('{"run_id": "cut", "steps": [{"tool": "a",\n' + path.read_text())
    faults = []
    assert list(read_runs([path], faults.append)) == RUNS
    assert [fault.partition(":")[0] for fault in faults] == [f"{path}, line 1"]


def test_a_line_separator_in_a_string_ends_no_line(path):
    path.write_text('{"run_id": "r", "task": "a\u2028b\x85c", "steps": []}', encoding="utf-8")
    assert next(read_runs([path])).start.task == "a\u2028b\x85c"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "not JSON"),
        ('{"run_id": "x"}', "needs `steps`"),
        ('{"steps": []}', "`run_id`"),
        ('{"run_id": "x", "steps": ["ls"]}', "step 0 must be a JSON object"),
        ('{"run_id": "x", "steps": [{}, {"tool": 3}]}', "step 1: Expected `str | null`"),
        ('{"run_id": "x", "steps": [{"step": 1}]}', "steps count from 0"),
        ('{"run_id": "x", "steps": [], "outcome": {"success": "no"}}', "$.success"),
    ],
)
def test_a_bad_line_is_named_and_the_others_are_read(path, line, cause):
    first, *rest = path.read_text().splitlines()
    path.write_text("\n".join([first, "", line, *rest]))
    faults = []
    assert list(read_runs([path], faults.append)) == RUNS
    (fault,) = faults
    assert fault.startswith(f"{path}, line 3: ")
    assert cause in fault


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"run_id": "r", "steps": []}'.encode("utf-16"), "UTF-16"),
        ('{"run_id": "r", "steps": []}'.encode("utf-16-le"), "UTF-16"),
        (b'\n{\n\n  "run_id": "r",\n  "steps": [oops]\n}', "not JSON.*line 5"),
        (b'[\n"caf\xe9"]', "not UTF-8"),
        (b"PAR1 and no more", "not a readable Parquet file"),
        (b"[]", "holds no runs"),
        (b"\n", "holds no runs"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "f").write_bytes(content)
    with pytest.raises(ForewarnError, match=cause):
        list(read_runs([tmp_path / "f"]))
