"""`forewarn decide` and `forewarn feedback`: what a person says about an alarm or a run."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from forewarn.cli import options
from forewarn.cli.output import console, print_json, warn
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import DEFAULT_FLEET
from forewarn.schemas.wording import counted
from forewarn.serving.quotes import excerpt

if TYPE_CHECKING:
    from forewarn.client import Client

_T = TypeVar("_T")
_MARKS = {"right": True, "wrong": False, "undo": None}
_ACTIONS = ("resume", "warn", "pause", "rollback", "stop")


@click.command()
@click.argument("alarm_id", required=False)
@click.argument("action", type=click.Choice(_ACTIONS), required=False)
@click.option("--run", "run_id", metavar="RUN_ID", help="Stop this open run. It needs no alarm.")
@click.option("--fleet", metavar="NAME", help="Of the run. [default: default]")
@options.by
@click.option("--reason", metavar="TEXT", help="It reaches the agent with the action.")
@options.url
@options.config
@options.as_json
def decide(
    alarm_id: str | None,
    action: str | None,
    run_id: str | None,
    fleet: str | None,
    by: str | None,
    reason: str | None,
    url: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Answer an alarm or its pause. With no arguments, list the pauses that wait.

    `forewarn decide --run RUN_ID stop` stops any open run.
    """
    if run_id is not None:
        if not run_id or (alarm_id, action) != ("stop", None):  # the only argument is the first
            raise ForewarnError("a run can only be stopped: forewarn decide --run RUN_ID stop")
        run = {"fleet": fleet or DEFAULT_FLEET, "run_id": run_id}
        fields = {"by": by or options.login(), "reason": reason}
        given = on_gateway(url, config, lambda c: c.stop_run(run["fleet"], run_id, fields))
        _confirm({"alarm_id": given, **run, "action": "stop", **fields}, as_json)
        return
    if fleet is not None:
        raise ForewarnError("--fleet is for --run")
    if alarm_id is None:
        _list_pauses(url, config, as_json)
        return
    if action is None:
        raise ForewarnError(f"say what to do: {', '.join(_ACTIONS)}")
    choice = {"action": action, "by": by or options.login(), "reason": reason}
    told = on_gateway(url, config, lambda c: c.tell(alarm_id.strip(), "decision", choice))
    _confirm({"alarm_id": told.alarm_id, **choice}, as_json)
    if told.pauses and action != "pause":
        warn(f"the run is still held by {counted(told.pauses, 'other pause')}")


@click.command()
@click.argument("alarm_id")
@click.argument("mark", type=click.Choice(tuple(_MARKS)))
@options.by
@options.url
@options.config
@options.as_json
def feedback(
    alarm_id: str, mark: str, by: str | None, url: str | None, config: Path | None, as_json: bool
) -> None:
    """Mark an alarm right or wrong. This moves no run, and is stored apart from its outcome."""
    fields = {"correct": _MARKS[mark], "by": by or options.login()}
    on_gateway(url, config, lambda client: client.tell(alarm_id.strip(), "feedback", fields))
    if as_json:
        print_json({"alarm_id": alarm_id.strip(), **fields})
    else:
        click.echo("Your mark is withdrawn." if mark == "undo" else f"The alarm is marked {mark}.")


def _confirm(decision: dict[str, str | None], as_json: bool) -> None:
    if as_json:
        print_json(decision)
    else:
        click.echo(f"Your decision stands: {decision['action']}.")


def _list_pauses(url: str | None, config: Path | None, as_json: bool) -> None:
    listed = on_gateway(url, config, lambda client: client.get("/v1/pauses", {}))
    out, pauses = console(), json.loads(listed)[::-1]
    if as_json:
        for pause in pauses:
            print_json(pause)
        return
    for pause in pauses:
        run = excerpt(f"{pause['fleet']}/{pause['run_id']}", 300)
        out.print(f"{run}, since {pause['since'][:19]} UTC: {excerpt(pause['reason'] or '', 600)}")
        alarm = excerpt(pause["alarm_id"], 8_192)
        for action in ("resume", "stop"):
            out.print(f"  forewarn decide {alarm} {action}", soft_wrap=True)
    out.print(f"{counted(len(pauses), 'open pause')}", style="dim")


def on_gateway(
    url: str | None, config: Path | None, job: Callable[["Client"], Awaitable[_T]]
) -> _T:
    from forewarn.client import connected
    from forewarn.settings import load_settings

    settings = load_settings(config, {"url": url})

    async def run() -> _T:
        async with connected(settings.gateway_url, settings) as client:
            return await job(client)

    return asyncio.run(run())
