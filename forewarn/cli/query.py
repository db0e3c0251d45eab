"""`forewarn query`."""

import asyncio
import json
import signal
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.table import Column, Table
from rich.text import Text

from forewarn.cli import options
from forewarn.cli.output import console
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import as_text
from forewarn.schemas.wording import counted
from forewarn.serving.quotes import excerpt

_ROWS_SHOWN = 1_000
_CELL_CHARACTERS = 200


@click.command()
@click.argument("sql")
@options.url
@options.data
@options.clickhouse
@options.config
@options.as_json
def query(sql: str, config: Path | None, as_json: bool, **flags: Any) -> None:
    """Run read-only SQL on history.

    The views are runs, steps, verdicts, alarms, interventions, outcomes, feedback and
    dead_letters.
    """
    from forewarn.history.query import query as query_history
    from forewarn.settings import load_settings

    if len(given := [f"--{name}" for name, value in flags.items() if value]) > 1:
        raise ForewarnError(f"{' and '.join(given)} name different histories: pass one")
    settings = load_settings(config, flags)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for chDB's answer
    if settings.url:
        rows = asyncio.run(_ask(settings.url, sql))
    else:
        with settings.open_history(create=False) as history:
            rows = query_history(history, sql)
    if as_json:
        click.echo(rows, nl=False)
    else:
        _print_table(rows.splitlines())


async def _ask(url: str, sql: str) -> bytes:
    from forewarn.client import connected

    async with connected(url) as client:
        return await client.query(sql)


def _print_table(lines: list[bytes]) -> None:
    out, rows = console(), [json.loads(line) for line in lines[:_ROWS_SHOWN]]
    if rows:
        columns = [Column(Text(excerpt(name)), overflow="fold") for name in rows[0]]
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in rows:
            table.add_row(*(Text(_cell(value)) for value in row.values()))
        out.print(table)
    cut = f", of which {_ROWS_SHOWN:,} are shown: --json prints all" if lines[_ROWS_SHOWN:] else ""
    out.print(f"{counted(len(lines), 'row')}{cut}", style="dim")


def _cell(value: Any) -> str:
    return "NULL" if value is None else excerpt(as_text(value), _CELL_CHARACTERS)
