"""Printing. Users' text never reaches the terminal as markup or as a control character."""

import io
import sys
from typing import Any

import click
import msgspec
from rich.console import Console
from rich.text import Text

from forewarn.schemas.records import Alarm
from forewarn.serving.quotes import excerpt

_BAD_LINES_SHOWN = 20


def console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a run's text may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, emoji=False, highlight=False, width=width)


def print_json(value: Any) -> None:
    click.echo(msgspec.json.encode(value))


def warn(message: str) -> None:
    click.echo(f"forewarn: {excerpt(message, 2_000)}", err=True)


def describe_alarm(alarm: Alarm) -> Text:
    who = f" by {excerpt(alarm.agent)}" if alarm.agent else ""
    raised = f" (raised at step {alarm.step})" if alarm.step != alarm.blamed_step else ""
    return Text.assemble(
        ("ALARM ", "bold red"),
        (excerpt(alarm.run_id, 256), "bold"),
        f" step {alarm.blamed_step}{who}{raised}: {excerpt(alarm.reason, 600)}",
    )


class BadInput:
    """Reports what a command skips in its files, and then makes the command fail."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, message: str) -> None:
        self.count += 1
        if self.count <= _BAD_LINES_SHOWN:
            warn(message)

    def finish(self) -> None:
        if self.count > _BAD_LINES_SHOWN:
            warn(f"{self.count - _BAD_LINES_SHOWN:,} more lines were skipped")
        if self.count:
            sys.exit(1)
