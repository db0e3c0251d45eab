import json
import shutil

import pytest

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.bundle import DEFAULT_BUNDLE, load_bundle, save_bundle
from tests.support.auditors import Obedient, manifest


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")


def edit(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_an_id_follows_the_content_and_not_the_layout(folder):
    original = load_bundle().id
    path = folder / "manifest.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_bundle(folder).id == original
    with (folder / load_bundle().manifest.files[0]).open("ab") as weights:
        weights.write(b"\0")
    assert load_bundle(folder).id != original


def test_an_id_covers_the_alarm_rule(folder):
    edit(folder, rule={"kind": "threshold", "value": 0.123})
    assert load_bundle(folder).id != load_bundle().id


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 4}, "its format is 4, and this release reads"),
        ({"kind": "oracle"}, "no auditor `oracle`"),
        ({"files": ["../other"]}, "lies outside"),
        ({"files": ["gone.npz"]}, "gone.npz"),
        ({"rule": {"kind": "threshold", "value": 3}}, "rule.value"),
    ],
)
def test_a_bad_manifest_names_its_cause(folder, changes, cause):
    edit(folder, **changes)
    with pytest.raises(ForewarnError, match=cause):
        load_bundle(folder)


def test_damaged_weights_are_refused(folder):
    (folder / load_bundle().manifest.files[0]).write_bytes(b"PK")
    with pytest.raises(ForewarnError, match="cannot open the bundle"):
        load_bundle(folder)


def test_another_package_adds_an_auditor(tmp_path, monkeypatch):
    info = tmp_path / "site" / "other-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: other\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[forewarn.auditors]\nobedient = tests.support.auditors:load\n"
    )
    monkeypatch.syspath_prepend(info.parent)
    save_bundle(tmp_path / "b", manifest(), {})
    assert isinstance(load_bundle(tmp_path / "b").auditor, Obedient)


def test_saving_replaces_a_bundle_and_nothing_else(folder):
    save_bundle(folder, manifest(), {})
    assert [path.name for path in folder.iterdir()] == ["manifest.json"]
    (folder / "notes.txt").write_text("mine")
    for target in (folder, folder.parent):
        with pytest.raises(ForewarnError):
            save_bundle(target, manifest(), {})
    assert (folder / "notes.txt").read_text() == "mine"
