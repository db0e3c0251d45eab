"""`make soak`: each role's memory under a steady fleet, some of whose runs pause or never end."""

import asyncio
import contextlib
import itertools
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from benchmarks import fleet
from benchmarks.fleet import Role, Site
from benchmarks.path import clickhouse
from benchmarks.processes import report
from benchmarks.workload import renamed
from forewarn.schemas.events import Event, Step
from forewarn.schemas.runs import Run, read_runs

GROWTH = 1.05
# Short, so that what a worker remembers on purpose is steady by the second quarter.
_SETTINGS: dict[str, Any] = {
    "closed_seconds": 30,
    "idle_seconds": 60,
    "mask": "secrets,emails,cards",
}
_POLICY = """
[fleets.default]
mode = "enforce"
action = "pause"
pause_seconds = 90
rules = [{name = "refund", when = 'tool == "refund"'}]
"""


def endless(runs: Sequence[Run], seconds: float) -> Iterator[list[Event]]:
    """One run in 20 is left without its end."""
    deadline = time.monotonic() + seconds
    copies = (events for lap in itertools.count() for events in renamed(runs, 1, f"-{lap}"))
    for number, events in enumerate(copies):
        if time.monotonic() > deadline:
            return
        yield events if number % 20 else events[:-1]


async def watch(roles: dict[str, Role], sizes: dict[str, list[float]]) -> None:
    """Each second, it also has a call paused at the gate."""
    for number in itertools.count():
        step = Step(run_id=f"gated-{number}", step=0, tool="refund")
        await asyncio.to_thread(fleet.ask, roles["gateway"].url, "/v1/gate?wait=60", step)
        for name, role in roles.items():
            memory = role.process.memory_info()  # not mapped files, which the kernel may drop
            sizes[name].append((memory.rss - memory.shared) / 1e6)
        await asyncio.sleep(1)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--minutes", default=20.0)
@click.option("--rate", default=1_000, help="Steps a second.")
def main(file: Path, minutes: float, rate: int) -> None:
    sizes: dict[str, list[float]] = defaultdict(list)
    with fleet.kafka() as (servers, _), contextlib.ExitStack() as stack:
        runs = list(read_runs([file], as_sent=True))
        site = Site(servers, _POLICY, clickhouse=stack.enter_context(clickhouse()), **_SETTINGS)
        names = ("recorder", "worker 1", "worker 2", "controller", "gateway")
        roles = {name: stack.enter_context(site.role(name.split()[0])) for name in names}
        roles["gateway"].wait_for("/healthz")

        async def soak() -> int:
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(watch(roles, sizes))
                sent = fleet.requests(endless(runs, 60 * minutes), 100, 1)
                steps = await fleet.post(roles["gateway"].url, sent, rate)
                watching.cancel()
            return steps

        steps = asyncio.run(soak())
        written = sum(role.metric("forewarn_checkpoints_total") for role in roles.values())
        audited = sum(role.metric("forewarn_verdicts_total") for role in roles.values())
    click.echo(
        f"{steps:,} steps in {minutes:g} min, {audited:,.0f} verdicts, {written:.0f} checkpoints"
    )
    grown = []
    for name, found in sizes.items():
        size = len(found) // 4
        quarters = [statistics.median(found[n * size : (n + 1) * size]) for n in range(4)]
        grown.append(quarters[3] / quarters[1])
        by_quarter = ", ".join(f"{quarter:.0f}" for quarter in quarters)
        report(f"{name}: {by_quarter} MB. Last / second", grown[-1], GROWTH, at_least=False)
    sys.exit(max(grown) > GROWTH)


if __name__ == "__main__":
    main()
