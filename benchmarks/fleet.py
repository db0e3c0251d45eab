"""`forewarn up`, whole or a role at a time on Apache Kafka, and a fleet that posts to it."""

import asyncio
import contextlib
import itertools
import json
import logging
import sys
import tempfile
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import aiohttp
import msgspec
import psutil

from benchmarks import processes
from benchmarks.processes import ROOT
from benchmarks.workload import CONCURRENT_RUNS, DEADLINE_SECONDS, PARTITIONS
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Event, Step
from forewarn.streams.kafka.broker import connect
from infra.kafka.local import KafkaUnavailable, apache_kafka, free_port

CONNECTIONS = 100


class Request(NamedTuple):
    body: bytes
    steps: int
    events: int

    @classmethod
    def of(cls, events: Sequence[Event]) -> "Request":
        steps = sum(isinstance(event, Step) for event in events)
        return cls(msgspec.json.Encoder().encode_lines(events), steps, len(events))


class Role(NamedTuple):
    name: str
    process: psutil.Process
    url: str

    def metric(self, name: str) -> float:
        with urllib.request.urlopen(f"{self.url}/metrics", timeout=30) as reply:
            lines = reply.read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def wait_for(self, path: str) -> None:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while self.process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            with contextlib.suppress(OSError), urllib.request.urlopen(self.url + path, timeout=1):
                return
            time.sleep(0.05)
        raise ForewarnError(f"the {self.name} ended, or never answered {path} with 200")

    def stop(self) -> None:
        """Cleanly, so that it leaves its group."""
        self.process.terminate()
        self.process.wait(DEADLINE_SECONDS)


@contextlib.contextmanager
def up(
    settings: Mapping[str, object] | None = None,
    tables: str = "",
    *,
    role: str | None = None,
    tree: Path = ROOT,
    program: str = "forewarn",
    log: IO[bytes] | None = None,
) -> Iterator[Role]:
    """One role or all, on a new data folder, and killed at the end. With `log` it is verbose."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "forewarn.toml")
        given = {"port": port, "data": f"{folder}/data", **(settings or {})}
        config.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in given.items()) + tables)
        command = [program, *(["--verbose"] if log else []), "up", "--json"]
        command += ["--config", str(config), *(["--role", role] if role else [])]
        with processes.process(*command, tree=tree, log=log) as started:
            found = Role(role or "system", psutil.Process(started.pid), f"http://127.0.0.1:{port}")
            found.wait_for("/metrics")
            yield found


class Site:
    """New topics, and the settings and the source tree that their roles share."""

    def __init__(
        self,
        servers: str,
        tables: str = "",
        *,
        tree: Path = ROOT,
        program: str = "forewarn",
        partitions: int = PARTITIONS,
        **settings: Any,
    ) -> None:
        self.broker = connect(servers, f"bench-{uuid.uuid4().hex[:8]}", partitions)
        self._settings = {"kafka": servers, "topic_prefix": self.broker.prefix} | settings
        self._tables, self._tree, self._program = tables, tree, program

    def role(
        self, name: str, *, log: IO[bytes] | None = None, **more: object
    ) -> contextlib.AbstractContextManager[Role]:
        settings, tree, program = self._settings | more, self._tree, self._program
        return up(settings, self._tables, role=name, tree=tree, program=program, log=log)


@contextlib.contextmanager
def kafka() -> Iterator[tuple[str, psutil.Process]]:
    logging.getLogger("librdkafka").setLevel(logging.CRITICAL)  # a new broker makes it retry
    port = free_port()
    try:
        with tempfile.TemporaryDirectory() as folder, apache_kafka(Path(folder), port) as broker:
            yield f"127.0.0.1:{port}", psutil.Process(broker.pid)
    except (ForewarnError, KafkaUnavailable) as error:
        sys.exit(str(error))


def requests(runs: Iterable[list[Event]], per_request: int, per_run: int) -> Iterator[Request]:
    """As if the runs ran side by side, and each sent `per_run` events at a time."""
    remaining = iter(runs)
    while wave := list(itertools.islice(remaining, CONCURRENT_RUNS)):
        events = [
            event
            for at in range(0, max(map(len, wave)), per_run)
            for run in wave
            for event in run[at : at + per_run]
        ]
        for at in range(0, len(events), per_request):
            yield Request.of(events[at : at + per_request])


async def post(
    url: str,
    sent: Iterable[Request],
    steps_per_second: float = float("inf"),
    connections: int = CONNECTIONS,
) -> int:
    """Returns the number of steps, all of which were accepted."""
    remaining, steps, began = iter(sent), 0, time.monotonic()

    async def agent(session: aiohttp.ClientSession) -> None:
        nonlocal steps
        for request in remaining:
            steps += request.steps
            await asyncio.sleep(began + steps / steps_per_second - time.monotonic())
            await deliver(session, url, request.body)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(agent(session) for _ in range(connections)))
    return steps


async def deliver(session: aiohttp.ClientSession, url: str, body: bytes) -> None:
    """Posts events, and again when the gateway says to."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while True:
        async with session.post(f"{url}/v1/events", data=body) as reply:
            told = await reply.text()
        if reply.status == 202:
            return
        if reply.status not in (429, 503) or time.monotonic() > deadline:
            raise ForewarnError(f"the gateway answered {told}")
        await asyncio.sleep(retry_seconds(reply))


def retry_seconds(reply: aiohttp.ClientResponse) -> float:
    return float(reply.headers.get("Retry-After", 1))


def ask(url: str, path: str, body: object) -> list[Any]:
    """The lines of the gateway's answer."""
    try:
        with urllib.request.urlopen(url + path, msgspec.json.encode(body), timeout=90) as reply:
            return msgspec.json.Decoder().decode_lines(reply.read())
    except urllib.error.HTTPError as error:
        raise ForewarnError(f"the gateway answered {error.read().decode()}") from None


def cpu_seconds(watched: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in watched)


def listener(url: str) -> psutil.Process:
    """Our child that serves there."""
    port = int(url.rpartition(":")[2])
    children = psutil.Process().children()
    return next(c for c in children if any(n.laddr[1] == port for n in c.net_connections()))
