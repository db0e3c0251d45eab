"""`make bench-recovery`: how long a killed worker's runs wait, with and without a day-old pause."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from benchmarks import fleet
from benchmarks.fleet import Role, Site
from benchmarks.processes import report
from benchmarks.workload import CONCURRENT_RUNS, DEADLINE_SECONDS, PARTITIONS, TopicSize, renamed
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Decision, Start, Step
from forewarn.schemas.ids import alarm_id
from forewarn.schemas.runs import Run, read_runs
from forewarn.streams.ingest import to_records
from forewarn.streams.kafka.producer import Producer, require_delivery

COPIES = 3
_SETTLE_SECONDS = 10
_POLICY = "[fleets.default]\npause_seconds = 172800"
# Enough that every partition has one.
_PROBES = [Step(run_id=f"probe-{number}", step=0) for number in range(5 * PARTITIONS)]


class Recovery(NamedTuple):
    seconds: float
    """From the kill until every partition answers the gate."""
    rebuilding: float


def pause_a_day_ago(site: Site) -> None:
    producer, then = Producer(site.broker), datetime.now(UTC) - timedelta(days=1)
    for step in _PROBES:
        pause = Decision(run_id=step.run_id, alarm_id=alarm_id(step, "rule"), action="pause")
        events = [Start(run_id=step.run_id), msgspec.structs.replace(step, phase="pending"), pause]
        for record in to_records(events, site.broker.topics):  # type: ignore[arg-type]
            producer.send(*record, require_delivery, timestamp=then)
    while len(producer):
        producer.poll(0.01)


def drop_checkpoints(site: Site) -> None:
    admin, topic = AdminClient(site.broker.client_config()), site.broker.topics.checkpoints
    ends = [TopicPartition(topic, number, -1) for number in range(PARTITIONS)]
    for deletion in admin.delete_records(ends).values():
        deletion.result(30)


def recover(site: Site, stack: contextlib.ExitStack, gateway: Role, action: str) -> Recovery:
    """Kills the worker that the stack holds, and puts another there."""
    began = time.monotonic()
    stack.close()
    worker = stack.enter_context(site.role("worker"))
    for step in _PROBES:
        if (answer := fleet.ask(gateway.url, "/v1/gate?wait=60", step)[0])["action"] != action:
            raise ForewarnError(f"after the kill, {step.run_id} was told {answer}")
    return Recovery(time.monotonic() - began, worker.metric("forewarn_rebuild_seconds_sum"))


def measure(servers: str, runs: Sequence[Run], *, old: bool, repeats: int) -> list[Recovery]:
    """The median of some kills. With `old`, then one more after the checkpoints are lost."""
    site = Site(servers, _POLICY, closed_seconds=2, backlog_records=10**9)
    if old:
        pause_a_day_ago(site)
    finished = renamed(runs, 10 * COPIES if old else COPIES)
    unfinished = [events[:-1] for events in renamed(runs[:CONCURRENT_RUNS], 1, "-open")]
    verdicts, steps = TopicSize(site.broker, site.broker.topics.verdicts), 0
    with site.role("gateway") as gateway, contextlib.ExitStack() as stack:
        stack.enter_context(site.role("worker"))
        for some in (finished, unfinished):
            steps += asyncio.run(fleet.post(gateway.url, fleet.requests(some, 100, 1)))
        deadline = time.monotonic() + DEADLINE_SECONDS
        while verdicts() < steps and time.monotonic() < deadline:
            time.sleep(0.5)
        time.sleep(_SETTLE_SECONDS)
        click.echo(f"A log of {steps:,} steps{', after runs that were paused a day ago' * old}")
        turns = [
            recover(site, stack, gateway, "pause" if old else "continue") for _ in range(repeats)
        ]
        found = [Recovery(*map(statistics.median, zip(*turns, strict=True)))]
        if old:
            drop_checkpoints(site)
            found.append(recover(site, stack, gateway, "pause"))
    for (seconds, rebuilding), name in zip(found, ("", ", without checkpoints"), strict=False):
        click.echo(f"  {seconds:.1f} s, of which {rebuilding:.2f} s rebuilding{name}")
    return found


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--repeats", default=3, help="Times are the median of this many kills.")
def main(file: Path, repeats: int) -> None:
    with fleet.kafka() as (servers, _):
        runs = list(read_runs([file]))
        usual, old = (measure(servers, runs, old=o, repeats=repeats)[0] for o in (False, True))
    report("recovery, old / usual", old.seconds / usual.seconds, 2, at_least=False)
    report("the rebuild alone", old.rebuilding / usual.rebuilding, 2, at_least=False)


if __name__ == "__main__":
    main()
