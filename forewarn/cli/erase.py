"""`forewarn erase`."""

import asyncio
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from forewarn.cli import options
from forewarn.cli.decide import on_gateway
from forewarn.cli.history import history_settings
from forewarn.cli.output import print_json, warn
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.wording import counted

if TYPE_CHECKING:
    from forewarn.history.store import History
    from forewarn.settings import Settings


@click.command()
@click.option("--subject", metavar="S", help="The `subject` of the runs to erase.")
@click.option("--run", "run_id", metavar="RUN_ID", help="One run, in place of a subject's.")
@click.option("--fleet", metavar="NAME", help="[default: all for a subject, `default` for a run]")
@click.option("--yes", is_flag=True, help="Do not ask first, even on a terminal.")
@options.url
@options.data
@options.clickhouse
@options.config
@options.as_json
def erase(
    subject: str | None,
    run_id: str | None,
    fleet: str | None,
    yes: bool,
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Remove a person's runs, or one run, from history for good. Their sub-runs go too."""
    from forewarn.history import erasure

    if not (subject or run_id) or None not in (subject, run_id):
        raise ForewarnError("say what to erase, with either --subject or --run")
    settings = history_settings(config, flags)
    if sys.stdin.isatty() and not yes:
        what = f"every run of the subject {subject!r}" if subject else f"the run {run_id!r}"
        click.confirm(f"Erase {what}? This cannot be undone", abort=True, err=True)
    if settings.url:
        fields = {"subject": subject, "run_id": run_id, "fleet": fleet}
        given = {name: value for name, value in fields.items() if value is not None}
        reply = on_gateway(settings.url, config, lambda client: client.post("/v1/erase", given))
        erased = msgspec.json.decode(reply, type=erasure.Erased)
    else:
        with settings.open_history(create=False) as history:
            fleets = None if fleet is None else [fleet]
            erased = erasure.erase(history, subject=subject, run_id=run_id, fleets=fleets)
            if not settings.kafka and settings.broker_folder.is_dir():
                _erase_from_log(settings, history)
    if as_json:
        print_json(erased)
    elif erased.runs or erased.dead_letters:
        letters = counted(erased.dead_letters, "dead letter")
        click.echo(f"Erased {counted(erased.runs, 'run')} and {letters}.")
    else:
        click.echo("History held nothing under that name.")


def _erase_from_log(settings: "Settings", history: "History") -> None:
    from forewarn.history.erasure import StoredTombstones
    from forewarn.serving.bundle import load_bundle
    from forewarn.serving.stages.decode import Decoder
    from forewarn.streams.kafka.broker import embedded
    from forewarn.streams.worker.bundles.cache import BundleCache
    from forewarn.streams.worker.bundles.router import BundleRouter
    from forewarn.streams.worker.recovery.erasing import erase_from_log

    stored = StoredTombstones(history)
    stored.refresh()
    router = BundleRouter(BundleCache(load_bundle(), settings.open_store(), settings.model))
    with embedded(settings.topic_prefix, settings.broker_folder) as broker:
        job = erase_from_log(broker, router, settings.limits, Decoder(settings.masking, stored))
        if unread := asyncio.run(job):
            warn(
                f"{counted(unread, 'record')} that a crash left unread may still hold its text: "
                "the next `forewarn up` finishes and erases them"
            )
