"""`forewarn promote` and `forewarn bundles`: change what serves a fleet, and see the record."""

import contextlib
import difflib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forewarn.cli import options
from forewarn.cli.bundles import await_workers, locate_store
from forewarn.cli.history import asking, history_settings
from forewarn.cli.output import console, print_json, warn
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.wording import counted
from forewarn.serving.quotes import excerpt

if TYPE_CHECKING:
    from forewarn.history.shadow_counts import Comparison
    from forewarn.serving.store import BundleStore, Promotion
    from forewarn.settings import Settings

_RECORDS_SHOWN = 10
_FLEETS_NAMED = 20
_OWN = "the workers' own auditor"


@click.command()
@click.argument("bundle", required=False)
@click.option("--fleet", required=True, metavar="NAME", help="The fleet that it is to serve.")
@click.option("--shadow", is_flag=True, help="Run it beside the fleet's bundle, with no alarms.")
@click.option("--back", is_flag=True, help="Return to the bundle before. May be done again.")
@click.option("--end-shadow", is_flag=True, help="Stop the fleet's shadow.")
@click.option("--new", is_flag=True, help="The fleet has had no run yet.")
@options.by
@click.option("--reason", default="", metavar="TEXT", help="For the record.")
@options.url
@options.data
@options.bundles
@options.config
@options.as_json
def promote(
    bundle: str | None,
    fleet: str,
    shadow: bool,
    back: bool,
    end_shadow: bool,
    new: bool,
    by: str | None,
    reason: str,
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Give a fleet's new runs a BUNDLE: a folder, or an id in the store. Open runs keep theirs."""
    from forewarn.training import promotion as changes

    if sum((bundle is not None, back, end_shadow)) != 1 or (shadow and bundle is None):
        raise ForewarnError("give one of BUNDLE, BUNDLE --shadow, --back and --end-shadow")
    settings = history_settings(config, flags | {"clickhouse": None})
    store, by = locate_store(settings), by or options.login() or "unknown"
    if bundle is None:
        done = (changes.go_back if back else changes.end_shadow)(store, fleet, by=by, reason=reason)
    else:
        with _folder(bundle, store) as folder:
            if not new:
                _require_known(fleet, settings, store, folder)
            done = changes.promote(store, fleet, folder, by=by, reason=reason, shadow=shadow)
            _warn_if_uncalibrated(folder, fleet)
    await_workers(settings, done)
    if as_json:
        print_json(done)
    else:
        click.echo(f"{_standing(done)}. Open runs keep their bundle.")
        click.echo(f"It is change {done.number} in {store.location}, which workers follow.")


@click.command()
@click.option("--fleet", metavar="NAME", help="Only this one, with its whole record.")
@options.url
@options.data
@options.clickhouse
@options.bundles
@options.config
@options.as_json
def bundles(fleet: str | None, config: Path | None, as_json: bool, **flags: Any) -> None:
    """Show what serves each fleet, who promoted it, and how a shadow compares with it."""
    settings, out = history_settings(config, flags), console()
    store = locate_store(settings)
    records: dict[str, list[Promotion]] = {}
    for promotion in store.promotions(fleet):
        records.setdefault(promotion.fleet, []).append(promotion)
    compared = _compare(settings, [record[-1] for record in records.values()])
    for name, record in records.items():
        standing, comparisons = record[-1], compared.get(name, [])
        if as_json:
            state = {"fleet": name, "bundle": standing.bundle, "shadow": standing.shadow}
            print_json(state | {"promotions": record, "comparisons": comparisons})
            continue
        out.print(_standing(standing), style="bold")
        for promotion in record if fleet else record[-_RECORDS_SHOWN:]:
            out.print(f"  {_line(promotion)}")
        for comparison in comparisons:
            out.print(_comparison(comparison))
        if name in compared and not comparisons:
            out.print("  The shadow has audited no run yet.")
    if not records and not as_json:
        which = "" if fleet is None else f" for the fleet {fleet!r}"
        out.print(f"{store.location} has no promotion{which}: workers use their own auditor.")


@contextlib.contextmanager
def _folder(bundle: str, store: "BundleStore") -> Iterator[Path]:
    from forewarn.serving.store import is_bundle_id

    if Path(bundle).exists() or not is_bundle_id(bundle):
        yield Path(bundle)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            yield store.fetch(bundle, Path(scratch))


def _require_known(fleet: str, settings: "Settings", store: "BundleStore", folder: Path) -> None:
    """A misspelt name would leave the real fleet as it is, while all seemed well."""
    from forewarn.history.attempts import fleets
    from forewarn.serving.bundle import read_manifest

    known = {*settings.fleets, *(promotion.fleet for promotion in store.promotions(None))}
    known |= {scope.fleet for scope in read_manifest(folder).calibration.scopes}
    if fleet in known:
        return
    unread = ""
    try:
        with asking(settings) as ask:
            known.update(fleets(ask))
    except ForewarnError as error:
        unread = f". History could not say: {error}"
    if fleet not in known:
        closest = difflib.get_close_matches(fleet, known, _FLEETS_NAMED, cutoff=0)
        raise ForewarnError(
            f"there is no fleet {fleet!r}. The known fleets: "
            f"{', '.join(map(repr, closest)) or 'none'}. If it is new, pass --new{unread}"
        )


def _warn_if_uncalibrated(folder: Path, fleet: str) -> None:
    from forewarn.serving.bundle import read_manifest

    if not read_manifest(folder).calibration.covers(fleet):
        warn(
            f"this bundle is not calibrated for the fleet {fleet!r}: its budget is no promise "
            "there, and its alarms are not acted on. Calibrate it on runs of that fleet, with "
            "`forewarn export` and `forewarn calibrate --auditor`, or set act_uncalibrated = true "
            "in the fleet's settings"
        )


def _compare(settings: "Settings", standing: list["Promotion"]) -> dict[str, list["Comparison"]]:
    from forewarn.history import shadow_counts

    if not (shadows := {p.fleet: p.shadow for p in standing if p.shadow}):
        return {}
    try:
        with asking(settings) as ask:
            return {f: shadow_counts.read(ask(shadow_counts.sql(f, s))) for f, s in shadows.items()}
    except ForewarnError as error:  # the record needs no history
        warn(f"cannot compare a shadow: {error}")
        return {}


def _standing(promotion: "Promotion") -> str:
    shadow = f", with {promotion.shadow} in shadow" if promotion.shadow else ""
    return f"New runs of {promotion.fleet!r} get {promotion.bundle or _OWN}{shadow}"


def _line(promotion: "Promotion") -> str:
    what = {
        "promote": f"promoted {promotion.bundle}",
        "shadow": f"put {promotion.shadow} in shadow",
        "end-shadow": "ended the shadow",
        "back": f"went back to {promotion.bundle or _OWN}",
    }[promotion.change]
    why = f": {excerpt(promotion.reason, 600)}" if promotion.reason else ""
    when = f"{promotion.time:%Y-%m-%d %H:%M} UTC"
    return f"{promotion.number:>3}  {when}  {excerpt(promotion.by)} {what}{why}"


def _comparison(found: "Comparison") -> str:
    lines = [
        f"  The shadow beside {excerpt(found.bundle)}: they agree on {found.agreed:,} of "
        f"{counted(found.all.runs, 'run')}. {found.left_out:,} more were audited only in part."
    ]
    for name, kind, counts in (
        ("Alarms", "run", found.all),
        ("Recall", "failed run", found.failed),
        ("False alarms", "successful run", found.successful),
    ):
        if total := counts.runs:
            ours, its = counts.bundle_alarmed, counts.shadow_alarmed
            lines.append(
                f"    {name:<13} shadow {its / total:.1%} ({its:,}), serving "
                f"{ours / total:.1%} ({ours:,}), of {counted(total, kind)}"
            )
    return "\n".join(lines)
