"""`forewarn backup` and `forewarn restore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forewarn.cli import options
from forewarn.cli.history import history_settings
from forewarn.cli.output import print_json
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.wording import counted

if TYPE_CHECKING:
    from forewarn.history.backup import Manifest
    from forewarn.history.store import History
    from forewarn.settings import Settings

_url = click.option("--url", hidden=True)


@click.command()
@click.option("--out", required=True, type=options.PATH, metavar="FILE", help="The ZIP to write.")
@options.data
@options.clickhouse
@_url
@options.config
@options.as_json
def backup(out: Path, config: Path | None, as_json: bool, **flags: Any) -> None:
    """Write all of history to one file. A server may be in use meanwhile."""
    from forewarn.history.backup import back_up

    with _opened(_settings(config, flags), create=False) as history:
        manifest = back_up(history, out)
    _tell(manifest, out, as_json, "Wrote {} to")


@click.command()
@click.argument("file", type=options.PATH)
@options.data
@options.clickhouse
@_url
@options.config
@options.as_json
def restore(file: Path, config: Path | None, as_json: bool, **flags: Any) -> None:
    """Add a backup to a history, which may be new.

    It is safe to repeat. What either of the two has erased stays erased.
    """
    from forewarn.history.backup import Backup

    settings = _settings(config, flags)
    with Backup(file) as checked, _opened(settings, create=True) as history:
        checked.restore(history)
    _tell(checked.manifest, file, as_json, "Restored {} from")


def _settings(config: Path | None, flags: dict[str, Any]) -> "Settings":
    settings = history_settings(config, flags)
    if flags["url"] or (settings.url and not (settings.clickhouse or settings.data)):
        raise ForewarnError(
            "a backup cannot go through a gateway: pass --clickhouse, or stop it and pass --data"
        )
    return settings


def _opened(settings: "Settings", *, create: bool) -> "History":
    """Its errors would otherwise advise --url."""
    from forewarn.history.store import FolderInUse, NoHistory

    try:
        return settings.open_history(create=create)
    except FolderInUse:
        raise ForewarnError("the data folder is in use: stop `forewarn up` first") from None
    except NoHistory as error:
        raise ForewarnError(f"{error.lack}: pass --data or --clickhouse") from None


def _tell(manifest: "Manifest", path: Path, as_json: bool, sentence: str) -> None:
    rows = {name.removeprefix("private_"): table.rows for name, table in manifest.tables.items()}
    if as_json:
        print_json({"path": str(path), "migration": manifest.migration, "rows": rows})
        return
    steps, total = counted(rows.get("steps", 0), "step"), counted(sum(rows.values()), "row")
    click.echo(f"{sentence.format(f'{total}, with {steps},')} {path}.")
