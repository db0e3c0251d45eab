import io
import json
import zipfile
from contextlib import closing
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from clickhouse_connect.driver.exceptions import ProgrammingError

from forewarn.cli.backup import backup, restore
from forewarn.history.backup import TABLES, Backup, _rows, back_up
from forewarn.history.erasure import erase
from forewarn.history.store import History, HistoryUnavailable
from forewarn.history.tables import COPIES, SUMMARIES
from forewarn.schemas.errors import ForewarnError
from infra.clickhouse.front import clickhouse_front
from infra.kafka.local import free_port
from tests.history.filled import fill, names, select

TIME = datetime(2026, 1, 1, 0, 0, 0, 123_456, tzinfo=UTC)


def run(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).stdout


def contents(history):
    tables = [*names(history, "View"), *(f"{t} FINAL" for t in (*COPIES, "private_erasures"))]
    found = {table: select(history, f"SELECT * FROM {table}") for table in tables}
    found["attempts"] = select(
        history, "SELECT run_id, began, latest, arraySort(judged) FROM private_attempts FINAL"
    )
    found["pauses"] = select(history, "SELECT * FROM private_pauses FINAL")
    return {table: sorted(map(repr, rows)) for table, rows in found.items()}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A backup of a folder, and what that folder held."""
    folder = tmp_path_factory.mktemp("source")
    with History.in_folder(folder) as history:
        fill(history, "ann", TIME, steps=300)
        fill(history, "bob", TIME)
        erase(history, subject="eve")
        held = contents(history)
        tables = names(history, "%MergeTree")
        with history.client(readonly=False) as client, pytest.MonkeyPatch.context() as patch:
            patch.setattr("forewarn.history.backup._BLOCK_BYTES", 100)
            with closing(_rows(client, "private_steps")) as rows:
                next(rows)
                with pytest.raises(ProgrammingError, match="streaming"):  # and not read at once
                    client.command("SELECT 1")
    assert tables == {*TABLES, *COPIES, *SUMMARIES, "private_migrations"}
    assert all(held.values())
    told = json.loads(run(backup, "--data", folder, "--out", folder / "b.zip", "--json"))
    assert told["rows"]["steps"] == 302
    return folder / "b.zip", held


def test_all_views_survive_a_trip_to_a_server_and_back(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("forewarn.history.backup._BLOCK_BYTES", 30_000)
    path, held = saved
    assert path.stat().st_mode & 0o077 == 0
    with clickhouse_front(tmp_path / "server", free_port()) as url:
        for _ in range(2):
            assert "with 302 steps" in run(restore, path, "--clickhouse", url)
        with History.on_server(url) as server:
            assert contents(server) == held
        run(backup, "--clickhouse", url, "--out", tmp_path / "again.zip")
    with Backup(tmp_path / "again.zip") as again, History.in_folder(tmp_path / "data") as history:
        again.restore(history)
        assert contents(history) == held

        fill(history, "eve", TIME)  # erased in the backup
        erase(history, subject="ann")
        again.restore(history)
        for view in ("runs", "steps", "alarms"):
            assert select(history, f"SELECT DISTINCT run_id FROM {view}") == [("bob",)]

        # A server that fails in mid-answer has sent its 200 already.
        before = (tmp_path / "again.zip").read_bytes()
        for ending in (b'{"exception": "Code: 241"}\n', b"Code: 241. DB::Exception\n", b'{"fl'):
            with history.client(readonly=False) as client:
                answer = io.BytesIO(b'{"id":"a"}\n' + ending)
                monkeypatch.setattr(type(client), "raw_stream", lambda *_, a=answer, **__: a)
            with pytest.raises(HistoryUnavailable, match="broke off"):
                back_up(history, tmp_path / "again.zip")
        assert (tmp_path / "again.zip").read_bytes() == before
        assert not list(tmp_path.glob(".again*"))


def changed(name, change):
    def rewrite(data):
        with (
            zipfile.ZipFile(io.BytesIO(data)) as old,
            zipfile.ZipFile(out := io.BytesIO(), "w") as new,
        ):
            for member in old.namelist():
                content = change(old.read(member)) if member == name else old.read(member)
                if content is not None:
                    new.writestr(member, content)
        return out.getvalue()

    return rewrite


def manifest(**fields):
    return changed("manifest.json", lambda text: json.dumps(json.loads(text) | fields))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-100], "damaged"),
        (lambda data: data[:5_000] + bytes(20) + data[5_020:], "damaged"),
        (changed("private_steps.jsonl", lambda rows: rows.replace(b"bob", b"rob")), "checksum"),
        (changed("private_steps.jsonl", lambda _: None), "does not list"),
        (changed("manifest.json", lambda _: None), "no backup"),
        (manifest(tables={}), "does not list"),
        (manifest(format=2, tables="another shape"), "later release"),
        (manifest(migration=99), "later release"),
    ],
)
def test_a_bad_backup_is_refused_before_anything_is_written(saved, tmp_path, damage, cause):
    (tmp_path / "bad.zip").write_bytes(damage(saved[0].read_bytes()))
    with pytest.raises(ForewarnError, match=cause):
        run(restore, tmp_path / "bad.zip", "--data", tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_mistaken_flags(tmp_path):
    with pytest.raises(ForewarnError, match="cannot go through a gateway"):
        run(backup, "--url", "http://127.0.0.1:8470", "--out", tmp_path / "b.zip")
    with pytest.raises(ForewarnError, match=r"no history in .*: pass --data or --clickhouse"):
        run(backup, "--data", tmp_path, "--out", tmp_path / "b.zip")
    with pytest.raises(ForewarnError, match=r"cannot read .*No such file"):
        run(restore, tmp_path / "b.zip", "--data", tmp_path)
