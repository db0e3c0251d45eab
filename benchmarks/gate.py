"""`make bench-gate`: a healthy gate call on Apache Kafka, beside the released commit's."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np
from msgspec.structs import replace

from benchmarks import fleet, released
from benchmarks.fleet import Site
from benchmarks.processes import forewarn, report
from benchmarks.released import NOW, RELEASED
from forewarn.client import Client, Unavailable, connected
from forewarn.schemas.events import Event
from forewarn.schemas.runs import Run, read_runs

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
        for name in released.in_turns((WARM_UP + count) // _TURN):
            for call in itertools.islice(calls[name], _TURN):
                began = time.perf_counter()
                await clients[name].gate(call)
                times[name].append(time.perf_counter() - began)
    return {name: found[WARM_UP:] for name, found in times.items()}


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--calls", default=5_000)
def main(file: Path, calls: int) -> None:
    alarmed = {audit["run_id"] for audit in forewarn("audit", file) if audit["alarm"]}
    healthy = [run for run in read_runs([file]) if run.start.run_id not in alarmed]
    with contextlib.ExitStack() as stack:
        servers, _ = stack.enter_context(fleet.kafka())
        urls = {}
        for name, tree in stack.enter_context(released.trees()).items():
            site = Site(servers, tree=tree)
            for role in ("worker", "controller"):
                stack.enter_context(site.role(role))
            urls[name] = stack.enter_context(site.role("gateway")).url
        times = asyncio.run(_times(urls, healthy, calls))
    figures = {name: np.quantile(found, (0.5, 0.99)) for name, found in times.items()}
    for name, (median, p99) in figures.items():
        click.echo(
            f"{name}: median {median * 1e3:.2f} ms, p99 {p99 * 1e3:.2f} ms,"
            f" of {len(times[name]):,} calls"
        )
    median, p99 = figures[NOW] / figures[RELEASED]
    report("now / released, median", median, 1, at_least=False)
    report("now / released, p99", p99, 1, at_least=False)


if __name__ == "__main__":
    main()
