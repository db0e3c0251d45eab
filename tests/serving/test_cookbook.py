"""The rules in examples/rules. Each example run is named after the one rule that it breaks."""

import json
from pathlib import Path

import pytest

from forewarn.settings import load_settings
from tests.support.commands import command

RULES = Path(__file__).parents[2] / "examples/rules"
LONG_RUN = {
    "run_id": "too-many-calls",
    "steps": [{"tool": "get_page", "arguments": {"n": n}, "result": n} for n in range(201)],
    "outcome": {"success": False},
}


@pytest.fixture(params=["cookbook", "airline"])
def book(request, tmp_path):
    """The arguments that name its runs and its rules, and the rules' names."""
    runs, settings = (RULES / f"{request.param}.{ending}" for ending in ("jsonl", "toml"))
    files = [runs]
    if request.param == "cookbook":
        files.append(tmp_path / "long.jsonl")
        files[1].write_text(json.dumps(LONG_RUN))
    names = [rule.name for rule in load_settings(settings, {}).fleets["default"].rules]
    return [*files, "--config", settings, "--json"], names


def test_each_rule_holds_the_last_call_of_its_own_run_and_no_other(book):
    arguments, names = book
    audits = map(json.loads, command("audit", *arguments).stdout.splitlines())
    found = {
        audit["run_id"]: [(a["source"], len(audit["scores"]) - a["step"]) for a in audit["alarms"]]
        for audit in audits
    }
    assert [found.pop(name) for name in names] == [[(name, 1)] for name in names]
    assert len(found) == 3
    assert not any(found.values())


def test_the_gate_holds_the_same_calls_and_every_rule_can_be_evaluated(book):
    arguments, names = book
    report = json.loads(command("eval", *arguments, "--gated").stdout)
    found = [report["sources"][name] for name in names]
    assert {(s["failed_hit"], s["successful_hit"], s["errors"]) for s in found} == {(1, 0, 0)}
    assert [source["examples"][0]["run_id"] for source in found] == names
