"""`forewarn demo` and `forewarn replay`."""

import asyncio
import contextlib
import itertools
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from forewarn.cli import options
from forewarn.cli.inputs import runs_from, with_outcomes
from forewarn.cli.live import Live
from forewarn.cli.output import BadInput, print_json
from forewarn.cli.signals import run_until_signal
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import Fleet
from forewarn.schemas.outcomes import OutcomeFile

if TYPE_CHECKING:
    from forewarn.client import Client
    from forewarn.serving.policy.policy import Policy

_SETTLE_SECONDS = 30


def _pipeline_options(command: Callable[..., None]) -> Callable[..., None]:
    shared = (options.url, options.data, options.clickhouse, options.kafka, options.auditing)
    for option in reversed((*shared, options.bundles, options.config, options.as_json)):
        command = option(command)
    return command


@click.command()
@click.option("--seed", default=0, help="The same seed gives the same fleet.")
@click.option(
    "--scenario",
    type=click.Choice(("watch", "pilot")),
    default="watch",
    help="`pilot` finds out on two fleets whether warnings help.",
)
@click.option("--serve", is_flag=True, help="Leave the console open afterwards, until Ctrl-C.")
@click.option("--port", type=int, help="Of the console, with --serve. 8470 by default.")
@_pipeline_options
def demo(
    seed: int, scenario: str, serve: bool, config: Path | None, as_json: bool, **flags: Any
) -> None:
    """Watch Forewarn audit a simulated fleet of agents."""
    from forewarn.cli.pilot import describe_live
    from forewarn.demo import approval, fleet, pilots

    if flags["port"] is not None and not serve:
        raise ForewarnError("--port is for --serve")
    live = Live(quiet=as_json)

    async def stay(client: "Client") -> None:
        if as_json:
            print_json({"console": client.url})
        live.say(f"\nThe console is at {client.url}/ until Ctrl-C.")
        if scenario == "watch":
            live.say("A run is paused there, and waits for you to resume or stop it.")
            await approval.keep_one_waiting(client, seed)
        await asyncio.Event().wait()

    afterwards = stay if serve else None

    async def watch(client: "Client") -> None:
        with live:
            summary = await fleet.play(client, seed, live)
        live.summary(summary)
        for run_id, fault in await fleet.missed(client):
            live.say(f"  Missed: {run_id}, which {fault}.")
        gated = await approval.play(client, live.say)
        if as_json:
            print_json({"simulated": True, **msgspec.structs.asdict(summary), "gated_run": gated})

    async def pilot(client: "Client") -> None:
        reports = {}
        for name, habits in pilots.FLEETS.items():
            live.say(f"\nThe agents of {name} {habits.story}. Running {pilots.RUNS} tasks.")
            reports[name] = await pilots.play(client, name, seed)
            for line in describe_live(reports[name]):
                live.say(f"  {line}")
        if as_json:
            print_json({"simulated": True, "fleets": reports})

    if scenario == "pilot":
        live.say(
            "Two simulated fleets in pilot mode: half of the alarmed runs get a warning.\n"
            "The pipeline, the auditor and the report are real, and are not told which is which."
        )
        _through_pipeline(config, flags, live, pilot, pilots.POLICIES, afterwards)
        return
    live.say(
        f"A simulated fleet: {fleet.RUNS} scripted runs, a few of which go wrong. The pipeline and "
        "the auditor are real,\nand the auditor is not told which runs those are."
    )
    _through_pipeline(config, flags, live, watch, approval.POLICIES, afterwards)


@click.command()
@options.files
@options.outcomes
@click.option("--fleet", metavar="NAME", help="Put every run in this fleet, whatever it names.")
@click.option("--act", is_flag=True, help="Treat them as live: post webhooks, warn and pause.")
@_pipeline_options
def replay(
    files: tuple[Path, ...],
    outcomes: Path | None,
    fleet: str | None,
    act: bool,
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Send recorded runs through the pipeline as backfill, and wait until history has them."""
    from forewarn.replay import recorded

    live, bad = Live(quiet=as_json), BadInput()
    runs = runs_from(files, None, bad, as_sent=True)
    if fleet is not None:
        try:
            name = msgspec.convert(fleet, Fleet)
        except msgspec.ValidationError as cause:
            raise ForewarnError(f"--fleet is not a fleet's name: {cause}") from None
        runs = (run.in_fleet(name) for run in runs)
    table = OutcomeFile(outcomes) if outcomes else None
    runs = with_outcomes(runs, table, bad) if table else runs
    first = list(itertools.islice(runs, 1))  # a file's fault shows before anything starts

    async def play(client: "Client") -> None:
        with live:
            every = itertools.chain(first, runs)
            summary = await recorded.replay(client, every, live, bad, corrections=table, act=act)
        if as_json:
            print_json(summary)
        live.summary(summary)

    if first:
        _through_pipeline(config, flags, live, play)
    bad.finish()


def _through_pipeline(
    config: Path | None,
    flags: dict[str, Any],
    live: Live,
    job: Callable[["Client"], Awaitable[None]],
    policies: Mapping[str, "Policy"] | None = None,
    afterwards: Callable[["Client"], Awaitable[None]] | None = None,
) -> None:
    """Runs a job against the gateway at --url, or else against a pipeline of its own.

    `afterwards` goes on until a signal, and the pipeline then has the usual port.
    """
    from forewarn.client import connected
    from forewarn.settings import load_settings

    settings = load_settings(config, flags)
    if settings.url and (
        extra := [name for name, value in flags.items() if value and name != "url"]
    ):
        flag = extra[0].replace("_", "-")
        raise ForewarnError(f"--{flag} cannot go with a URL: the running gateway has its own")
    fleets = {**(policies or {}), **settings.fleets}
    kept = settings.data or settings.clickhouse

    port, done = settings.port if afterwards else 0, False

    async def remote(url: str) -> None:
        nonlocal done
        async with connected(url, settings) as client:
            await job(client)
            if afterwards is not None:
                done = True
                await afterwards(client)

    async def local(data: str | None) -> None:
        from forewarn.system import running

        live.say("Starting the gateway, a worker, the controller and the recorder.")
        own = msgspec.structs.replace(settings, port=port, data=data, fleets=fleets)
        async with running(own, temporary_log=True) as system:
            if system.bundle and (outage := system.bundle.auditor.outage):
                raise ForewarnError(outage)
            await system.settle(_SETTLE_SECONDS)
            await system.supervise(remote(system.url))

    temporary = not kept and not settings.url
    scratch = tempfile.TemporaryDirectory() if temporary else contextlib.nullcontext(settings.data)
    try:
        with scratch as data:
            run_until_signal(remote(settings.url) if settings.url else local(data))
    except KeyboardInterrupt:
        if not done:
            raise
    if temporary:
        live.say("This history was temporary. Pass --data DIR to keep it for `forewarn query`.")
