"""A healthy gate call, beside the same HTTP call answered by a Faust agent that only echoes."""

import asyncio
import contextlib
import itertools
import json
import logging
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np
from msgspec.structs import replace

from benchmarks.processes import process, report, role
from benchmarks.workload import PARTITIONS
from forewarn.client import Client, Unavailable, connected
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Event
from forewarn.schemas.runs import Run, read_runs
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.streams.kafka.broker import connect
from infra.kafka.local import KafkaUnavailable, apache_kafka, free_port

WARM_UP = 1_000
_TURN = 50
_JOIN_SECONDS = 90


def _calls(runs: Sequence[Run]) -> Iterator[list[Event]]:
    """As the SDK makes them: the step before, with its result, and the step to check."""
    for number, run in enumerate(itertools.cycle(runs)):
        unsent: Event = replace(run.start, run_id=f"r{number}")
        for step in run.steps:
            done = replace(step, run_id=f"r{number}")
            yield [unsent, replace(done, phase="pending", result=None, error=None)]
            unsent = done


async def _first_answer(client: Client, call: list[Event]) -> None:
    async with asyncio.timeout(_JOIN_SECONDS):
        while True:
            with contextlib.suppress(Unavailable):
                await client.gate(call)
                return
            await asyncio.sleep(0.2)


async def _times(urls: dict[str, str], runs: Sequence[Run], count: int) -> dict[str, list[float]]:
    """One call at a time, in short turns, so that a busy moment slows both."""
    times: dict[str, list[float]] = {name: [] for name in urls}
    async with contextlib.AsyncExitStack() as stack:
        clients = {n: await stack.enter_async_context(connected(url)) for n, url in urls.items()}
        calls = {name: _calls(runs) for name in urls}
        for name, client in clients.items():
            await _first_answer(client, next(calls[name]))
        for _ in range((WARM_UP + count) // _TURN):
            for name, client in clients.items():
                for call in itertools.islice(calls[name], _TURN):
                    began = time.perf_counter()
                    await client.gate(call)
                    times[name].append(time.perf_counter() - began)
    return {name: found[WARM_UP:] for name, found in times.items()}


def measure(servers: str, runs: Sequence[Run], count: int) -> None:
    with contextlib.ExitStack() as stack:
        ours, theirs = (connect(servers, prefix, PARTITIONS) for prefix in ("gate", "echo"))
        for name in ("worker", "controller"):
            stack.enter_context(role(name, ours))
        stack.enter_context(process("benchmarks.peers", "echo", servers, theirs.prefix, "0"))
        urls = {}
        for name, broker in {"gate": ours, "echo": theirs}.items():
            gateway = stack.enter_context(role("gateway", broker))
            assert gateway.stdout is not None
            urls[name] = json.loads(gateway.stdout.readline())["url"]
        times = asyncio.run(_times(urls, runs, count))
    figures = {name: np.quantile(found, (0.5, 0.99)) for name, found in times.items()}
    for name, (median, p99) in figures.items():
        click.echo(
            f"{name}: median {median * 1e3:.2f} ms, p99 {p99 * 1e3:.2f} ms, of {count:,} calls"
        )
    median, p99 = figures["gate"] / figures["echo"]
    report("gate / echo, median", median, 1.5, at_least=False)
    report("gate / echo, p99", p99, 2, at_least=False)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--calls", default=5_000)
def main(file: Path, calls: int) -> None:
    logging.getLogger("librdkafka").setLevel(logging.ERROR)
    try:
        healthy = [a.run for a in audit_runs(load_bundle(), read_runs([file])) if not a.alarm]
        with (
            tempfile.TemporaryDirectory() as folder,
            apache_kafka(Path(folder), port := free_port()),
        ):
            measure(f"127.0.0.1:{port}", healthy, calls)
    except (ForewarnError, KafkaUnavailable) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
