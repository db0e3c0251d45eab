"""Settings: a TOML file, with FOREWARN_* variables and then flags above it."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import Fleet
from forewarn.schemas.topics import DEFAULT_PREFIX
from forewarn.serving.audit import DEADLINE_SECONDS
from forewarn.serving.bundle import Bundle, load_bundle
from forewarn.streams.policy import Policy
from forewarn.streams.worker.timers import Patience

DEFAULT_DATA = "forewarn-data"

_Seconds = Annotated[float, Meta(gt=0, le=365 * 86_400)]
_Text = Annotated[str, Meta(min_length=1)]
_PATIENCE = Patience()


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/running.md describes each."""

    port: Annotated[int, Meta(ge=0, le=65_535)] = 8470
    url: _Text | None = None
    data: _Text | None = None
    clickhouse: _Text | None = None
    kafka: _Text | None = None
    topic_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = DEFAULT_PREFIX
    partitions: Annotated[int, Meta(ge=1, le=10_000)] = 8
    auditor: _Text | None = None
    audit_seconds: _Seconds = DEADLINE_SECONDS
    gap_seconds: _Seconds = _PATIENCE.gap_seconds
    idle_seconds: _Seconds = _PATIENCE.idle_seconds
    closed_seconds: _Seconds = _PATIENCE.closed_seconds
    open_runs: Annotated[int, Meta(ge=1)] = _PATIENCE.open_runs
    fleets: dict[Fleet, Policy] = {}

    @property
    def patience(self) -> Patience:
        return Patience(self.gap_seconds, self.idle_seconds, self.closed_seconds, self.open_runs)

    def load_bundle(self) -> Bundle:
        return load_bundle(Path(self.auditor).expanduser() if self.auditor else None)

    def open_history(self, *, create: bool = True) -> History:
        if self.clickhouse:
            return History.on_server(self.clickhouse, create=create)
        return History.in_folder(Path(self.data or DEFAULT_DATA).expanduser(), create=create)


def load_settings(
    config: Path | None, flags: Mapping[str, Any], environment: Mapping[str, str] = os.environ
) -> Settings:
    """A flag that is None was not given."""
    layers = [(str(config), _read_toml(config))] if config else []
    for name in Settings.__struct_fields__:
        if value := environment.get(variable := f"FOREWARN_{name.upper()}"):
            layers.append((variable, {name: value}))
    given = {name: value for name, value in flags.items() if value is not None}
    layers += [(f"--{name}", {name: value}) for name, value in given.items()]

    merged: dict[str, Any] = {}
    for source, layer in layers:
        try:
            msgspec.convert(layer, Settings, strict=False)
        except msgspec.ValidationError as error:
            raise ForewarnError(f"bad setting in {source}: {error}") from None
        merged |= layer
    # A flag that says where history is beats another place that a file or a variable names.
    if given.keys() & {"data", "clickhouse", "kafka"} and "url" not in given:
        merged.pop("url", None)
    if "data" in given and "clickhouse" not in given:
        merged.pop("clickhouse", None)
    return msgspec.convert(merged, Settings, strict=False)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ForewarnError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ForewarnError(f"{path} is not UTF-8: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ForewarnError(f"{path} is not TOML: {error}") from None
