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
from forewarn.schemas.allowed import fault_of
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
    """`make reference` writes docs/reference/settings.md from these fields."""

    host: _Text = "127.0.0.1"
    """Where it listens. Any address but loopback needs `tokens`."""
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8470
    """Its port. With 0 it takes any free one."""
    grpc_port: Annotated[int, Meta(ge=0, le=65_535)] | None = None
    """Where a gateway also takes traces over gRPC. It needs the extra `grpc`."""
    url: _Text | None = None
    """A running gateway, for the commands that use one."""
    origins: Annotated[str, Meta(pattern=_ORIGINS)] | None = None
    """The addresses under which a proxy serves the gateway, with commas."""
    tokens: _Text | None = None
    """The file of the tokens that may use this process."""
    token: _Text | None = None
    """The secret that commands send to the gateway."""
    tls_cert: _Text | None = None
    """A PEM file of this process's certificate, for HTTPS and gRPC."""
    tls_key: _Text | None = None
    """A PEM file of its key."""
    url_ca: _Text | None = None
    """A PEM file of the authority that signed the gateway's certificate."""
    events_per_second: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    """Each fleet's rate limit in a gateway."""
    backlog_records: Annotated[int, Meta(ge=1)] = 100_000
    """The workers' lag above which the loudest fleets are slowed."""
    mask: _Text | tuple[Kind, ...] = ()
    """Which of `secrets`, `emails` and `cards` are masked before Kafka has them."""
    mask_patterns: _Text | Annotated[tuple[_Text, ...], Meta(max_length=200)] = ()
    """Your own regular expressions to mask."""
    keep_secrets: bool = False
    """Whether history's steps keep their secrets."""
    topic_days: _Days | None = None
    """How long the topics keep records. Without it, the cluster decides."""
    history_days: _Days | None = None
    """How long history keeps rows. Without it, they stay for good."""
    log_format: Literal["text", "json"] | None = None
    """By default it is `text` on a terminal, and else `json`."""
    data: _Text | None = None
    """The folder of the embedded broker and history. By default it is `forewarn-data`."""
    clickhouse: _Text | None = None
    """A ClickHouse server: `http[s]://[USER:PASSWORD@]HOST[:PORT][/DATABASE]`."""
    kafka: _Text | None = None
    """A Kafka cluster: `HOST:PORT`, several with commas, or a URL with SASL and TLS."""
    topic_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = DEFAULT_PREFIX
    """It begins the names of topics and consumer groups."""
    partitions: Annotated[int, Meta(ge=1, le=10_000)] = 8
    """Those of a new topic, and so the most workers that can share the work."""
    auditor: _Text | None = None
    """A bundle's folder, for the fleets that have no promoted one."""
    bundles: _Text | None = None
    """The store of promoted bundles: a folder or an fsspec URL. By default `DATA/bundles`."""
    audit_seconds: _Seconds = DEADLINE_SECONDS
    """The deadline for a batch or a model's request. A step that misses it is `unaudited`."""
    triton: _Text | None = None
    """A Triton server's gRPC `HOST:PORT`, or several with commas."""
    triton_tls: bool = False
    """Whether it is reached with TLS. Any of the next three turns that on."""
    triton_ca: _Text | None = None
    """A PEM file of the authority that signed the server."""
    triton_cert: _Text | None = None
    """A PEM file of the worker's certificate."""
    triton_key: _Text | None = None
    """A PEM file of its key."""
    openai_url: _Text | None = None
    """A judge's OpenAI-compatible server: `http[s]://HOST[:PORT]/v1`."""
    openai_key: _Text | None = None
    """That server's key."""
    model_requests: Annotated[int, Meta(ge=1, le=1_024)] = ModelSettings().requests
    """The most requests to a model that a worker has in flight."""
    weights: _Text | None = None
    """For a model in the worker, the folder of its weights on this machine."""
    cache_gb: Annotated[float, Meta(gt=0, le=10_000)] | None = None
    """That model's KV cache. By default it is 2, or 70% of a GPU's free memory."""
    gap_seconds: _Seconds = _LIMITS.gap_seconds
    """How long a run waits for a missing step."""
    idle_seconds: _Seconds = _LIMITS.idle_seconds
    """How long an open run may be silent before the worker keeps only its summary."""
    closed_seconds: _Seconds = _LIMITS.closed_seconds
    """How long a closed run is remembered, unless it was stopped."""
    span_seconds: _Seconds = _LIMITS.span_seconds
    """How long a span waits for those before it."""
    open_runs: Annotated[int, Meta(ge=1)] = _LIMITS.open_runs
    """A fleet's most open runs in one partition."""
    query_seconds: Annotated[float, Meta(ge=0.01, le=QUERY_SECONDS)] = QUERY_SECONDS
    """How long a query through the gateway may run, and wait for its turn."""
    drift_seconds: _Seconds = 600
    """How often a recorder looks at the real false-alarm rates."""
    drift_days: Annotated[float, Meta(gt=0, le=3_650)] = 7
    """How far back it looks."""
    otlp_endpoint: Annotated[str, Meta(pattern=r"^https?://[^\s/]+")] | None = None
    """A collector for Forewarn's own traces and metrics."""
    trace_share: Annotated[float, Meta(ge=0, le=1)] = 0.01
    """The share of steps that are traced."""
    evaluations: Literal["none", "alarms", "all"] = "none"
    """The verdicts that go to that collector."""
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
        if fault := fault_of(layer, Settings):
            raise ForewarnError(f"bad setting in {source}: {fault}")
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
