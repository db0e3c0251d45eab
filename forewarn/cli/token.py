"""`forewarn token`: edits the file of tokens, which running processes follow."""

from pathlib import Path

import click

from forewarn.access import token_file
from forewarn.access.grants import SCOPES
from forewarn.cli import options
from forewarn.cli.output import print_json, warn
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.wording import counted
from forewarn.serving.quotes import excerpt

_tokens = click.option("--tokens", metavar="FILE", help="The file of tokens.")


@click.group()
def token() -> None:
    """Create, list and revoke the tokens that a gateway accepts."""


@token.command()
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(SCOPES),
    multiple=True,
    required=True,
    help="What it may do. Repeat it for several.",
)
@click.option("--fleet", "fleets", metavar="NAME", multiple=True, help="Repeat it for several.")
@click.option("--all-fleets", is_flag=True, help="Every fleet, also those yet to come.")
@_tokens
@options.config
@options.as_json
def create(
    name: str,
    scopes: tuple[str, ...],
    fleets: tuple[str, ...],
    all_fleets: bool,
    tokens: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Add a token, and print its secret. Only its hash is kept."""
    if bool(fleets) == all_fleets:
        raise ForewarnError("say whose data it is for: either --fleet NAME or --all-fleets")
    secret, path = token_file.new_secret(), _path(tokens, config)
    fields = {
        "sha256": token_file.digest(secret),
        "scopes": [scope for scope in SCOPES if scope in scopes],
        "fleets": sorted(set(fleets)) or [token_file.ALL_FLEETS],
    }
    entry = token_file.to_entry(name, fields)
    with token_file.editing(path) as entries:
        if name in entries:
            raise ForewarnError(f"{path} has a token named `{name}`: revoke it or choose another")
        entries[name] = entry
    if as_json:
        print_json({"name": name, "secret": secret, **fields})
    else:
        click.echo(secret)
        warn(f"that is the secret of `{name}`. It cannot be shown again")


@token.command("list")
@_tokens
@options.config
@options.as_json
def list_tokens(tokens: str | None, config: Path | None, as_json: bool) -> None:
    """Show each token's scopes and fleets."""
    entries = token_file.read(_path(tokens, config))
    for name, entry in entries.items():
        if as_json:
            print_json({"name": name, "scopes": entry.scopes, "fleets": entry.fleets})
        else:
            fleets = "all fleets" if entry.grant(name).fleets is None else ", ".join(entry.fleets)
            click.echo(f"{name}: {', '.join(entry.scopes)} for {excerpt(fleets, 30_000)}")
    if not as_json:
        click.echo(counted(len(entries), "token"))


@token.command()
@click.argument("name")
@_tokens
@options.config
@options.as_json
def revoke(name: str, tokens: str | None, config: Path | None, as_json: bool) -> None:
    """Remove a token, by its name. Its console sessions end with it."""
    with token_file.editing(path := _path(tokens, config)) as entries:
        if entries.pop(name, None) is None:  # it is not quoted, since it may be a secret
            raise ForewarnError(f"{path} has no token of that name: see `forewarn token list`")
    if as_json:
        print_json({"name": name, "revoked": True})
    else:
        click.echo(f"`{name}` is revoked.")


def _path(tokens: str | None, config: Path | None) -> Path:
    from forewarn.settings import load_settings

    if (path := load_settings(config, {"tokens": tokens}).tokens) is None:
        raise ForewarnError("name the file of tokens: pass --tokens FILE, or set `tokens`")
    return Path(path).expanduser()
