"""What earlier releases stored opens whole."""

import base64
import json
import shutil
import tarfile
from types import SimpleNamespace

import pytest

from forewarn.access.keyring import Keyring
from forewarn.streams.kafka.broker import connect
from tests.release.stored import FIXTURES, REFUND, audit, group, views
from tests.support.commands import command
from tests.support.processes import Up, eventually, fresh_prefix
from tests.support.topics import producer

ARCHIVES = sorted(FIXTURES.glob("*.tar.xz"))


@pytest.fixture(scope="module", params=ARCHIVES or [None], ids=lambda archive: archive.name)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return SimpleNamespace(folder=folder, told=json.loads((folder / "expected.json").read_text()))


def assert_whole(found, expected):
    """A later release may have more columns."""
    for view, rows in expected.items():
        kept = [json.dumps({name: row[name] for name in rows[0]}) for row in found[view]]
        assert sorted(kept) == sorted(map(json.dumps, rows)), view


def test_history_and_its_backup(stored, tmp_path):
    shutil.copytree(stored.folder / "data", tmp_path / "data", symlinks=True)
    assert_whole(views(tmp_path / "data"), stored.told["views"])
    command("restore", stored.folder / "backup.zip", "--data", tmp_path / "restored")
    assert_whole(views(tmp_path / "restored"), stored.told["views"])


@pytest.mark.parametrize("kind", ["fast", "flow", "judge", "probe", "cascade"])
def test_bundles_score_as_they_did(stored, kind):
    for found, scores in zip(audit(stored.folder, kind), stored.told["scores"][kind], strict=True):
        assert None not in found and found == pytest.approx(scores, abs=1e-3)


def test_tokens(stored):
    grant = Keyring(stored.folder / "tokens.toml").holder(stored.told["token"]["secret"])
    assert grant == ("ci", {"admin"}, None)


@pytest.mark.faults
def test_runs_go_on_from_the_topics_and_history_is_made_anew(stored, kafka, tmp_path):
    told, client, prefix = stored.told, producer(kafka), fresh_prefix()
    connect(kafka, prefix, 1).keep_for(36_500)  # the records have their old times
    for topic, records in told["topics"].items():
        for key, value, time, headers in records:
            headers = [(name, base64.b64decode(text)) for name, text in headers]
            key, value = key and base64.b64decode(key), base64.b64decode(value)
            client.produce(f"{prefix}.{topic}", value, key, 0, timestamp=time, headers=headers)
    assert client.flush(30) == 0
    group(kafka, prefix, lambda consumer, place: consumer.commit({place: tuple(told["commit"])}))

    settings = {"kafka": kafka, "topic_prefix": prefix, "bundles": f"{stored.folder}/data/bundles"}
    tables = (stored.folder / "forewarn.toml").read_text()
    roles = ("--role", "gateway", "--role", "worker", "--role", "recorder")
    with Up(tmp_path, *roles, tables=tables, **settings) as up:
        up.ready()
        for view, rows in told["views"].items():
            eventually(lambda v=view, r=rows: len(up.rows(f"SELECT * FROM {v}")) >= len(r))
        found = {view: up.rows(f"SELECT * FROM {view}") for view in told["views"]}
        # The archive's pauses run out a month after it was made.
        ids = {row["id"] for row in told["views"]["interventions"]}
        found["interventions"] = [row for row in found["interventions"] if row["id"] in ids]
        assert_whole(found, told["views"])
        assert up.gate(REFUND | {"step": 1})["action"] == "stop"
        up.send(step := told["next"])
        where = f"run_id = '{step['run_id']}' AND step = {step['step']}"
        (verdict,) = eventually(lambda: up.rows(f"SELECT * FROM verdicts WHERE {where}"))
        assert (verdict["score"], verdict["incomplete"]) == (
            pytest.approx(told["next score"]),
            False,
        )
        assert "checkpoint" not in up.log.read_text()
