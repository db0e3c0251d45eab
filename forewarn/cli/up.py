"""`forewarn up`."""

import asyncio
import contextlib
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forewarn.cli import logs, options
from forewarn.cli.output import print_json
from forewarn.cli.signals import run_until_signal
from forewarn.streams.roles import GATEWAY, ROLES

if TYPE_CHECKING:
    from forewarn.system import System

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 20
_REPORT_SECONDS = 5


@click.command()
@click.option("--host", metavar="ADDRESS", help="127.0.0.1 by default. Any other needs `tokens`.")
@click.option("--port", type=int, help="8470 by default, and 0 for any free one.")
@click.option("--grpc-port", type=int, help="Also take OTLP over gRPC, whose usual port is 4317.")
@options.data
@options.config
@click.option(
    "--role",
    "roles",
    type=click.Choice(ROLES),
    multiple=True,
    help="Run this role and not all. May be repeated.",
)
@options.kafka
@options.clickhouse
@options.auditing
@options.bundles
@options.as_json
def up(config: Path | None, roles: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Start Forewarn and its console, and keep running until Ctrl-C.

    It runs all four roles, or those that --role names.
    """
    import uvloop

    from forewarn.reloading import Reloader
    from forewarn.settings import load_settings

    reloader = Reloader(config, flags) if config else None
    settings, roles = load_settings(config, flags), roles or ROLES
    logs.for_roles(settings, roles)

    async def serve() -> None:
        from forewarn.system import running

        async with running(settings, roles, reloader) as system:
            await system.settle(_SETTLE_SECONDS)
            _announce(system, roles, as_json)
            await system.supervise(_report_faults(system))

    with contextlib.suppress(KeyboardInterrupt):
        run_until_signal(serve(), uvloop.run)


def _announce(system: "System", roles: tuple[str, ...], as_json: bool) -> None:
    folder = system.broker.folder
    facts = {
        "url": system.url,
        "grpc": system.grpc,
        "roles": roles,
        "kafka": system.broker.servers,
        "embedded_broker": folder is not None,
        "history": system.history and system.history.name,
        "bundle": system.bundle and system.bundle.id,
        "model": system.bundle and system.bundle.auditor.description,
        "promoted": system.router and system.router.promoted,
    }
    if as_json:
        print_json(facts)
        return
    click.echo(f"Forewarn is up at {system.url} ({', '.join(roles)}). Ctrl-C stops it.")
    if system.grpc:
        click.echo(f"  gRPC     {system.grpc}")
    if GATEWAY in roles and system.history:
        click.echo(f"  Console  {system.url}/")
    embedded = f" (embedded, with its log in {folder})" if folder else ""
    click.echo(f"  Kafka    {system.broker.servers}{embedded}")
    if system.history:
        click.echo(f"  History  {system.history.name}")
    if system.bundle:
        click.echo(f"  Auditor  {system.bundle.manifest.kind}, bundle {system.bundle.id}")
        if system.bundle.auditor.description:
            click.echo(f"  Model    {system.bundle.auditor.description}")
    for fleet, bundle in system.router.promoted.items() if system.router else ():
        click.echo(f"  Promoted bundle {bundle} for the fleet {fleet!r}")


async def _report_faults(system: "System") -> None:
    reported: dict[str, str] = {}
    while True:
        faults = system.faults()
        for role, fault in faults.items() - reported.items():
            log.warning("%s: %s", role, fault)
        for role in reported.keys() - faults.keys():
            log.warning("%s: working again", role)
        reported = faults
        await asyncio.sleep(_REPORT_SECONDS)
