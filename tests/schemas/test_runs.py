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
    ],
    ids=["clean", "mark", "crlf", "blank lines", "no last newline", "files joined with marks"],
)
def test_a_file_reads_as_a_clean_one(path, save):
    path.write_bytes(save(path.read_bytes()))
    assert list(read_runs([path])) == RUNS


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
        (json.dumps([{"run_id": "r", "steps": []}]).encode(), "one run a line"),
        (json.dumps({"run_id": "r", "steps": []}, indent=2).encode(), "one run a line"),
        (b"\n", "holds no runs"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "f").write_bytes(content)
    with pytest.raises(ForewarnError, match=cause):
        list(read_runs([tmp_path / "f"]))
