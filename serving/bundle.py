"""Bundles: an auditor's weights, its alarm rule and its promise, in one folder."""

import contextlib
import hashlib
import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import msgspec

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Start
from forewarn.serving.auditor import Auditor
from forewarn.serving.manifest import FORMAT, Manifest
from forewarn.serving.model_settings import ModelSettings
from forewarn.serving.seen import Seen, read_seen

log = logging.getLogger(__name__)

DEFAULT_BUNDLE = Path(__file__).parent / "default_bundle"
MANIFEST = "manifest.json"
CARD = "CARD.md"
ENTRY_POINTS = "forewarn.auditors"

Loader = Callable[[Path, Manifest], Auditor[Any]]

_BUILT_IN = (
    EntryPoint("cascade", "forewarn.serving.cascade.auditor:load", ENTRY_POINTS),
    EntryPoint("fast", "forewarn.serving.fast.auditor:load", ENTRY_POINTS),
    EntryPoint("flow", "forewarn.serving.flow.auditor:load", ENTRY_POINTS),
    EntryPoint("judge", "forewarn.serving.judge.auditor:load", ENTRY_POINTS),
    EntryPoint("probe", "forewarn.serving.probe.auditor:load", ENTRY_POINTS),
)


@dataclass(frozen=True)
class Bundle:
    id: str
    manifest: Manifest
    auditor: Auditor[Any]
    seen: Seen | None = None
    """None where that is unknown."""
    folder: Path | None = None
    """Where it was loaded from."""

    def is_calibrated_for(self, start: Start) -> bool:
        return self.manifest.calibration.covers(start.fleet)

    def connected(self, settings: ModelSettings) -> contextlib.AbstractAsyncContextManager[None]:
        """Audits run inside this, on one event loop."""
        if (settings.triton or settings.openai_url) and not self.auditor.asks_model:
            log.warning("`%s` asks no model server: pass a judge as --auditor", self.manifest.kind)
        return self.auditor.connected(settings)


def load_bundle(folder: Path | None = None) -> Bundle:
    """Opens a bundle, or the one that ships with Forewarn."""
    folder = folder or DEFAULT_BUNDLE
    with _opening(folder):
        bundle_id, manifest = _identify(folder)
        auditor = _loader(manifest.kind)(folder, manifest)
        return Bundle(bundle_id, manifest, auditor, read_seen(folder, manifest), folder)


def read_manifest(folder: Path) -> Manifest:
    """For a caller that has no use for the auditor."""
    return identify(folder)[1]


def identify(folder: Path) -> tuple[str, Manifest]:
    """A bundle's id and manifest. Its auditor is not loaded."""
    with _opening(folder):
        return _identify(folder)


def parse_manifest(text: bytes) -> Manifest:
    """Raises ValueError for one that this release cannot read."""
    fields = json.loads(text)
    if isinstance(fields, dict) and fields.get("format", 1) not in range(1, FORMAT + 1):
        raise ValueError(f"its format is {fields['format']}, and this release reads 1 to {FORMAT}")
    manifest = msgspec.convert(fields, Manifest)
    for name in manifest.files:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"its file {name} lies outside it")
    return manifest


@contextlib.contextmanager
def _opening(folder: Path) -> Iterator[None]:
    if not (folder / MANIFEST).is_file():
        raise ForewarnError(f"{folder} is not a bundle: it has no {MANIFEST}")
    try:
        yield
    except Exception as error:  # a loader is anyone's code, and reads files that may be damaged
        raise ForewarnError(f"cannot open the bundle {folder}: {error}") from error


def _identify(folder: Path) -> tuple[str, Manifest]:
    manifest = parse_manifest(text := (folder / MANIFEST).read_bytes())
    return _content_hash(folder, json.loads(text), manifest), manifest


def save_bundle(folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    """Writes a bundle whole, or not at all. Files that the manifest does not list are notes."""
    check_writable(folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".bundle-") as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            manifest = msgspec.structs.replace(manifest, format=FORMAT)
            (new / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
            for name, content in files.items():
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).write_bytes(content)
            old = Path(scratch, "old")
            try:
                if folder.exists():
                    folder.rename(old)
                new.rename(folder)
            finally:
                if old.exists() and not folder.exists():  # interrupted between the two
                    old.rename(folder)
    except OSError as error:
        raise ForewarnError(f"cannot write the bundle {folder}: {error.strerror}") from None


def check_writable(folder: Path) -> None:
    """A bundle may replace a bundle or an empty folder, and nothing else."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
    except (OSError, ValueError):
        raise ForewarnError(f"{folder} exists and is not a bundle: choose another folder") from None
    own = {folder / name for name in (MANIFEST, CARD, *manifest.files)}
    for path in folder.rglob("*"):
        if path not in own and not any(path in file.parents for file in own):
            raise ForewarnError(f"{path} is no part of the bundle that would be replaced: move it")


def _content_hash(folder: Path, fields: Any, manifest: Manifest) -> str:
    """Covers the manifest's values, not its layout, so that line endings do not change an id."""
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode())
    for name in manifest.files:
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def is_built_in(kind: str) -> bool:
    return any(point.name == kind for point in _BUILT_IN)


def _loader(kind: str) -> Loader:
    known = {point.name: point for point in (*entry_points(group=ENTRY_POINTS), *_BUILT_IN)}
    if kind not in known:
        raise ValueError(f"no auditor `{kind}` is installed, only {', '.join(sorted(known))}")
    loader: Loader = known[kind].load()
    return loader
