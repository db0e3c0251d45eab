"""The store and its record, in a folder and in fsspec's memory."""

import json
import threading
import uuid

import fsspec
import pytest

from forewarn.schemas.errors import ForewarnError
from forewarn.serving import store as stores
from forewarn.serving.bundle import load_bundle
from forewarn.serving.store import BundleStore, StoreUnavailable
from forewarn.training.promotion import end_shadow, go_back, promote
from tests.support.bundles import variant

WHO = {"by": "ada", "reason": "better"}


@pytest.fixture(params=["folder", "memory"])
def store(request, tmp_path):
    in_folder = request.param == "folder"
    return BundleStore(tmp_path / "store" if in_folder else f"memory://{uuid.uuid4().hex}/store")


def files_in(store):
    fs, root = fsspec.core.url_to_fs(store.location)
    return fs, fs.find(root)


def test_a_fleet_goes_forward_and_all_the_way_back(store, tmp_path):
    a, b, c = (variant(tmp_path, value) for value in (0.1, 0.2, 0.3))
    fleet = "..\\Flotte 'ß'\n"
    assert store.standing(fleet) is None
    first = promote(store, fleet, a.folder, after=0, evidence={"recall": 0.5}, **WHO)
    assert BundleStore(store.location).standing(fleet) == first
    promote(store, "another", c.folder, **WHO)
    promote(store, fleet, b.folder, shadow=True, **WHO)
    promote(store, fleet, b.folder, **WHO)
    promote(store, fleet, b.folder, **WHO)
    promote(store, fleet, c.folder, shadow=True, **WHO)
    go_back(store, fleet, **WHO)
    end_shadow(store, fleet, **WHO)
    go_back(store, fleet, **WHO)
    assert [(p.bundle, p.shadow) for p in store.promotions(fleet)] == [
        *[(a.id, None), (a.id, b.id), (b.id, None), (b.id, None), (b.id, c.id)],
        *[(a.id, c.id), (a.id, None), (None, None)],
    ]
    assert [p.evidence for p in store.promotions(fleet)[:2]] == [{"recall": 0.5}, {}]
    for change, cause in ((go_back, "nothing came before"), (end_shadow, "no bundle in shadow")):
        with pytest.raises(ForewarnError, match=cause):
            change(store, fleet, **WHO)
    assert load_bundle(store.fetch(b.id, tmp_path / "copies")).id == b.id


def test_a_change_that_another_overtook_is_refused(store, tmp_path):
    first = promote(store, "f", variant(tmp_path, 0.1).folder, **WHO)
    with pytest.raises(ForewarnError, match="changed meanwhile, by ada"):
        promote(store, "f", variant(tmp_path, 0.2).folder, after=0, **WHO)
    with pytest.raises(ForewarnError, match="at the same moment"):
        store.append(first)
    with pytest.raises(ForewarnError, match=r"bad promotion.*fleet"):
        promote(store, "a/b", variant(tmp_path, 0.2).folder, **WHO)
    assert store.promotions() == [first]


def test_damage_is_found_and_another_put_mends_it(store, tmp_path):
    bundle = variant(tmp_path, 0.1)
    store.put(bundle.folder)
    fs, paths = files_in(store)
    (weights,) = (path for path in paths if path.endswith(".npz"))
    (manifest,) = (path for path in paths if path.endswith("manifest.json"))
    fields = json.loads(fs.cat_file(manifest))
    for path, content, cause in (
        (weights, b"cut", "does not match its id"),
        (manifest, json.dumps(fields | {"format": 9}).encode(), "its format is 9"),
        (manifest, json.dumps(fields | {"files": ["../x"]}).encode(), "lies outside"),
    ):
        fs.pipe_file(path, content)
        with pytest.raises(ForewarnError, match=cause):
            store.fetch(bundle.id, tmp_path / "copies")
        assert not list((tmp_path / "copies").iterdir())
        store.put(bundle.folder)
    assert store.fetch(bundle.id, tmp_path / "copies").name == bundle.id


def test_an_interrupted_promotion_leaves_nothing(store, tmp_path, monkeypatch):
    put = store._put

    def interrupted(file, path):
        if file.name == "manifest.json":
            assert files_in(store)[1]
            raise KeyboardInterrupt
        put(file, path)

    monkeypatch.setattr(store, "_put", interrupted)
    with pytest.raises(KeyboardInterrupt):
        promote(store, "f", variant(tmp_path, 0.1).folder, **WHO)
    assert files_in(store)[1] == []


def test_a_store_that_hangs_meets_its_deadline(store, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(stores, "CALL_SECONDS", 0.05)
    monkeypatch.setattr(type(files_in(store)[0]), "ls", lambda *_, **__: released.wait(30))
    with pytest.raises(StoreUnavailable, match=r"no answer within 0\.05 s"):
        store.standing("f")
    released.set()


@pytest.mark.parametrize("url", ["s3://key:hush/x@bucket/b", "az://bucket/b?sig=hush"])
def test_a_url_with_a_secret_is_refused_and_not_shown(url):
    with pytest.raises(ForewarnError, match="no password") as caught:
        BundleStore(url)
    assert "hush" not in str(caught.value)
