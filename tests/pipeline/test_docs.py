"""The manual's examples work as they are written."""

import asyncio
import json
import re
from pathlib import Path

from forewarn.serving.checks.names import CHECKS
from tests.support.auditors import manifest
from tests.support.processes import forewarn, json_lines
from tests.support.runs import event

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    assert found
    return found


def test_the_example_files_and_the_sql(up):
    assert up.post("/v1/events", (ROOT / "examples/events.jsonl").read_bytes()).status_code == 202
    replayed = forewarn("replay", ROOT / "examples/runs.jsonl", "--url", up.url, "--json")
    assert json.loads(replayed.stdout)["alarms"] == 1
    up.wait_for("alarms", "default", 2)
    (sql,) = blocks("reference/history.md", "sql")
    blamed = json_lines(forewarn("query", sql, "--url", up.url, "--json").stdout)
    assert any("rm -rf" in row["command"] for row in blamed)


def test_the_checks_are_listed():
    page = (ROOT / "docs/reference/checks.md").read_text()
    assert re.findall(r"^\| `([\w-]+)` \|", page, re.M) == list(CHECKS)


def test_the_auditor():
    module = {}
    exec(blocks("reference/bundles.md", "python")[0], module)
    auditor = module["load"](None, manifest())
    batch = [(auditor.begin("", ""), event("step", step=0))]
    assert [asyncio.run(auditor.score(batch)) for _ in range(2)] == [[0.01], [0.02]]
