"""`make bench-recovery`: how long the gate is silent when a second worker joins a busy one."""

import asyncio
import contextlib
import itertools
import json
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import aiohttp
import click

from benchmarks import fleet, probes, released
from benchmarks.fleet import Request, Site
from benchmarks.probes import Probe
from benchmarks.processes import report
from benchmarks.released import NOW, RELEASED
from benchmarks.workload import CONCURRENT_RUNS, DEADLINE_SECONDS, renamed
from forewarn.schemas.events import End, Event
from forewarn.schemas.runs import Run, read_runs

PARTITIONS = 8
KEPT_GAP_SECONDS = 1
GAP_SECONDS = 5
_EVENTS_PER_REQUEST = 100
_WATCHED_SECONDS = 10
"""How long the probes go on asking once the second worker has its partitions."""
_TOOK = re.compile(r"took the partitions (\[\d[\d, ]*\])")


class Traffic:
    """A fleet in which a run begins whenever one ends."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = (run for lap in itertools.count() for run in renamed(runs, 1, f"-{lap}"))
        self.closed = self.steps = 0

    def requests(self) -> Iterator[Request]:
        events = self._events()
        while True:
            request = Request.of(list(itertools.islice(events, _EVENTS_PER_REQUEST)))
            self.steps += request.steps
            yield request

    def _events(self) -> Iterator[Event]:
        lanes = [itertools.chain.from_iterable(self._runs) for _ in range(CONCURRENT_RUNS)]
        for lane in itertools.cycle(lanes):
            event = next(lane)
            self.closed += isinstance(event, End)
            yield event


class Join(NamedTuple):
    """The longest gaps between a probe's answers, in seconds."""

    kept: float
    moved: float


async def join(site: Site, asked: list[Probe], session: aiohttp.ClientSession) -> Join:
    """A second worker joins, and after the measurement it leaves."""
    with tempfile.NamedTemporaryFile() as log, contextlib.ExitStack() as stack:

        def taken() -> list[str]:
            return _TOOK.findall(Path(log.name).read_text(errors="replace"))

        async with asyncio.timeout(DEADLINE_SECONDS), probes.asking(asked, session):
            worker = await asyncio.to_thread(stack.enter_context, site.role("worker", log=log.file))
            while not taken():
                await asyncio.sleep(0.2)
            await asyncio.sleep(_WATCHED_SECONDS)
        moved = json.loads(taken()[-1])
        await asyncio.to_thread(worker.stop)
    found = Join(
        max(probe.longest_gap for probe in asked if probe.partition not in moved),
        max(probe.longest_gap for probe in asked if probe.partition in moved),
    )
    click.echo(f"  longest gap: {found.kept:.2f} s where kept, {found.moved:.2f} s on {moved}")
    return found


async def timeline(
    site: Site, url: str, asked: list[Probe], traffic: Traffic, rate: int, minutes: float
) -> list[Join]:
    """The probes ask only around a join, so that their own runs stay short."""
    joins = []
    async with aiohttp.ClientSession(url) as session, asyncio.TaskGroup() as tasks:
        async with asyncio.timeout(DEADLINE_SECONDS):
            await asyncio.gather(*(probe.ask(session) for probe in asked))
        began = time.monotonic()
        sending = tasks.create_task(fleet.post(url, traffic.requests(), rate, connections=4))
        for share in (0.1, 1):
            await asyncio.sleep(began + share * 60 * minutes - time.monotonic())
            seconds = time.monotonic() - began
            click.echo(
                f"After {seconds:.0f} s at {traffic.steps / seconds:,.0f} steps/s,"
                f" with {traffic.closed:,} runs closed and {CONCURRENT_RUNS} open"
            )
            joins.append(await join(site, asked, session))
        sending.cancel()
    return joins


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--minutes", default=10.0, help="Until the last join. The first is after a tenth.")
@click.option("--rate", default=2_000, help="Steps a second.")
@click.option("--released", "old", is_flag=True, help="Measure the released commit.")
def main(file: Path, minutes: float, rate: int, old: bool) -> None:
    with contextlib.ExitStack() as stack:
        servers, _ = stack.enter_context(fleet.kafka())
        tree = stack.enter_context(released.trees())[RELEASED if old else NOW]
        site = Site(servers, probes.POLICY, tree=tree, partitions=PARTITIONS)
        *_, gateway = (
            stack.enter_context(site.role(name)) for name in ("worker", "controller", "gateway")
        )
        gateway.wait_for("/healthz")
        asked, traffic = probes.on_every_partition(site.broker), Traffic(list(read_runs([file])))
        early, late = asyncio.run(timeline(site, gateway.url, asked, traffic, rate, minutes))
    report("longest gap on a kept partition, s", late.kept, KEPT_GAP_SECONDS, at_least=False)
    report("longest gap on a moved partition, s", late.moved, GAP_SECONDS, at_least=False)
    change = abs(late.moved / early.moved - 1)
    report("its change from a tenth of the closed runs", change, 0.5, at_least=False)
    for name, paused in (("paused runs but `pause`", True), ("the others but `continue`", False)):
        wrong = sum(probe.wrong for probe in asked if probe.paused == paused)
        report(f"answers to {name}", wrong, 0, at_least=False)


if __name__ == "__main__":
    main()
