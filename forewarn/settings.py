"""Settings: a TOML file, with FOREWARN_* variables and then flags above it."""

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import msgspec
from msgspec import Meta, Struct

from forewarn.history.store import QUERY_SECONDS, History
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import Fleet
from forewarn.schemas.files import read_toml
from forewarn.schemas.masking import Mask
from forewarn.schemas.sensitive import Kind
from forewarn.schemas.topics import DEFAULT_PREFIX
from forewarn.serving.audit import DEADLINE_SECONDS
from forewarn.serving.bundle import Bundle, load_bundle
from forewarn.serving.model_settings import ModelSettings, Tls
from forewarn.serving.policy.policy import Policy
from forewarn.serving.store import BundleStore
from forewarn.streams.webhooks.endpoint import Endpoint
from forewarn.streams.worker.limits import RunLimits

DEFAULT_DATA = "forewarn-data"

_Seconds = Annotated[float, Meta(gt=0, le=365 * 86_400)]
_Days = Annotated[float, Meta(gt=0, le=36_500)]
_Text = Annotated[str, Meta(min_length=1)]
_ORIGINS = r"^(https?://[^\s,/*]+/?(,\s*|$))+$"
_PASSWORD = re.compile(r"://[^:]*:(.+)@")
_LIMITS = RunLimits()


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/reference/running.md describes each."""

    host: _Text = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8470
    grpc_port: Annotated[int, Meta(ge=0, le=65_535)] | None = None
    url: _Text | None = None
    origins: Annotated[str, Meta(pattern=_ORIGINS)] | None = None
    tokens: _Text | None = None
    token: _Text | None = None
    tls_cert: _Text | None = None
    tls_key: _Text | None = None
    url_ca: _Text | None = None
    events_per_second: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    backlog_records: Annotated[int, Meta(ge=1)] = 100_000
    mask: _Text | tuple[Kind, ...] = ()
    mask_patterns: _Text | Annotated[tuple[_Text, ...], Meta(max_length=200)] = ()
    keep_secrets: bool = False
    topic_days: _Days | None = None
    history_days: _Days | None = None
    log_format: Literal["text", "json"] | None = None
    data: _Text | None = None
    clickhouse: _Text | None = None
    kafka: _Text | None = None
    topic_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = DEFAULT_PREFIX
    partitions: Annotated[int, Meta(ge=1, le=10_000)] = 8
    auditor: _Text | None = None
    bundles: _Text | None = None
    audit_seconds: _Seconds = DEADLINE_SECONDS
    triton: _Text | None = None
    triton_tls: bool = False
    triton_ca: _Text | None = None
    triton_cert: _Text | None = None
    triton_key: _Text | None = None
    openai_url: _Text | None = None
    openai_key: _Text | None = None
    model_requests: Annotated[int, Meta(ge=1, le=1_024)] = ModelSettings().requests
    weights: _Text | None = None
    cache_gb: Annotated[float, Meta(gt=0, le=10_000)] | None = None
    gap_seconds: _Seconds = _LIMITS.gap_seconds
    idle_seconds: _Seconds = _LIMITS.idle_seconds
    closed_seconds: _Seconds = _LIMITS.closed_seconds
    span_seconds: _Seconds = _LIMITS.span_seconds
    open_runs: Annotated[int, Meta(ge=1)] = _LIMITS.open_runs
    query_seconds: Annotated[float, Meta(ge=0.01, le=QUERY_SECONDS)] = QUERY_SECONDS
    drift_seconds: _Seconds = 600
    drift_days: Annotated[float, Meta(gt=0, le=3_650)] = 7
    otlp_endpoint: Annotated[str, Meta(pattern=r"^https?://[^\s/]+")] | None = None
    trace_share: Annotated[float, Meta(ge=0, le=1)] = 0.01
    evaluations: Literal["none", "alarms", "all"] = "none"
    fleets: dict[Fleet, Policy] = {}
    webhooks: dict[str, Endpoint] = {}

    def __post_init__(self) -> None:
        _ = self.masking

    @property
    def masking(self) -> Mask:
        """A variable gives the kinds with commas, and the patterns a line each."""
        kinds, own = self.mask, self.mask_patterns
        if isinstance(kinds, str):
            kinds = msgspec.convert(kinds.replace(",", " ").split(), tuple[Kind, ...])
        return Mask(kinds, [*filter(None, own.splitlines())] if isinstance(own, str) else own)

    @property
    def gateway_url(self) -> str:
        """`url`, or else where `forewarn up` listens with these settings."""
        return self.url or f"{'https' if self.tls_cert else 'http'}://127.0.0.1:{self.port}"

    @property
    def secrets(self) -> set[str]:
        """For the log to leave out. A very short one would blot out ordinary words."""
        found = (_PASSWORD.search(url or "") for url in (self.kafka, self.clickhouse))
        passwords = [match[1] for match in found if match]
        named = {*passwords, *map(unquote, passwords), self.token, self.openai_key}
        return {secret for secret in named if secret and len(secret) >= 6}

    @property
    def limits(self) -> RunLimits:
        return RunLimits(
            self.gap_seconds,
            self.idle_seconds,
            self.closed_seconds,
            self.open_runs,
            self.span_seconds,
        )

    @property
    def model(self) -> ModelSettings:
        tls = Tls(_path(self.triton_ca), _path(self.triton_cert), _path(self.triton_key))
        return ModelSettings(
            triton=tuple(dict.fromkeys((self.triton or "").replace(",", " ").split())),
            tls=tls if self.triton_tls or any(tls) else None,
            openai_url=self.openai_url,
            openai_key=self.openai_key,
            requests=self.model_requests,
            seconds=self.audit_seconds,
            weights=_path(self.weights),
            cache_gb=self.cache_gb,
        )

    @property
    def origin_list(self) -> list[str]:
        return (self.origins or "").replace(",", " ").split()

    @property
    def auditor_folder(self) -> Path | None:
        return _path(self.auditor)

    @property
    def data_folder(self) -> Path:
        return Path(self.data or DEFAULT_DATA).expanduser()

    @property
    def broker_folder(self) -> Path:
        return self.data_folder / "broker"

    def load_bundle(self) -> Bundle:
        return load_bundle(self.auditor_folder)

    def open_store(self) -> BundleStore:
        store = BundleStore(self.bundles or Path(self.data or DEFAULT_DATA, "bundles"))
        store.check_protocol()
        return store

    def open_history(self, *, create: bool = True) -> History:
        if self.clickhouse:
            return History.on_server(self.clickhouse, create=create)
        return History.in_folder(self.data_folder, create=create)


def load_settings(
    config: Path | None, flags: Mapping[str, Any], environment: Mapping[str, str] = os.environ
) -> Settings:
    """A flag that is None was not given."""
    layers = [(str(config), read_toml(config))] if config else []
    for name in Settings.__struct_fields__:
        if value := environment.get(variable := f"FOREWARN_{name.upper()}"):
            layers.append((variable, {name: value}))
    given = {name: value for name, value in flags.items() if value is not None}
    layers += [(f"--{name.replace('_', '-')}", {name: value}) for name, value in given.items()]

    merged: dict[str, Any] = {}
    for source, layer in layers:
        try:
            msgspec.convert(layer, Settings, strict=False)
        except msgspec.ValidationError as error:
            raise ForewarnError(f"bad setting in {source}: {error}") from None
        merged |= layer
    # A flag that says where history or the model is beats another place in a file or a variable.
    if given.keys() & {"data", "clickhouse", "kafka"} and "url" not in given:
        merged.pop("url", None)
    if "data" in given and "clickhouse" not in given:
        merged.pop("clickhouse", None)
    for named, other in itertools.permutations(("triton", "openai_url")):
        if named in given and other not in given:
            merged.pop(other, None)
    return msgspec.convert(merged, Settings, strict=False)


def _path(text: str | None) -> Path | None:
    return Path(text).expanduser() if text else None
