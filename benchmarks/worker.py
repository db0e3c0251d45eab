"""`make bench-worker`: one worker at its defaults, on Apache Kafka, beside the released one."""

import asyncio
import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import psutil
from msgspec.structs import replace

from benchmarks import fleet, released
from benchmarks.depth import PAST_RULES, step_costs
from benchmarks.fleet import Site
from benchmarks.processes import report, spread
from benchmarks.released import NOW, RELEASED
from benchmarks.workload import CONCURRENT_RUNS, TopicSize, produce, rate, renamed, wait_until
from forewarn.schemas.events import Event
from forewarn.schemas.runs import Run, read_runs
from forewarn.serving.policy.policy import Policy
from forewarn.streams.kafka.broker import connect

OPEN_STEPS = 20
AIMS = {10: 1.3, 1: 1.3}
"""By the number of events in a record, how many times the released worker's rate."""
_SETTLE_SECONDS = 5


class Memory(NamedTuple):
    """In bytes of resident memory."""

    idle: int
    """With no open run, and with its caches filled by some that have ended."""
    halfway: int
    holding: int
    rebuilding: int
    """The peak of the next worker."""


def steps_per_second(site: Site, runs: Sequence[Run], copies: int, per_record: int) -> float:
    produce(site.broker, renamed(runs, copies), per_record)
    steps = copies * sum(len(run.steps) for run in runs)
    with site.role("worker"):
        return rate(TopicSize(site.broker, site.broker.topics.verdicts), steps)


def open_runs(runs: Sequence[Run], count: int) -> Iterator[list[Event]]:
    steps = itertools.cycle([step for run in runs for step in run.steps])
    for number, run in zip(range(count), itertools.cycle(runs), strict=False):
        own = [replace(next(steps), run_id=f"r{number}", step=n) for n in range(OPEN_STEPS)]
        yield [replace(run.start, run_id=f"r{number}"), *own]


def memory(site: Site, runs: Sequence[Run], count: int) -> Memory:
    """The runs come in waves that the worker finishes, so that no backlog counts as theirs."""
    verdicts, remaining = (
        TopicSize(site.broker, site.broker.topics.verdicts),
        open_runs(runs, count),
    )
    with site.role("worker") as worker:
        worker.wait_for("/healthz")
        produce(site.broker, renamed(runs, 1), 10)
        wait_until(verdicts, sent := sum(len(run.steps) for run in runs), "verdicts")
        time.sleep(_SETTLE_SECONDS)
        idle = halfway = worker.process.memory_info().rss
        half = sent + count * OPEN_STEPS // 2
        while wave := list(itertools.islice(remaining, CONCURRENT_RUNS)):
            produce(site.broker, wave, 10)
            sent += len(wave) * OPEN_STEPS
            wait_until(verdicts, sent, "verdicts")
            if sent - len(wave) * OPEN_STEPS < half <= sent:
                time.sleep(_SETTLE_SECONDS)
                halfway = worker.process.memory_info().rss
        time.sleep(_SETTLE_SECONDS)
        holding = worker.process.memory_info().rss
        worker.stop()

    with site.role("worker") as worker:
        sizes = []

        def rebuilt() -> float:
            sizes.append(worker.process.memory_info().rss)
            return worker.metric("forewarn_open_runs")

        wait_until(rebuilt, count, "rebuilt runs")
    return Memory(idle, halfway, holding, max(sizes))


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--repeats", default=3, help="Rates are the median of this many turns.")
@click.option("--copies", default=24, help="Of the file's runs, in each turn.")
@click.option("--open-runs", "count", default=10_000, help="For the memory.")
def main(file: Path, repeats: int, copies: int, count: int) -> None:
    rates: dict[tuple[int, str], list[float]] = defaultdict(list)
    with fleet.kafka() as (servers, _), released.trees() as trees:
        runs = list(read_runs([file], as_sent=True))
        click.echo(f"{len(runs):,} runs of {file.name}, {psutil.cpu_count()} cores, Apache Kafka")
        for per_record in AIMS:
            for name in released.in_turns(repeats):
                site = Site(servers, tree=trees[name])
                rates[per_record, name].append(steps_per_second(site, runs, copies, per_record))
            for name in trees:
                click.echo(
                    f"{name}, {per_record} a record: {spread(rates[per_record, name])} steps/s"
                )

        per_run = {}
        sizes = {name: memory(Site(servers, tree=trees[name]), runs, count) for name in trees}
        for name, (idle, halfway, holding, rebuilding) in sizes.items():
            per_run[name] = (holding - idle) / count
            click.echo(
                f"{name}: {idle / 1e6:.0f} MB idle, {holding / 1e6:.0f} with {count:,} open runs of"
                f" {OPEN_STEPS} steps ({per_run[name]:,.0f} bytes each, and"
                f" {2 * (holding - halfway) / count:,.0f} for each of the second half), and at most"
                f" {rebuilding / 1e6:.0f} in their rebuild"
            )

        steps = [step for run in runs for step in run.steps]
        depths: dict[str, tuple[float, float]] = {}
        for name, policy in {"no rules": Policy(), "20 rules over the past": PAST_RULES}.items():
            broker = connect(servers, f"bench-depth-{len(depths)}", 1)
            early, late = asyncio.run(step_costs(broker, steps, policy))
            click.echo(f"{name}: step 10 costs {early * 1e6:.0f} µs, step 1,000 {late * 1e6:.0f}")
            depths[f"step 1,000 / step 10, {name}"] = late / early, 1.5 if policy.rules else 1.2

    for per_record, aim in AIMS.items():
        now, then = (statistics.median(rates[per_record, name]) for name in (NOW, RELEASED))
        report(f"now / released, events in a record: {per_record}", now / then, aim, at_least=True)
    report(
        "now / released, memory per open run", per_run[NOW] / per_run[RELEASED], 1, at_least=False
    )
    for name, (ratio, most) in depths.items():
        report(name, ratio, most, at_least=False)
    report(
        "peak MB, holding or rebuilding the open runs", max(sizes[NOW]) / 1e6, 500, at_least=False
    )


if __name__ == "__main__":
    main()
