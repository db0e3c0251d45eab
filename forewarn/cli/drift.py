"""`forewarn drift`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forewarn.cli import options
from forewarn.cli.bundles import locate
from forewarn.cli.history import asking, history_settings
from forewarn.cli.output import console, print_json, warn
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.wording import counted
from forewarn.serving.quotes import excerpt

if TYPE_CHECKING:
    from forewarn.settings import Settings
    from forewarn.training.drift import Budgets, Drift

_STATES = {
    "over": "OVER its budget of {:.1%}",
    "within": "within its budget of {:.1%}",
    "unclear": "above its budget of {:.1%}, which chance could explain",
}


@click.command()
@click.option("--fleet", metavar="NAME", help="Only this one.")
@click.option(
    "--days",
    "drift_days",
    type=click.FloatRange(0, 3_650, min_open=True),
    metavar="N",
    help="How far back. 7 by default.",
)
@options.url
@options.data
@options.clickhouse
@options.auditor
@options.bundles
@options.config
@options.as_json
def drift(fleet: str | None, config: Path | None, as_json: bool, **flags: Any) -> None:
    """Show the real false-alarm rate of each fleet, agent version and bundle."""
    from forewarn.training.drift import measure

    settings = history_settings(config, flags)
    budgets, lack = find_budgets(settings)
    with asking(settings) as ask:
        found = measure(ask, budgets, settings.drift_days, fleet)
    if any(row.budget is None for row in found):
        lack = lack or budgets.fault or "name the store with --bundles, or a folder with --auditor"
        warn(f"a bundle's budget is unknown: {lack}")
    if as_json:
        for row in found:
            print_json(row)
        return
    out = console()
    for row in found:
        version = f", version {excerpt(row.agent_version)}" if row.agent_version else ""
        covered = "" if row.calibrated else " (not calibrated for these runs)"
        title = f"{excerpt(row.fleet, 256)}{version}, bundle {excerpt(row.bundle)}{covered}"
        out.print(title, style="bold")
        out.print(f"  {describe_rate(row)}", style="bold red" if row.status == "over" else None)
        out.print(f"  {_counts(row)}")
    if not found:
        which = "" if fleet is None else f" of the fleet {fleet!r}"
        out.print(f"No run{which} was audited in the last {settings.drift_days:g} days.")


def find_budgets(settings: "Settings") -> tuple["Budgets", str | None]:
    """And why the store could not be found, since the rates need no bundle."""
    from forewarn.training.drift import Budgets

    try:
        return Budgets(*locate(settings)), None
    except ForewarnError as error:
        return Budgets(None, settings.auditor_folder), str(error)


def describe_rate(row: "Drift") -> str:
    name = "Alarms on all runs" if row.of == "all" else "False alarms"
    if row.rate is None or row.interval is None:
        return f"{name}: unknown, since {row.cause}"
    low, high = row.interval
    state = f"Against its budget: unknown, since {row.cause}"
    state = f". {state}" if row.cause else f", {_STATES[row.status].format(row.budget)}"
    return f"{name}: {row.rate:.1%} (95% interval {low:.1%} to {high:.1%}){state}"


def _counts(row: "Drift") -> str:
    text = (
        f"{counted(row.runs, 'run')}, {row.known_share:.0%} with a known outcome: "
        f"{row.known_alarmed:,} of {row.alarmed:,} alarmed, "
        f"{row.known - row.known_alarmed:,} of {row.runs - row.alarmed:,} quiet. "
        f"An alarm on {row.false_alarms:,} of {counted(row.successful, 'successful run')}."
    )
    if row.intervened:
        text += (
            f" {row.intervened:,} intervened on, {row.by_feedback:,} of them judged by feedback."
        )
    return text
