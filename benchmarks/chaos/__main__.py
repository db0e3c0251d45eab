"""`make chaos`."""

import asyncio
import contextlib
import json
import logging
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random

import aiohttp
import click

from benchmarks.chaos.agents import Agents
from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.compare import TOPICS, VIEWS, Difference, Rows, differences
from benchmarks.chaos.deployment import Deployment
from benchmarks.chaos.embedded import Embedded
from benchmarks.chaos.expected import expect
from benchmarks.chaos.faults import EMBEDDED_FAULTS, FAULTS, SHORT, schedule
from benchmarks.chaos.plan import make_held, make_plan
from benchmarks.chaos.rounds import Round
from benchmarks.chaos.waiting import Stuck
from forewarn.streams.roles import RECORDER, WORKER
from infra.kafka.local import KafkaFailed, KafkaUnavailable

_LAST_ANSWER_SECONDS = 90
_CASES_SHOWN = 5
_ROUNDS = 28


@click.command()
@click.option("--short", is_flag=True, help="One round of most faults, with 2,500 steps each.")
@click.option("--rounds", type=click.IntRange(1), help=f"{_ROUNDS} by default.")
@click.option("--steps", type=click.IntRange(500), help="In all. 5,000 a round by default.")
@click.option("--seed", default=0, show_default=True)
@click.option("--fault", "faults", type=click.Choice(FAULTS), multiple=True, help="Only these.")
@click.option(
    "--sabotage",
    type=click.Choice((WORKER, RECORDER)),
    is_flag=False,
    flag_value=WORKER,
    help="This role, by default the workers, acknowledges before delivery. The check must fail.",
)
def main(
    short: bool,
    rounds: int | None,
    steps: int | None,
    seed: int,
    faults: Sequence[str],
    sabotage: str | None,
) -> None:
    """Exits with 1 if history or a gate's answer is wrong, and with 2 if a round got stuck."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    logging.getLogger("librdkafka").disabled = True  # it reports each try at a broker that is away
    # A broker lives too briefly here to repay the optimising compiler.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
    began, faults = time.monotonic(), faults or (SHORT if short else list(FAULTS))
    rounds = rounds or (len(faults) if short else _ROUNDS)
    steps = steps or rounds * (2_500 if short else 5_000)
    folder = Path(tempfile.mkdtemp(prefix="forewarn-chaos-"))
    click.echo(f"Seed {seed}. The logs are in {folder}, which stays unless the check passes.")
    chosen = schedule(Random(seed), rounds, faults)
    parts: dict[Callable[[], Deployment], list[str]] = {
        partial(Cluster, folder / "cluster", sabotage): [
            fault for fault in chosen if fault not in EMBEDDED_FAULTS
        ],
        partial(Embedded, folder / "embedded"): [f for f in chosen if f in EMBEDDED_FAULTS],
    }
    found: list[Difference] = []
    waits: list[float] = []
    try:
        for make, some in parts.items():
            if some:
                with contextlib.closing(make()) as deployment:
                    share = steps * len(some) // rounds
                    found += asyncio.run(check(deployment, some, share, seed, waits))
    except* (Stuck, KafkaFailed, KafkaUnavailable) as stuck:
        click.echo(f"STUCK: {stuck.exceptions[0]}")
        sys.exit(2)
    click.echo(f"\nThe longest that a run went ungated: {max(waits):.1f} s")
    cases = defaultdict(list)
    for kind, case in found:
        cases[kind].append(case)
    for kind, some in cases.items():
        click.echo("\n    ".join([f"{kind}: {len(some):,}", *some[:_CASES_SHOWN]]))
    click.echo(f"{'FAILED' if found else 'Passed'} after {time.monotonic() - began:.0f} s.")
    if found:
        sys.exit(1)
    shutil.rmtree(folder)


async def check(
    deployment: Deployment, faults: list[str], steps: int, seed: int, waits: list[float]
) -> list[Difference]:
    """Adds to `waits` how long each gate call took."""
    click.echo(f"\n{deployment.title}")
    plan = make_plan(seed, steps, len(faults))
    await asyncio.to_thread(deployment.open)
    await deployment.await_whole()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        agents = Agents(http, deployment.url, plan.timeline)
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(agents.run())
            home = partial(deployment.offsets.broker.home, deployment.offsets.topics.steps)
            await agents.hold(make_held(deployment.partitions, home))
            await play(deployment, agents, faults, seed)
            waiting = await agents.finish(_LAST_ANSWER_SECONDS)
            sending.cancel()
    waits += agents.waits
    streamed, offsets = plan.streamed + agents.bursts, deployment.offsets
    expected = await asyncio.to_thread(expect, streamed, agents.gated, deployment.folder)
    await offsets.drain()
    checkpoints = len(await offsets.read(offsets.topics.checkpoints))
    values = {name: await offsets.read(getattr(offsets.topics, name)) for name in TOPICS}
    topics: dict[str, Rows] = {name: [*map(json.loads, some)] for name, some in values.items()}
    views = read_views(deployment)
    report(agents, views, topics)
    click.echo(f"Records of checkpoints: {checkpoints:,}")
    found = [*differences(expected, agents.gated, views, topics)]
    return found + [("requests that were never accepted", f"in {_LAST_ANSWER_SECONDS} s")] * waiting


async def play(deployment: Deployment, agents: Agents, faults: list[str], seed: int) -> None:
    click.echo("Round  Fault                  Open runs  Records in flight  Seconds  Ungated")
    for number, fault in enumerate(faults, 1):
        began, ends = time.monotonic(), len(agents.timeline) * number // len(faults)
        answered = len(agents.waits)
        played = Round(deployment, agents, Random(f"{seed}/{number}"), ends)
        try:
            await played.play(FAULTS[fault])
        except Stuck as cause:
            raise Stuck(f"round {number}, {fault}: {cause}") from None
        figures = f"{played.open_runs:>9,}{played.in_flight:>19,}{time.monotonic() - began:>9.0f}"
        click.echo(f"{number:>5}  {fault:<23}{figures}{max(agents.waits[answered:]):>7.1f} s")


def read_views(deployment: Deployment) -> dict[str, Rows]:
    with deployment.final_history() as history, history.client(readonly=True) as client:
        found = {v: client.raw_query(f"SELECT * FROM {v}", fmt="JSONEachRow") for v in VIEWS}
    return {view: [*map(json.loads, lines.splitlines())] for view, lines in found.items()}


def report(agents: Agents, views: dict[str, Rows], topics: dict[str, Rows]) -> None:
    told = Counter(action for agent in agents.gated for action in agent.answers.values())
    held = sum(set(agent.answers.values()) != {"continue"} for agent in agents.gated)
    repeats = {n: len(rows) - len({row["id"] for row in rows}) for n, rows in topics.items()}
    for title, counts in {
        "In history": {view: len(rows) for view, rows in views.items()},
        "Further copies on the topics": repeats,
        "Gated agents": {"in all": len(agents.gated), "stopped or paused": held},
        "The gate said": told,
    }.items():
        click.echo(f"{title}: {', '.join(f'{n:,} {name}' for name, n in counts.items())}")
    click.echo(f"Requests sent again: {agents.retries:,}")


if __name__ == "__main__":
    main()
