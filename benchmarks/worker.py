"""`make bench`: one worker with `fast` on Apache Kafka, beside its peers in the same run."""

import asyncio
import contextlib
import itertools
import logging
import statistics
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import psutil
from msgspec.structs import replace

from benchmarks import processes
from benchmarks.depth import step_costs
from benchmarks.processes import report, role
from benchmarks.workload import DEADLINE_SECONDS, TopicSize, fill, rate, renamed
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Event
from forewarn.schemas.runs import Run, read_runs
from forewarn.streams.kafka.broker import connect
from infra.kafka.local import KafkaUnavailable, apache_kafka, free_port

OPEN_RUNS = 10_000
OPEN_STEPS = 20


def steps_per_second(kind: str, servers: str, runs: Sequence[Run], copies: int, per: int) -> float:
    """`per` is the number of events in a record."""
    broker = fill(servers, renamed(runs, copies), per)
    steps = copies * sum(len(run.steps) for run in runs)
    records = TopicSize(broker, broker.topics.steps)()
    peer = ("benchmarks.peers", kind, servers, broker.prefix, str(records))
    with role("worker", broker) if kind == "worker" else processes.process(*peer) as process:
        if kind == "idle" and process.stdout:
            return float(process.stdout.readline()) * steps / records
        return rate(TopicSize(broker, broker.topics.verdicts), steps)


def peak_megabytes(servers: str, runs: Sequence[Run]) -> tuple[float, float]:
    """A worker's resident memory while it takes in the open runs, and while it rebuilds them."""
    steps = itertools.cycle([step for run in runs for step in run.steps])

    def open_runs() -> Iterator[list[Event]]:
        for number, run in zip(range(OPEN_RUNS), itertools.cycle(runs), strict=False):
            own = [replace(next(steps), run_id=f"r{number}", step=n) for n in range(OPEN_STEPS)]
            yield [replace(run.start, run_id=f"r{number}"), *own]

    broker = fill(servers, open_runs(), 10)
    verdicts, peaks = TopicSize(broker, broker.topics.verdicts), []
    for _ in ("take in", "rebuild"):
        with role("worker", broker) as process:
            peak, deadline = 0, time.monotonic() + DEADLINE_SECONDS
            watched = psutil.Process(process.pid)
            while verdicts() < OPEN_RUNS * OPEN_STEPS or not _is_serving(watched):
                if time.monotonic() > deadline:
                    raise TimeoutError("the worker did not finish")
                peak = max(peak, watched.memory_info().rss)
                time.sleep(0.05)
            peaks.append(peak / 1e6)
            process.terminate()
            process.wait(30)
    return peaks[0], peaks[1]


def _is_serving(worker: psutil.Process) -> bool:
    for connection in worker.net_connections():
        if connection.status == psutil.CONN_LISTEN:
            url = f"http://127.0.0.1:{connection.laddr[1]}/healthz"
            with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=0.1):
                return True
    return False


def measure(servers: str, runs: Sequence[Run], repeats: int) -> None:
    contenders = {
        "idle Faust agent": ("idle", 4, 1),
        "Faust agent with a table": ("table", 1, 1),
        "worker": ("worker", 4, 1),
        "worker, ten events to a record": ("worker", 12, 10),
    }
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):  # in turns, so that a busy minute slows them all
        for name, (kind, copies, per) in contenders.items():
            rates[name].append(steps_per_second(kind, servers, runs, copies, per))
    for name, found in rates.items():
        spread = f"({min(found):,.0f} to {max(found):,.0f})"
        click.echo(f"{name:<34}{statistics.median(found):>9,.0f} steps/s {spread}")
    idle, table, single, packed = map(statistics.median, rates.values())

    steps = [step for run in runs for step in run.steps]
    early, late = asyncio.run(step_costs(connect(servers, "bench-depth", 1), steps))
    click.echo(f"step 10 costs {early * 1e6:.0f} µs, and step 1,000 costs {late * 1e6:.0f} µs\n")
    taking, rebuilding = peak_megabytes(servers, runs)

    report("worker / agent with a table", single / table, 3, at_least=True)
    report("worker / idle agent", single / idle, 0.6, at_least=True)
    report("worker at ten events a record / idle agent at one", packed / idle, 2, at_least=True)
    report("step 1,000 / step 10", late / early, 1.2, at_least=False)
    report(
        f"peak MB with {OPEN_RUNS:,} open runs of {OPEN_STEPS} steps", taking, 500, at_least=False
    )
    report("peak MB while it rebuilds them", rebuilding, 500, at_least=False)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--repeats", default=5, help="Rates are the median of this many turns.")
def main(file: Path, repeats: int) -> None:
    logging.getLogger("librdkafka").setLevel(logging.ERROR)  # a new broker makes it retry
    try:
        runs, port = list(read_runs([file])), free_port()
        with tempfile.TemporaryDirectory() as folder, apache_kafka(Path(folder), port):
            click.echo(
                f"{len(runs):,} runs of {file.name}, {psutil.cpu_count()} cores, Apache Kafka"
            )
            measure(f"127.0.0.1:{port}", runs, repeats)
    except (ForewarnError, KafkaUnavailable) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
