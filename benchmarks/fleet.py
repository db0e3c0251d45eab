"""Every role in its own process on Apache Kafka, and a fleet that posts to the gateway."""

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
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import msgspec
import psutil

from benchmarks import processes
from benchmarks.workload import CONCURRENT_RUNS, DEADLINE_SECONDS, PARTITIONS
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Event, Step
from forewarn.streams.kafka.broker import connect
from infra.kafka.local import KafkaUnavailable, apache_kafka, free_port

CONNECTIONS = 100


class Request(NamedTuple):
    body: bytes
    steps: int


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


class Site:
    """New topics, and the settings that their roles share."""

    def __init__(self, servers: str, tables: str = "", **settings: object) -> None:
        self.broker = connect(servers, f"bench-{uuid.uuid4().hex[:8]}", PARTITIONS)
        self._settings = {"kafka": servers, "topic_prefix": self.broker.prefix} | settings
        self._tables = tables

    @contextlib.contextmanager
    def role(self, name: str, **more: object) -> Iterator[Role]:
        """It is killed at the end."""
        port = free_port()
        lines = (f"{k} = {json.dumps(v)}\n" for k, v in (self._settings | more).items())
        with tempfile.NamedTemporaryFile("w") as config:
            print(*lines, self._tables, sep="", file=config, flush=True)
            flags = ("--role", name, "--port", str(port), "--json", "--config", config.name)
            with processes.process("forewarn", "up", *flags) as started:
                role = Role(name, psutil.Process(started.pid), f"http://127.0.0.1:{port}")
                role.wait_for("/metrics")
                yield role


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
            some = events[at : at + per_request]
            steps = sum(isinstance(event, Step) for event in some)
            yield Request(msgspec.json.Encoder().encode_lines(some), steps)


async def post(url: str, sent: Iterable[Request], steps_per_second: float = float("inf")) -> int:
    """Returns the number of steps, all of which were accepted."""
    remaining, steps, began = iter(sent), 0, time.monotonic()

    async def agent(session: aiohttp.ClientSession) -> None:
        nonlocal steps
        for request in remaining:
            steps += request.steps
            await asyncio.sleep(began + steps / steps_per_second - time.monotonic())
            async with session.post(f"{url}/v1/events", data=request.body) as reply:
                if reply.status != 202:
                    raise ForewarnError(f"the gateway answered {await reply.text()}")

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(agent(session) for _ in range(CONNECTIONS)))
    return steps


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
