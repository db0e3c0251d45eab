"""`forewarn dead-letters`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from forewarn.cli import options
from forewarn.cli.decide import on_gateway
from forewarn.cli.output import console, print_json, warn
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.wording import counted
from forewarn.serving.quotes import excerpt

if TYPE_CHECKING:
    from forewarn.client import Client
    from forewarn.history.dead_letter_list import ListedDeadLetter

_AT_ONCE = 50

_limit = click.option(
    "--limit",
    default=100,
    show_default=True,
    type=click.IntRange(1, 100_000),
    help="The most to take.",
)
_cause = click.option("--cause", metavar="TEXT", help="Only those whose cause holds this text.")


@click.group("dead-letters")
def dead_letters() -> None:
    """List the records that were refused, and send them again."""


@dead_letters.command("list")
@_cause
@_limit
@options.url
@options.config
@options.as_json
def list_letters(
    cause: str | None, limit: int, url: str | None, config: Path | None, as_json: bool
) -> None:
    """List the dead letters, newest first."""
    letters, out = on_gateway(url, config, lambda client: _find(client, cause, limit)), console()
    for letter in letters:
        if as_json:
            print_json(letter)
        else:
            out.print(excerpt(letter.id, 400), style="bold", soft_wrap=True)
            out.print(f"  {letter.time:%Y-%m-%d %H:%M:%S} UTC: {excerpt(letter.cause, 300)}")
            out.print(f"  {excerpt(letter.value, 200)}", style="dim")
    if not as_json:
        out.print(counted(len(letters), "dead letter"), style="dim")


@dead_letters.command()
@click.argument("ids", nargs=-1)
@_cause
@_limit
@options.url
@options.config
@options.as_json
def resend(
    ids: tuple[str, ...],
    cause: str | None,
    limit: int,
    url: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Send those with these IDS again, or the newest with a --cause."""
    if bool(ids) == bool(cause):
        raise ForewarnError("name the dead letters either by their ids or with --cause")

    async def send(client: "Client") -> list[dict[str, Any]]:
        names = ids or [letter.id for letter in reversed(await _find(client, cause, limit))]
        results = []
        for at in range(0, len(names), _AT_ONCE):
            reply = await client.post("/v1/dead-letters/resend", {"ids": names[at : at + _AT_ONCE]})
            results += msgspec.json.decode(reply)["items"]
        return results

    results = on_gateway(url, config, send)
    for result in results:
        if as_json:
            print_json(result)
        elif not result["sent"]:
            warn(f"{result['id']}: {result['cause']}")
    sent = sum(result["sent"] for result in results)
    if not as_json:
        click.echo(f"Sent {sent:,} of {counted(len(results), 'dead letter')} again.")
    sys.exit(sent < len(results))


async def _find(client: "Client", cause: str | None, limit: int) -> list["ListedDeadLetter"]:
    from forewarn.history.dead_letter_list import ListedDeadLetter
    from forewarn.history.paging import MOST_ROWS, Page

    found: list[ListedDeadLetter] = []
    cursor: str | None = ""
    while cursor is not None and len(found) < limit:
        reply = await client.get("/v1/dead-letters", {"limit": str(MOST_ROWS), "cursor": cursor})
        page = msgspec.json.decode(reply, type=Page[ListedDeadLetter])
        found += [letter for letter in page.items if (cause or "") in letter.cause]
        cursor = page.next
    return found[:limit]
