"""`forewarn eval` on rules and checks, from files and from history."""

import json

import pytest

from forewarn.history.store import History
from forewarn.schemas.runs import read_runs
from tests.support.commands import command
from tests.support.site import write

SETTINGS = """
[fleets.default]
checks = { errors = false }
rules = [
  { name = "big", when = 'tool == "refund" && arguments.amount > 500' },
  { name = "typo", when = 'tool == "refnud"' },
]
[fleets.absent]
rules = [{ name = "any", when = "true" }]
"""
LOOK = {"tool": "look", "arguments": "<b>", "result": "same"}


def refund(amount):
    return {"tool": "refund", "arguments": {"amount": amount}, "result": "paid"}


RUNS = {
    "early": (False, [refund(900), LOOK, refund(1)]),
    "unsure": (False, [LOOK, refund(2), refund("900")]),
    "stuck": (False, [LOOK] * 5),
    "wrongly": (True, [refund(501)]),
    "fine": (True, [refund(5)]),
}


@pytest.fixture
def runs(tmp_path):
    lines = (
        json.dumps({"run_id": name, "steps": steps, "outcome": {"success": success}})
        for name, (success, steps) in RUNS.items()
    )
    (tmp_path / "runs.jsonl").write_text("\n".join(lines))
    return tmp_path / "runs.jsonl"


@pytest.fixture
def config(tmp_path):
    (tmp_path / "f.toml").write_text(SETTINGS)
    return "--config", tmp_path / "f.toml"


def test_each_source_has_its_hits_errors_earliness_and_examples(runs, config, tmp_path):
    page = tmp_path / "report.html"
    report = json.loads(command("eval", runs, *config, "--json", "--report", page).stdout)
    found = {name: [*source.values()][:-1] for name, source in report["sources"].items()}
    assert found["big"] == [3, 2, 2, 1, 1, 1, 1]
    assert found["check:loop"] == [3, 1, 2, 0, 0, 3, 1]
    assert found["any alarm"][:4] == [3, 3, 2, 1]
    assert "check:errors" not in found
    examples = report["sources"]["big"]["examples"]
    assert [(e["run_id"], e["step"]) for e in examples] == [
        ("early", 0),
        ("unsure", 2),
        ("wrongly", 0),
    ]
    warnings = " ".join(report["warnings"])
    assert "`typo` names the tool `refnud`" in warnings and "fleet `absent`" in warnings
    assert "`big` names" not in warnings
    assert "check:loop" in page.read_text() and "&lt;b&gt;" in page.read_text()
    printed = command("eval", runs, *config).stdout
    assert "Alarms by source" in printed and "wrongly (successful), step 0" in printed


def test_history_gives_what_its_files_give(runs, config, tmp_path):
    with History.in_folder(tmp_path / "data") as history:
        write(history, *(event for run in read_runs([runs]) for event in run.events()))

    def results(*source):
        audits = map(json.loads, command("audit", *source, *config, "--json").stdout.splitlines())
        report = json.loads(command("eval", *source, *config, "--json").stdout)
        alarms = {alarm["id"]: alarm["reason"] for audit in audits for alarm in audit["alarms"]}
        return alarms, {name: source["failed_hit"] for name, source in report["sources"].items()}

    assert results("--data", tmp_path / "data") == results(runs)
    assert len(results(runs)[0]) == 4
    assert "not both" in command("audit", runs, "--fleet", "default", status=2).stderr
