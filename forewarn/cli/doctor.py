"""`forewarn doctor`."""

import sys
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from forewarn.cli import options
from forewarn.cli.output import console, print_json
from forewarn.cli.signals import run_until_signal
from forewarn.doctor.results import Result
from forewarn.serving.quotes import excerpt

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "bold red"}


@click.command()
@options.url
@options.data
@options.clickhouse
@options.kafka
@options.auditing
@options.bundles
@options.config
@options.as_json
def doctor(config: Path | None, as_json: bool, **flags: Any) -> None:
    """Try out the broker, the history and the model server that the settings name."""
    from forewarn.doctor.model import check_auditor
    from forewarn.doctor.stores import check_stores
    from forewarn.settings import load_settings

    settings = load_settings(config, flags)
    results: list[Result] = []

    async def examine() -> None:
        for check in (check_stores, check_auditor):
            async for result in check(settings):
                results.append(result)
                if not as_json:
                    print_result(result)

    run_until_signal(examine())
    finish(results, as_json)


def print_result(result: Result) -> None:
    status = (f"{result.status:<8}", _COLOURS[result.status])
    name, detail = f"{result.part} {result.check}", excerpt(result.detail, 5_000)
    console().print(Text.assemble(status, f"{name:<18} {detail}"), soft_wrap=True)


def finish(results: list[Result], as_json: bool) -> None:
    ok = all(result.status != "failed" for result in results)
    if as_json:
        print_json({"ok": ok, "checks": results})
    if not ok:
        sys.exit(1)
