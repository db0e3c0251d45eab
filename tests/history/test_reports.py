"""The named reports on a history worked out by hand, and the manual's SQL on the same."""

import csv
import io
import json
import math
import re
import shlex
from datetime import datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from scipy.stats import binomtest

from forewarn.cli import main
from forewarn.history.query import query
from forewarn.history.store import History
from forewarn.serving.store import BundleStore
from forewarn.training.reports import REPORTS
from tests.support.ledger import BEGAN, FLEET, RECORDS
from tests.support.processes import json_lines
from tests.support.site import dead_letter, serving, write

ROOT = Path(__file__).parents[2]
MANUAL = {page: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    with History.in_folder(folder) as history, serving(history, BundleStore(folder)) as served:
        write(history, *RECORDS, *RECORDS, dead_letter("an-intervention/webhooks/ops"))
        yield served


def command(site, *arguments, status=0):
    done = CliRunner().invoke(main, [*arguments, "--url", site.url], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def report(site, name, *flags, fleet=FLEET):
    return json_lines(command(site, "report", name, "--fleet", fleet, "--json", *flags).stdout)


def holds(row, **expected):
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def exact(hits, count, confidence=0.95):
    return binomtest(hits, count).proportion_ci(confidence)._asdict()


def test_failures_by_agent_and_tool(site):
    bash, edit = report(site, "failures")
    holds(bash, agent="coder", tool="bash", steps=11, errors=1, runs=7, known=5, known_share=5 / 7)
    holds(bash, intervened=1, failed=2, failure_rate=0.4, **exact(2, 5), located=2, decisive=2)
    holds(edit, tool="edit", steps=5, errors=0, runs=4, known=4, failed=2, located=1, decisive=0)


def test_retries_of_a_task_are_not_independent_runs(site):
    (row,) = report(site, "failures", fleet="retries")
    holds(row, runs=21, known=20, intervened=0, failure_rate=0.5)
    assert row["low"] < exact(1, 2)["low"] < exact(10, 20)["low"]


def test_how_early_alarms_come(site):
    (row,) = report(site, "earliness")
    holds(row, runs=10, known=8, known_share=0.8, intervened=1, failed=3, caught=3, caught_rate=1)
    holds(row, median_steps_left=1, timed=3, median_seconds_left=20)
    holds(row, located=2, median_steps_late=-1)
    (quiet,) = report(site, "earliness", fleet="retries")
    holds(quiet, failed=10, caught_rate=0, median_steps_left=None, median_steps_late=None)


def test_false_alarms_are_those_of_drift(site):
    rows = report(site, "false-alarms")
    holds(rows[0], successful=2, false_alarms=1, false_alarm_rate=0.5, **exact(1, 2))
    holds(rows[1], runs=5, alarmed=1, known_share=0.6, intervened=1, false_alarm_rate=None)
    rows = json_lines(command(site, "report", "false-alarms", "--json").stdout)
    (site.store.folder / "elsewhere").mkdir()
    drifts = command(site, "drift", "--json", "--bundles", str(site.store.folder / "elsewhere"))
    for row, drift in zip(rows, json_lines(drifts.stdout), strict=True):
        low, high = drift["interval"] or (None, None)
        assert (
            row.items()
            <= (drift | {"false_alarm_rate": drift["rate"], "low": low, "high": high}).items()
        )


def test_one_version_against_another(site):
    old, new = report(site, "versions")
    holds(old, agent_version="1", runs=5, alarmed=5, failure_rate=0.6, against=None)
    holds(new, runs=5, alarmed=2, known=3, intervened=1, failure_rate=0, against="1")
    below, above = 0.6 - exact(3, 5, 0.97)["low"], exact(3, 5, 0.97)["high"] - 0.6
    holds(new, difference=-0.6, difference_low=-0.6 - above)
    holds(new, difference_high=-0.6 + math.hypot(exact(0, 3, 0.97)["high"], below))
    old, new = report(site, "versions", "--against", "2")
    assert (old["against"], old["difference"], new["against"]) == ("2", 0.6, None)
    unknown = report(site, "versions", fleet="retries")[1]
    holds(unknown, known=0, failure_rate=None, against="1", difference=None)


@pytest.mark.parametrize("name", ["versions", "false-alarms"])
def test_a_period(site, name):
    for flag, version in (("--since", "2"), ("--until", "1")):
        (row,) = report(site, name, flag, BEGAN["2"].isoformat())
        holds(row, agent_version=version, runs=5)


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_is_listed_and_described_and_its_sql_runs(site, name):
    assert name in command(site, "report").stdout
    sql = command(site, "report", name, "--sql").stdout
    assert "private_" not in sql
    assert json.loads(query(site.history, sql).splitlines()[0])["fleet"]
    header = command(site, "report", name, "--fleet", "none", "--format", "csv").stdout
    names = re.findall(r"\w+", header)
    assert "known_share" in names
    assert [n for n in names if f"`{n}`" not in MANUAL[ROOT / "docs/reference/reports.md"]] == []


def test_a_person_sees_a_table_and_its_caveat(site):
    done = command(site, "report", "failures", "--fleet", FLEET)
    assert re.search(r"coder +bash +11 +1 +7 +5 +0\.714 ", done.stdout)
    assert "may be too low" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fails"], "choose from fleet, "),
        (["versions", "--against", "9"], "Their versions: '1', '2', '3'"),
        (["failures", "--against", "1"], "is for the report `versions`"),
        (["failures", "--since", "today"], "--since must look like"),
        (["failures", "--check", "1"], "is for the report `versions`"),
        (["versions", "--check", "9"], "no such run has the version '9'"),
        (["fleet", "--fleet", "ofice"], "Its fleets: "),
        (["fleet", "--format", "csv"], "text or --json"),
        (["--sql"], "needs a report's name"),
    ],
)
def test_a_mistake_is_one_line(site, arguments, cause):
    (line,) = command(site, "report", *arguments, status=1).stderr.splitlines()
    assert cause in line


def examples():
    for page, text in MANUAL.items():
        found = re.findall(r"```sql\n(.*?)```", text, re.S | re.I)
        quoted = re.findall(r"""forewarn query [^"'`\n]*("(?:[^"\\]|\\.)*"|'[^']*')""", text, re.S)
        for number, sql in enumerate(found + [shlex.split(word)[0] for word in quoted]):
            yield pytest.param(sql, id=f"{page.name}-{number}")


def test_the_scan_finds_blocks_and_commands():
    found = {example.values[0].split()[1] for example in examples()}
    assert {"a.run_id,", "count()"} <= found


@pytest.mark.parametrize("sql", list(examples()))
def test_the_manuals_sql_gives_rows(site, sql):
    assert query(site.history, sql)


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/alarms", "/v1/dead-letters"])
def test_a_list_comes_as_a_file(site, path):
    listed = site.client.get(path, params={"limit": 200}).json()["items"]
    reply, rows = site.client.get(path, params={"format": "csv", "limit": 6}), []
    while True:
        rows += csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig")))
        if "next" not in reply.links:
            break
        reply = site.client.get(reply.links["next"]["url"])
    assert [list(row) for row in rows] == [list(item) for item in listed]
    table = pq.read_table(io.BytesIO(site.client.get(path, params={"format": "parquet"}).content))
    assert table["time"].to_pylist() == [datetime.fromisoformat(item["time"]) for item in listed]
    assert "csv, parquet" in site.page(path, 400, format="xlsx")
