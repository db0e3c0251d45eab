"""A token for one fleet reads nothing of the others, whose rows lie on both sides of its own."""

import json
import re

import pytest

from forewarn.history.query import query
from forewarn.history.store import History
from forewarn.serving.store import BundleStore
from forewarn.training.promotion import promote
from forewarn.training.reports import REPORTS
from tests.support.bundles import variant
from tests.support.commands import command
from tests.support.processes import json_lines
from tests.support.runs import event
from tests.support.site import alarm, answer, bearing, dead_letter, issue, serving, verdict, write

MARK = "THEIRS"
OTHERS = (f"A{MARK}", f"z{MARK}")
ODD = "it's \\ `odd`"


def records(fleet, text, bundle):
    run = {"fleet": fleet, "run_id": text}
    step = event("step", **run, step=0, message=text, tool=text, agent=text)
    found = alarm(step, reason=text)
    return [
        event("start", **run, task=text, agent_version=text),
        step,
        event("end", **run),
        event("outcome", **run, success=True),
        verdict(step, 0.5, bundle),
        found,
        answer(found, "pause", mode="pilot", arm="treated"),
    ]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading")
    store, tokens = BundleStore(folder / "bundles"), folder / "tokens.toml"
    scopes = [{"fleet": fleet, "agent_version": None} for fleet in ("mine", *OTHERS)]
    manifest = json.loads((variant(folder, 0.4).folder / "manifest.json").read_text())
    bundle = variant(folder, 0.5, calibration=manifest["calibration"] | {"scopes": scopes})
    for fleet in ("mine", *OTHERS):
        promote(store, fleet, bundle.folder, by="ada", reason=f"for {fleet}")
    secrets = {"mine": issue(tokens, "mine", "read", "mine"), "all": issue(tokens, "all", "read")}
    with (
        History.in_folder(folder) as history,
        serving(history, store, tokens=tokens, faults=lambda: {"worker": MARK}) as served,
    ):
        theirs = [item for fleet in OTHERS for item in records(fleet, f"{MARK}(", bundle.id)]
        own = [*records("mine", "12", bundle.id), *records(ODD, "odd", bundle.id)]
        write(history, *theirs, *own, dead_letter("d", cause=MARK))
        with history.client(readonly=False) as client:
            client.command("CREATE TABLE names ENGINE = Memory AS SELECT fleet FROM private_steps")
        served.secrets = secrets
        yield served


def ask(site, sql, token="mine"):
    return site.client.post("/v1/query", json={"sql": sql}, headers=bearing(site.secrets[token]))


def test_every_table_is_filtered_and_so_are_new_ones(site):
    def rows(token):
        tables = [row["name"] for row in json_lines(ask(site, "SHOW TABLES", token).text)]
        # ClickHouse cannot select all columns of these, and the tables that they fill are here.
        tables = [name for name in tables if not name.startswith("private_feed_attempts")]
        each = (f"SELECT '{t}' AS name, toString(tuple(*)) AS row FROM {t}" for t in tables)
        return json_lines(ask(site, " UNION ALL ".join(each), token).text)

    assert json_lines(ask(site, "SELECT count() AS n FROM steps").text) == [{"n": 1}]
    with site.history.client(readonly=False) as client:
        client.command(f"CREATE TABLE later ENGINE = Memory AS SELECT '{MARK}' AS text")
    assert {"later", "dead_letters", "runs"} <= {r["name"] for r in rows("all") if MARK in r["row"]}
    own = rows("mine")
    assert len(own) > 20 and all("'mine'" in r["row"] and MARK not in r["row"] for r in own)
    assert query(site.history, "SELECT task FROM runs", fleets=[ODD]) == b'{"task":"odd"}\n'


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("count() FROM private_steps", 1),
        ("max(fleet) FROM private_steps", "mine"),
        ("count() FROM private_dead_letters AS `forewarn.private_steps`", 0),
        ("count() FROM (SELECT 'mine' AS fleet, message FROM private_steps)", 1),
        ("count() FROM (WITH 'mine' AS fleet SELECT message FROM steps)", 1),
        ("(SELECT max(message) FROM private_steps FINAL)", "12"),
        (f"'z{MARK}' IN (SELECT fleet FROM runs)", 0),
        (f"('z{MARK}' IN names) + 2 * ('mine' IN names)", 2),
        # Each of these fails, and most quote the value, if it is tried on another fleet's row.
        ("count() FROM private_steps WHERE toInt32(run_id) > 1", 1),
        ("count() FROM runs WHERE match(materialize('12'), task)", 1),
        (f"count() FROM steps WHERE NOT throwIf(message LIKE '{MARK}%')", 1),
        ("count() FROM private_steps GROUP BY run_id HAVING toInt32(run_id) > 0", 1),
        ("count() FROM steps a JOIN private_steps b ON toInt32(a.run_id) = toInt32(b.run_id)", 1),
        ("count() FROM steps WHERE fleet = 'mine' AND toInt32(run_id) BETWEEN 1 AND 20", 1),
        # And these if they are tried on a column's dictionary.
        ("match(materialize('12'), tool) FROM steps", 1),
        (f"repeat('a', (fleet = 'z{MARK}') * 100000000) FROM private_steps", ""),
        (
            "match(materialize('12'), tool)"
            " FROM (WITH steps AS (SELECT * FROM steps) SELECT * FROM steps)",
            1,
        ),
        ("match(materialize('12'), tool) FROM `\\x73teps`", 1),
    ],
)
def test_sql_sees_only_its_own_rows(site, sql, expected):
    reply = ask(site, f"SELECT {sql}")
    assert [list(row.values()) for row in json_lines(reply.text)] == [[expected]]


@pytest.mark.parametrize(
    ("sql", "token", "cause"),
    [
        ("SELECT query FROM system.processes", "all", "database `system`"),
        ('SELECT query FROM "\\x73ystem" /**/ . processes', "all", "database `system`"),
        ("SELECT * FROM INFORMATION_SCHEMA.tables", "all", "database `INFORMATION_SCHEMA`"),
        ("SELECT * FROM merge('system', 'processes')", "all", "merge"),
        ("SELECT * FROM url('http://127.0.0.1:1', CSV, 'a Int8')", "all", "grant READ ON URL"),
        ("SET ROLE owner", "all", "read-only"),
        ("SELECT 1 IN system.one", "mine", "database `system`"),
        ("SELECT joinGet('other.t', 'v', 1)", "mine", "joinGet"),
        ("SELECT arrayMap(dictGet, ['d'], ['v'], [1])", "mine", "dictGet"),
        ("SELECT * FROM system.parts", "mine", "database `system`"),
        ("SELECT match('', tool) FROM forewarn.steps", "mine", "database `forewarn`"),
        ("SELECT * FROM mergeTreeIndex(forewarn, private_steps)", "mine", "mergetreeindex"),
        ("SELECT * FROM view(SELECT * FROM steps)", "mine", "view"),
        ("SELECT 1 FROM private_steps prewhere toInt32(message)", "mine", "PREWHERE"),
        ("SELECT * FROM (SELECT * FROM steps settings final = 0)", "mine", "SETTINGS"),
        ("explain ESTIMATE SELECT * FROM private_steps", "mine", "EXPLAIN"),
        (
            "SELECT * FROM (EXPLAIN ESTIMATE SELECT * FROM private_steps)",
            "mine",
            "(?i)explain|privileges",
        ),
        ("SELECT `_part_offset` FROM private_steps", "mine", "_part_offset"),
        ("SELECT lowCardinalityKeys(fleet) FROM steps", "mine", "lowCardinalityKeys"),
    ],
)
def test_sql_that_could_reach_further_is_refused(site, sql, token, cause):
    reply = ask(site, sql, token)
    assert reply.status_code == 400 and MARK not in reply.text
    assert re.search(cause, reply.json()["error"])


def test_the_commands_work_within_the_fleet(site, monkeypatch):
    def through(token, *arguments):
        monkeypatch.setenv("FOREWARN_TOKEN", site.secrets[token])
        return command(*arguments, "--url", site.url, "--json").stdout

    for name in REPORTS:
        assert through("mine", "report", name) == through("all", "report", name, "--fleet", "mine")
    (exported,) = json_lines(through("mine", "export"))
    assert [exported] == json_lines(through("all", "export", "--fleet", "mine"))
    assert [pause["fleet"] for pause in json_lines(through("mine", "decide"))] == ["mine"]
    monkeypatch.delenv("FOREWARN_TOKEN")
    assert "Set FOREWARN_TOKEN" in command("decide", "--url", site.url, status=1).stderr


@pytest.mark.parametrize(
    "path", ["/", "/alarms", "/runs", "/evidence", "/v1/runs", "/v1/alarms?format=csv", "/healthz"]
)
def test_pages_and_lists_show_no_other_fleet_even_from_a_cache(site, path):
    everything, own = (
        site.client.get(path, headers=bearing(site.secrets[token])) for token in ("all", "mine")
    )
    assert MARK in everything.text and MARK not in own.text
    assert "mine" in own.text or path == "/healthz"
    assert MARK not in site.client.get(path).text
