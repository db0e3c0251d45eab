"""`make bench-path`: from HTTP to history. Each role alone, and then all of them together."""

import asyncio
import contextlib
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from benchmarks import fleet, processes
from benchmarks.fleet import Request, Site, cpu_seconds
from benchmarks.processes import report
from benchmarks.workload import DEADLINE_SECONDS, TopicSize, renamed
from forewarn.schemas.runs import Run, read_runs
from infra.clickhouse.front import clickhouse_front
from infra.kafka.local import free_port

_DELAYS = """
SELECT quantiles(0.5, 0.99)(dateDiff('millisecond', s.time, v.time)) AS audited,
    quantiles(0.5, 0.99)((bitShiftLeft(toUInt64(1), 63) - v.precedence) / 1e6
        - toUnixTimestamp64Milli(s.time)) AS recorded
FROM private_steps AS s JOIN private_verdicts AS v USING (fleet, run_id, attempt, step)
WHERE endsWith(run_id, '-paced')
"""
_BYTES = "SELECT sum(bytes_on_disk) AS n FROM system.parts WHERE active AND database = 'forewarn'"


class Shape(NamedTuple):
    name: str
    per_request: int
    per_run: int
    copies: int
    mask: str | None = None


SHAPES = (
    Shape("100 events a request, each of another run", 100, 1, 8),
    Shape("The same, with all masking on", 100, 1, 8, "secrets,emails,cards"),
    Shape("1 event a request", 1, 1, 8),
)


class Pace(NamedTuple):
    steps_per_second: float
    cpu_microseconds: float


def paced(count: Callable[[], float], total: float, steps: int, process: psutil.Process) -> Pace:
    """From a tenth of the total to all of it, which leaves start-up out."""
    deadline, first = time.monotonic() + DEADLINE_SECONDS, None
    while time.monotonic() < deadline:
        now = (count(), time.monotonic(), cpu_seconds([process]))
        if first is not None and now[0] >= total:
            done, seconds, cpu = (late - early for late, early in zip(now, first, strict=True))
            done *= steps / total
            return Pace(done / seconds, 1e6 * cpu / done)
        if first is None and now[0] >= total / 10:
            first = now
        time.sleep(0.1)
    raise TimeoutError(f"{count():,} of {total:,} after {DEADLINE_SECONDS} s")


@contextlib.contextmanager
def clickhouse() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name, clickhouse_front(Path(name), free_port()) as url:
        yield url


def alone(servers: str, shape: Shape, sent: Sequence[Request]) -> dict[str, Pace]:
    """Each role reads what the one before it wrote."""
    site, found = Site(servers, mask=shape.mask or []), {}
    topics = site.broker.topics
    with site.role("gateway", backlog_records=10**9) as gateway:
        began, cpu = time.monotonic(), cpu_seconds([gateway.process])
        steps = asyncio.run(fleet.post(gateway.url, sent))
        cpu, seconds = cpu_seconds([gateway.process]) - cpu, time.monotonic() - began
        found["gateway"] = Pace(steps / seconds, 1e6 * cpu / steps)
    records = TopicSize(site.broker, topics.steps)()
    peer = ("benchmarks.idle_agent", servers, site.broker.prefix, str(records))
    with processes.process(*peer) as idle:
        assert idle.stdout is not None
        found["no-op Faust agent"] = Pace(float(idle.stdout.readline()) * steps / records, 0)
    with site.role("worker") as worker:
        found["worker"] = paced(
            TopicSize(site.broker, topics.verdicts), steps, steps, worker.process
        )
    rows = sum(request.events for request in sent) + steps
    with clickhouse() as url, site.role("recorder", clickhouse=url) as recorder:
        found["recorder"] = paced(
            lambda: recorder.metric("forewarn_recorded_rows"), rows, steps, recorder.process
        )
    return found


def together(servers: str, broker: psutil.Process, runs: Sequence[Run]) -> None:
    shape = SHAPES[0]
    sent = list(fleet.requests(renamed(runs, shape.copies), shape.per_request, shape.per_run))
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(clickhouse())
        site = Site(servers, clickhouse=url, backlog_records=10**9)
        names = ("recorder", "worker", "worker", "controller", "gateway")
        roles = [stack.enter_context(site.role(name)) for name in names]
        parts = defaultdict(list, {"Kafka": [broker], "ClickHouse": [fleet.listener(url)]})
        for name, role in zip(names, roles, strict=True):
            parts[name].append(role.process)
        parts["the load"].append(psutil.Process())
        gateway = roles[-1].url
        time.sleep(5)  # for the workers to share the partitions out

        def recorded(total: int) -> None:
            sql = "SELECT least((SELECT count() FROM steps), (SELECT count() FROM verdicts)) AS n"
            deadline = time.monotonic() + DEADLINE_SECONDS
            while roles[0].metric("forewarn_recorded_rows") < 2 * total or (
                fleet.ask(gateway, "/v1/query", {"sql": sql})[0]["n"] < total
            ):
                if time.monotonic() > deadline:
                    raise TimeoutError("history did not catch up")
                time.sleep(0.2)

        began, before = time.monotonic(), {name: cpu_seconds(p) for name, p in parts.items()}
        recorded(steps := asyncio.run(fleet.post(gateway, sent)))
        rate = steps / (time.monotonic() - began)
        costs = {name: (cpu_seconds(p) - before[name]) / steps for name, p in parts.items()}
        stored = fleet.ask(gateway, "/v1/query", {"sql": _BYTES})[0]["n"] / steps

        again = fleet.requests(renamed(runs, 2, "-paced"), shape.per_request, shape.per_run)
        recorded(steps + asyncio.run(fleet.post(gateway, again, rate / 2)))
        (delays,) = fleet.ask(gateway, "/v1/query", {"sql": _DELAYS})

    click.echo(f"\nAll together with two workers: {rate:,.0f} steps/s from HTTP to history")
    for name, cost in sorted(costs.items(), key=lambda pair: -pair[1]):
        share = cost / sum(costs.values())
        click.echo(f"  {name:<14}{1e6 * cost:>6.0f} µs a step{share:>6.0%}")
    size = sum(len(request.body) for request in sent) / steps
    click.echo(f"  A step is {size:,.0f} bytes as it is sent, and {stored:,.0f} in history")
    for name, (median, worst) in delays.items():
        click.echo(f"  At half that rate, {name} after {median:,.0f} ms, p99 {worst:,.0f}")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--repeats", default=3, help="Figures are the median of this many turns.")
@click.option("--shapes", default=len(SHAPES), help="Only the first so many kinds of request.")
def main(file: Path, repeats: int, shapes: int) -> None:
    with fleet.kafka() as (servers, broker):
        runs = list(read_runs([file], as_sent=True))
        click.echo(f"{len(runs):,} runs of {file.name}, {psutil.cpu_count()} cores, Apache Kafka")
        for shape in SHAPES[:shapes]:
            events = renamed(runs, shape.copies)
            sent = list(fleet.requests(events, shape.per_request, shape.per_run))
            turns = [
                alone(servers, shape, sent) for _ in range(repeats if shape is SHAPES[0] else 1)
            ]
            click.echo(f"\n{shape.name}")
            rates = {}
            for name in turns[0]:
                rate, cpu = map(statistics.median, zip(*(t[name] for t in turns), strict=True))
                rates[name], cost = rate, f"{cpu:>6.0f} µs of CPU a step" if cpu else ""
                click.echo(f"  {name + ' alone':<26}{rate:>8,.0f} steps/s{cost}")
            for name in ("gateway", "recorder"):
                report(f"  {name} / worker", rates[name] / rates["worker"], 2, at_least=True)
        together(servers, broker, runs)


if __name__ == "__main__":
    main()
