"""Where a model's files are, and whether they are the ones that a bundle names."""

import contextlib
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.extras import needs_extra

_TEXT_FILES = ("*.json", "*.jinja", "*.txt")
_WEIGHT_FILES = ("model*.safetensors",)
_HASHED = "sha256-"

ADAPTER = "adapter"
LORA, LORA_CONFIG, HEAD = ADAPTER_FILES = (
    "adapter_model.safetensors",
    "adapter_config.json",
    "head.npz",
)


class Weights(NamedTuple):
    model: str
    """A name on the Hugging Face hub, or a folder."""
    revision: str
    """The hub's commit, or a hash of the folder's weights."""
    adapter: str = ""
    """A hash of what was trained on top of them, which the bundle holds."""

    @property
    def name(self) -> str:
        """The model's name on Triton. A server with other weights therefore has no such model."""
        base = re.sub(r"[^A-Za-z0-9.]+", "-", Path(self.model).name).strip(".-")[:60]
        parts = (base or "model", self.revision.removeprefix(_HASHED)[:8], self.adapter[:12])
        return "-".join(filter(None, parts))

    def adapter_in(self, bundle: Path | None) -> str | None:
        """The folder for `EngineOptions.adapter`."""
        if not self.adapter or bundle is None:
            return None
        folder = bundle / ADAPTER
        found = {name: folder / name for name in ADAPTER_FILES if (folder / name).is_file()}
        if adapter_hash({name: path.read_bytes() for name, path in found.items()}) != self.adapter:
            raise ForewarnError(f"{folder} is damaged: it is not what the manifest names")
        return str(folder.resolve())

    def folder(self, copy: Path | None = None) -> Path:
        """Downloads them if need be. `copy` is where a folder's weights lie here."""
        if not self.revision.startswith(_HASHED):
            if copy is not None:
                raise ForewarnError(
                    f"the bundle names {self.model} on the hub, and nothing shows that {copy} "
                    "holds the same: make the bundle from that folder"
                )
            return _checked(_at_commit(self.model, self.revision))
        folder = copy or Path(self.model)
        if _hash(folder) != self.revision:
            raise ForewarnError(
                f"the weights in {folder} are not those that the bundle was made on"
            )
        return folder


def identify(model: str) -> tuple[Weights, Path]:
    """A model as it is now, and a folder with its tokenizer. No weights are downloaded."""
    folder = text_files(model)
    if folder == Path(model).expanduser():
        return Weights(str(folder.resolve()), _hash(folder)), folder
    return Weights(model, folder.name), folder


def adapter_hash(files: Mapping[str, bytes]) -> str:
    digests = (hashlib.sha256(files[name]).digest() for name in sorted(files))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:40]


def text_files(model: str) -> Path:
    folder = Path(model).expanduser()
    return folder if folder.is_dir() else download(model, None, ())


def _at_commit(model: str, commit: str) -> Path:
    """Some mirrors of the hub give a commit only as the main branch.

    When the hub gives nothing, its client returns what it has cached, which may lack the weights.
    """
    with contextlib.suppress(ForewarnError):
        if _weight_files(folder := download(model, commit, _WEIGHT_FILES)):
            return folder
    if download(model, None, ()).name == commit:
        folder = download(model, None, _WEIGHT_FILES)
        if folder.name == commit and _weight_files(folder):
            return folder
    raise ForewarnError(
        f"the Hugging Face hub gives no safetensors of {model} at commit {commit}: it cannot be "
        "reached, or does not have them"
    )


def _checked(folder: Path) -> Path:
    if not _weight_files(folder) or not (folder / "config.json").is_file():
        raise ForewarnError(f"{folder} is no model's folder: it needs config.json and safetensors")
    return folder


def _weight_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in _WEIGHT_FILES for path in folder.glob(pattern))


def _hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in _weight_files(_checked(folder)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return _HASHED + digest.hexdigest()[:40]


def download(
    model: str, revision: str | None, weights: tuple[str, ...], extra: str = "judge"
) -> Path:
    with needs_extra(extra):
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        patterns = [*_TEXT_FILES, *weights]
        return Path(snapshot_download(model, revision=revision, allow_patterns=patterns))
    except Exception as error:  # the hub's client raises its transport's errors too
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise ForewarnError(
            f"{model} is not a folder, and the Hugging Face hub does not give it: {cause}"
        ) from None
