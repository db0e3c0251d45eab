import json
import math

import pytest
from click.testing import CliRunner

from forewarn.cli import main
from forewarn.training.pilot.files import read_pairs
from forewarn.training.pilot.paired import Pair, report

HEADER = "task,arm,success\n"


def pairs(rescued=0, failed=0, broken=0, succeeded=0):
    kinds = Pair(False, True), Pair(False, False), Pair(True, False), Pair(True, True)
    counts = rescued, failed, broken, succeeded
    return [kind for kind, count in zip(kinds, counts, strict=True) for _ in range(count)]


def as_json_lines(tasks):
    return "".join(
        json.dumps({"task": number, "arm": arm, "success": success}) + "\n"
        for number, pair in enumerate(tasks)
        for arm, success in pair._asdict().items()
        if success is not None
    )


@pytest.fixture
def run(tmp_path):
    def run(text, *flags, status=0):
        (tmp_path / "pilot").write_text(text)
        done = CliRunner().invoke(main, ["pilot", "report", str(tmp_path / "pilot"), *flags])
        assert done.exit_code == status, done.output
        return done.stderr if status else done.stdout

    return run


def test_the_booking_study_says_intervene(run):
    text = as_json_lines(pairs(rescued=24, failed=33, succeeded=63))
    found = json.loads(run(text, "--json"))
    assert [round(found[name], 3) for name in ("p", "r", "d", "gain")] == [0.475, 0.421, 0, 0.2]
    assert found["advice"] == "intervene"
    assert 0 < found["interval"][0] < 0.2 < found["interval"][1]
    assert "Advice: intervene" in run(text)


def test_alfworlds_rates_break_even_at_the_papers_figure():
    found = report(pairs(rescued=267, failed=1958, broken=154, succeeded=121))
    assert (found.p, found.r, found.d) == (0.89, 0.12, 0.56)
    assert round(found.break_even, 2) == 0.82


def test_harm_is_advised_against(run):
    assert "Advice: do not intervene" in run(as_json_lines(pairs(2, 20, 25, 50)))


def test_the_tasks_needed_are_those_that_decide_at_the_same_rates(run):
    times = math.ceil(report(pairs(6, 20, 3, 21)).tasks_needed / 50)
    advice = [report(pairs(6, 20, 3, 21) * n).advice for n in (times, times + 1)]
    assert advice == ["undecided", "intervene"]
    assert "At these rates it takes about" in run(as_json_lines(pairs(6, 20, 3, 21)))


def test_a_share_of_nothing_is_unknown_and_no_gain_still_has_a_plan(run):
    found = report(pairs(succeeded=10))
    assert (found.r, found.d, found.break_even, found.advice) == (None, 0, None, "undecided")
    out = run(as_json_lines(pairs(succeeded=10)))
    assert "r = unknown" in out
    assert "To show a change of 2 points takes about" in out


def test_the_flip_rate_counts_only_tasks_that_were_repeated(run):
    tasks = [Pair(True, True, False), *[Pair(False, True, False)] * 3, *pairs(failed=6)]
    assert "flipped 25.0% of 4 tasks run twice untouched" in run(as_json_lines(tasks))
    assert report(tasks).gain == 0.3


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a,control,false\na,treated,true",
        '\ufeffPilot\r\n\r\nSuccess;N;Task;Arm\r\n0;"x;\ny";a;Control\r\n;;;\r\n1;;a;treated\r\n',
        "task\tarm\tsuccess\na \t treated\tTRUE\na\tcontrol\tNo\n",
        '\n{"task":1,"arm":"control","success":0}\n\n{"task":"1","arm":"treated","success":"true"}',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "f").write_bytes(text.encode())
    assert read_pairs(tmp_path / "f") == [Pair(False, True)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "a,control,1\na,treated,1\nb,control,1", 'line 4: the task "b" has no treated'),
        (HEADER + "a,control,1\n\na,control,1", 'line 4: the task "a" is repeated: its control'),
        (HEADER + "a,placebo,1", 'line 2: `arm` must be control, treated or repeat, got "placebo"'),
        (HEADER + "a,control,0.5", 'line 2: `success` must be true or false, got "0.5"'),
        (HEADER + "a,control", "line 2: `success` is missing"),
        (HEADER + '"' + "x" * 200_000, "line 2: not CSV"),
        ("task,arm,success,arm\n", "line 1: two columns are called `arm`"),
        ("a,control,1", "line 1: expected a JSON object, or a CSV header"),
        ('{"task": "a", "success": true}', "line 1: `arm` is missing"),
        ('{"task": "a", "arm": "control", "success": null}', "line 1: `success` is missing"),
        (as_json_lines(pairs(1)) + "{oops", "line 3: not JSON"),
        (as_json_lines(pairs(1)) + "3", "line 3: it must be one JSON object"),
        ("[]", "holds no tasks"),
        ('[{"task": "a"}]', "item 1: `arm` is missing"),
        ('[{"task": "a"', "not JSON"),
        (HEADER, "holds no tasks"),
        ("", "holds no tasks"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_gets_one_line_that_names_the_place(run, text, cause):
    (message,) = run(text, status=1).splitlines()
    assert cause in message


def test_an_array_reads_as_lines_do(tmp_path):
    lines = as_json_lines(tasks := pairs(2, 1, 1, 3))
    (tmp_path / "pilot").write_text(json.dumps([*map(json.loads, lines.splitlines())], indent=2))
    assert read_pairs(tmp_path / "pilot") == tasks


def test_a_file_does_not_go_with_the_flags_of_a_live_pilot(run):
    assert "--fleet is for a live pilot" in run(HEADER, "--fleet", "f", status=1)
