"""`make bench-flood`: one fleet's gate, while another sends all that the gateway will take."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Sequence
from pathlib import Path

import aiohttp
import click
import msgspec
import numpy as np

from benchmarks import fleet, guarded_agent, released
from benchmarks.fleet import Request
from benchmarks.guarded_agent import Call
from benchmarks.processes import process, report
from benchmarks.released import NOW, RELEASED
from benchmarks.workload import renamed
from forewarn.schemas.runs import read_runs

CLIENTS = 6
BATCH = 200
_MARK = "-of-the-flood"


async def flood(url: str, sent: Sequence[Request], seconds: float) -> int:
    """Each client sends the runs over and over under new ids. Gives the events accepted."""
    accepted = 0

    async def client(session: aiohttp.ClientSession, number: int) -> None:
        nonlocal accepted
        for lap in itertools.count():
            for request in sent:
                body = request.body.replace(_MARK.encode(), f"-{number}-{lap}".encode())
                await fleet.deliver(session, url, body)
                accepted += request.events

    with contextlib.suppress(TimeoutError):
        async with aiohttp.ClientSession() as session, asyncio.timeout(seconds):
            await asyncio.gather(*(client(session, number) for number in range(CLIENTS)))
    return accepted


def p99(name: str, calls: Sequence[Call]) -> float:
    if not calls:
        raise click.ClickException(f"{name}: there were none, so give it more --seconds")
    median, worst = np.quantile([call.waited for call in calls], (0.5, 0.99))
    click.echo(f"{name}: median {median * 1e3:.1f} ms, p99 {worst * 1e3:.1f} ms, of {len(calls):,}")
    return float(worst)


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--seconds", default=60.0, help="Of the idle time, and then of the flood.")
@click.option("--kafka", is_flag=True, help="On Apache Kafka, and not the embedded broker.")
@click.option("--released", "old", is_flag=True, help="Measure the released commit and its SDK.")
def main(file: Path, seconds: float, kafka: bool, old: bool) -> None:
    sent = list(fleet.requests(renamed(list(read_runs([file])), 1, _MARK), BATCH, 1))
    with contextlib.ExitStack() as stack:
        tree = stack.enter_context(released.trees())[RELEASED if old else NOW]
        settings = {"kafka": stack.enter_context(fleet.kafka())[0]} if kafka else {}
        system = stack.enter_context(fleet.up(settings, guarded_agent.POLICY, tree=tree))
        system.wait_for("/healthz")
        agent = stack.enter_context(
            process(guarded_agent.__name__, system.url, str(2 * seconds), tree=tree)
        )
        assert agent.stdout is not None
        if not agent.stdout.readline():
            raise click.ClickException("the agent ended before it had warmed up")
        time.sleep(seconds)
        began = time.time()
        accepted = asyncio.run(flood(system.url, sent, seconds))
        calls = msgspec.json.decode(agent.stdout.readline(), type=list[Call])

    click.echo(f"The flood: {accepted / seconds:,.0f} events/s accepted from {CLIENTS} clients")
    idle = p99("Calls while idle", [call for call in calls if call.began + call.waited < began])
    busy = p99("Calls in the flood", [call for call in calls if call.began + call.waited >= began])
    forbidden = [call.ran for call in calls if call.forbidden]
    allowed = [call.ran for call in calls if not call.forbidden]
    click.echo(f"{allowed.count(False):,} of {len(allowed):,} calls that no rule stops were denied")
    report("p99, in the flood / idle", busy / idle, 3, at_least=False)
    report(
        f"calls run, of {len(forbidden):,} that the rule stops", sum(forbidden), 0, at_least=False
    )


if __name__ == "__main__":
    main()
