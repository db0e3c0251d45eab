"""A server that somebody else runs. Grants and profiles are ClickHouse's own, behind a front."""

import contextlib
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from forewarn.doctor.clickhouse import check_rights
from forewarn.history import grants, retention, store
from forewarn.history.alarm_list import AlarmFilter, list_alarms
from forewarn.history.erasure import erase
from forewarn.history.query import query
from forewarn.history.run_report import run_report
from forewarn.history.store import History, QueryError
from forewarn.schemas.errors import ForewarnError
from forewarn.training.reports import REPORTS
from infra.clickhouse.front import Options, clickhouse_front
from infra.kafka.local import free_port
from tests.history.filled import fill, select
from tests.support.commands import command

MANUAL = (Path(__file__).parents[2] / "docs/reference/history.md").read_text()
GRANTS = re.findall(r"^(GRANT .*) TO forewarn;$", MANUAL, re.M)
READS = ["GRANT SELECT ON forewarn.*"]
TIME = datetime(2026, 3, 1, 14, 0, 0, 250, UTC)


@contextlib.contextmanager
def server(folder, given, profile=""):
    (config := folder / "users.xml").write_text(
        f"<clickhouse><users_config>{config}</users_config>"
        f"<profiles><default>{profile}</default></profiles>"
        "<users><default><no_password/><profile>default</profile><grants>"
        f"{''.join(f'<query>{grant}</query>' for grant in given)}</grants></default></users>"
        "</clickhouse>"
    )
    with clickhouse_front(folder / "data", free_port(), Options(config=str(config))) as url:
        yield url


def findings(history):
    return {result.check: result for result in check_rights(history)}


def what_commands_read(history, url):
    said = [command("report", name, "--clickhouse", url, "--json").stdout for name in REPORTS]
    said += [command("export", "--clickhouse", url).stdout]
    said += [command("query", "SELECT * FROM runs", "--clickhouse", url, "--format", "csv").stdout]
    return [*said, run_report(history, "default", "kept"), list_alarms(history, AlarmFilter())]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """By a user with just the manual's grants, whose profile would acknowledge an insert early."""
    folder = tmp_path_factory.mktemp("managed")
    early = "<async_insert>1</async_insert><wait_for_async_insert>0</wait_for_async_insert>"
    with server(folder, GRANTS, early) as url, History.on_server(url) as history:
        asked = "SELECT getSetting('async_insert'), getSetting('wait_for_async_insert')"
        assert select(history, asked) == [(False, True)]
        for run in ("kept", "kept", "gone"):
            fill(history, run, TIME)
        assert select(history, "SELECT count() FROM steps") == [(4,)]
        retention.keep_for(history, 36_000)
        assert erase(history, subject="gone").runs == 1
        # chDB, unlike a server, cannot be made to ask for a grant on `system`.
        (remark,) = [told.detail for told in findings(history).values() if told.status != "ok"]
        assert remark.endswith("select_from_system_db_requires_grant")
        return folder, what_commands_read(history, url)


def test_the_manual_has_the_grants_that_the_doctor_asks_for():
    needed = {
        f"GRANT {g}".replace("`", "") for some in grants.needs("forewarn").values() for g in some
    }
    assert needed == set(GRANTS) - {"GRANT CREATE DATABASE ON forewarn.*"}


def test_narrow_grants_hold_users_sql_with_no_check_of_ours(recorded, monkeypatch):
    monkeypatch.setattr(grants, "_has", lambda *_: False)
    monkeypatch.setattr("forewarn.history.query.reach", None)
    with server(recorded[0], GRANTS) as url, History.on_server(url) as history:
        assert query(history, "SELECT * FROM values('a Int8', 1)", confined=True) == b'{"a":1}\n'
        for sql in ("SELECT * FROM file('a.csv')", "SELECT * FROM url('http://127.0.0.1:1')"):
            with pytest.raises(QueryError, match="Not enough privileges"):
                query(history, sql, confined=True)


def test_a_user_with_readonly_1_reads_the_same(recorded):
    folder, before = recorded
    with server(folder, READS, "<readonly>1</readonly>") as url, History.on_server(url) as history:
        assert what_commands_read(history, url) == before
        with pytest.raises(QueryError, match="Limit for result exceeded"):
            query(history, "SELECT * FROM numbers(1100000)")
        assert query(history, "SELECT 1 AS a WHERE 0", types=True) == b'["a"]\n["UInt8"]\n'
        with pytest.raises(ForewarnError, match="additional_table_filters CHANGEABLE_IN_READONLY"):
            query(history, "SELECT * FROM steps", fleets=["other"])
        told = findings(history)
        assert "MODIFY SETTINGS" in told["settings"].detail
        assert "GRANT ALTER DELETE ON `forewarn`.* TO `default`" in told["grants"].detail


def test_a_profile_that_insists_on_early_acknowledgements_is_refused(recorded):
    fixed = "<wait_for_async_insert><readonly/></wait_for_async_insert>"
    profile = f"<wait_for_async_insert>0</wait_for_async_insert><constraints>{fixed}</constraints>"
    with (
        server(recorded[0], ["GRANT ALL ON *.*"], profile) as url,
        History.on_server(url) as history,
    ):
        with pytest.raises(ForewarnError, match="wait_for_async_insert CHANGEABLE"):
            fill(history, "lost", TIME)
        done = json.loads(command("doctor", "--clickhouse", url, "--json").stdout)
        told = {c["check"]: c["detail"] for c in done["checks"] if c["part"] == "history"}
        assert "for recording" in told["settings"] and "beyond history" in told["grants"]
        with pytest.raises(QueryError, match="database `system`"):
            query(history, "SELECT * FROM system.processes", confined=True)


def test_clouds_engine_counts_as_replicated_and_an_old_server_is_named(recorded, monkeypatch):
    monkeypatch.setattr("forewarn.history.replication.engine_of", lambda *_: "Shared")
    with server(recorded[0], GRANTS) as url:
        with History.on_server(f"{url}?cluster=default") as history:
            fill(history, "kept", TIME)
            asked = "SELECT getSetting('select_sequential_consistency') AS a"
            assert query(history, asked) == b'{"a":1}\n'
            asked = "SELECT getSetting('insert_deduplicate'), toString(getSetting('insert_quorum'))"
            assert select(history, asked) == [(False, "0")]
        monkeypatch.setattr(store, "OLDEST_SERVER", "99.1")
        with pytest.raises(ForewarnError, match=r"is version 26\..*needs 99.1 or later"):
            History.on_server(url)
