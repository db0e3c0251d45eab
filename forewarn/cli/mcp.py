"""`forewarn mcp`: an MCP server that gates the tools of another."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import click

from forewarn.cli import options
from forewarn.cli.signals import run_until_signal
from forewarn.schemas.errors import ForewarnError
from forewarn.serving.extras import needs_extra

_ON_FAULT: dict[str | None, Literal["continue", "stop"]] = {"open": "continue", "closed": "stop"}


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@options.url
@options.fleet
@click.option(
    "--fail",
    type=click.Choice(("closed", "open")),
    help="When the gate gives no answer: stop the run, or let the call run. "
    "[default: closed, once the fleet is known to be outside shadow mode]",
)
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="NAME=VARIABLE",
    help="For a server on HTTP: a header, and the environment variable that holds its value.",
)
@options.config
def mcp(
    command: Sequence[str],
    url: str | None,
    fleet: str,
    fail: str | None,
    headers: Sequence[str],
    config: Path | None,
) -> None:
    """Serve MCP on standard input and output, and gate the tools of another server.

    COMMAND starts that server, or is the URL of one on streamable HTTP.
    """
    from forewarn.settings import load_settings

    try:
        from forewarn_sdk import Forewarn
    except ModuleNotFoundError:
        raise ForewarnError(
            "this needs the SDK: run pip install ./sdk in Forewarn's folder"
        ) from None
    with needs_extra("mcp"):
        from forewarn.proxy.relay import relay
        from forewarn.proxy.server import is_url

    if is_url(command) and command[1:]:
        raise ForewarnError("a server's URL takes no arguments")
    if headers and not is_url(command):
        raise ForewarnError("--header is for a server on HTTP")
    settings, sent = load_settings(config, {"url": url}), dict(map(_header, headers))
    try:
        # Not the rest of the command or the URL, which may hold a secret.
        tags = {"mcp_server": urlsplit(command[0]).hostname or Path(command[0]).name}
        client = Forewarn(
            settings.gateway_url,
            fleet=fleet,
            on_fault=_ON_FAULT.get(fail),
            token=settings.token,
            url_ca=settings.url_ca,
        )
    except ValueError as error:
        raise ForewarnError(str(error)) from None
    with client, contextlib.suppress(KeyboardInterrupt):
        run_until_signal(relay(command, sent, lambda tools: client.run(tools=tools, tags=tags)))


def _header(given: str) -> tuple[str, str]:
    if (parts := re.fullmatch(r"([\w-]+)=(\w+)", given, re.ASCII)) is None:
        raise ForewarnError("--header takes NAME=VARIABLE, such as Authorization=MY_BEARER")
    if not re.fullmatch(r"[ -~]+", value := os.environ.get(parts[2], "").strip()):
        raise ForewarnError(f"the variable for the header {parts[1]} is not set, or is not ASCII")
    return parts[1], value
