from dataclasses import replace

from forewarn.schemas.events import Outcome, Start, Step
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.training.review import from_audits, in_order
from tests.support.auditors import obedient_bundle
from tests.support.commands import command
from tests.support.processes import json_lines
from tests.support.runs import write_runs
from tests.training.fleets import make_runs


def ordered(groups, labelled=()):
    runs = [
        Run(
            Start(run_id=str(n), group=group),
            [Step(run_id=str(n), step=0, result=n / len(groups))],
            Outcome(run_id=str(n), success=True) if n in labelled else None,
        )
        for n, group in enumerate(groups)
    ]
    return in_order(*from_audits(audit_runs(obedient_bundle(), runs)), 0.1)


def test_runs_near_the_threshold_take_turns_with_runs_drawn_by_chance():
    found = ordered([f"g{n}" for n in range(200)])
    near, drawn = ([int(run.run_id) for run in found[first:40:2]] for first in (0, 1))
    assert all(165 <= number < 195 for number in near) and near[0] in (179, 180)
    assert 60 < sum(drawn) / len(drawn) < 140
    assert sorted(int(run.run_id) for run in found) == [*range(200)]


def test_a_group_gets_a_second_label_only_when_all_have_one():
    found = ordered([f"g{n // 10}" for n in range(100)], labelled=[90])
    assert sorted(run.group for run in found[:9]) == [f"g{n}" for n in range(9)]
    assert len(found) == 99


def test_the_command(tmp_path):
    runs = make_runs(2) + [replace(run, outcome=None) for run in make_runs(3, name="u")]
    file = write_runs(tmp_path / "runs.jsonl", runs)
    lines = json_lines(command("review", file, "--top", 3, "--json").stdout)
    assert sorted(line["run_id"][:2] for line in lines) == ["u0", "u1", "u2"]
    assert "With no outcome: 6 runs" in command("review", file).stdout
