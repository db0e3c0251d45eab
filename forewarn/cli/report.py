"""`forewarn report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
from rich.columns import Columns
from rich.text import Text

from forewarn.cli import fleet_report, options, results, version_report
from forewarn.cli.drift import find_budgets
from forewarn.cli.history import history_settings, no_such_runs, only_reading, read_history
from forewarn.cli.output import console, print_json, warn
from forewarn.schemas.errors import ForewarnError

if TYPE_CHECKING:
    from forewarn.history.period import Period
    from forewarn.history.reports.versions import By
    from forewarn.history.results import Result
    from forewarn.settings import Settings

_FLEET = "What was caught and missed, and the next step to take"


@click.command()
@click.argument("name", required=False)
@click.option("--fleet", metavar="NAME", help="Only this one.")
@options.period
@click.option(
    "--by", type=click.Choice(["agent_version", "model"]), help="For `versions`: what to compare."
)
@click.option("--against", metavar="VERSION", help="For `versions`: compare each with this one.")
@click.option(
    "--margin",
    type=click.FloatRange(0, 100, min_open=True),
    metavar="POINTS",
    help="For `versions`: the drop in success that must be ruled out. 10 by default.",
)
@click.option(
    "--check",
    metavar="VERSION",
    help="For `versions`: exit with 1 if this one is worse, and with 3 if that is unknown.",
)
@click.option("--sql", "only_sql", is_flag=True, help="Print the query, and do not run it.")
@options.url
@options.data
@options.clickhouse
@options.bundles
@options.config
@results.output_options
def report(
    name: str | None,
    fleet: str | None,
    since: str | None,
    until: str | None,
    by: "By | None",
    against: str | None,
    margin: float | None,
    check: str | None,
    only_sql: bool,
    config: Path | None,
    form: str | None,
    out: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run a named report on history. Without a name, list them."""
    from forewarn.history.period import Period
    from forewarn.history.results import Result, encode
    from forewarn.training.reports import REPORTS, versions

    destination = results.Destination.choose(form, out, as_json)
    listed = {"fleet": _FLEET} | {known: chosen.summary for known, chosen in REPORTS.items()}
    if name is not None and name not in listed:
        raise ForewarnError(f"there is no report {name!r}: choose from {', '.join(listed)}")
    for flag, value in {"by": by, "against": against, "margin": margin, "check": check}.items():
        if value is not None and name != "versions":
            raise ForewarnError(f"--{flag} is for the report `versions`")
    if only_sql and (name is None or out or form or check):
        raise ForewarnError("--sql needs a report's name, and takes no --out, --format or --check")
    period = Period(options.moment(since, "--since"), options.moment(until, "--until"))
    if name == "fleet":
        if only_sql or out or form not in (None, "json"):
            raise ForewarnError("`fleet` is text or --json: its tables are the other reports")
        _report_fleets(history_settings(config, flags), fleet, period, destination.form == "json")
        return
    rows: list[Any] = []
    checked = []
    if name is None:
        result = Result(["name", "shows"], ["String", "String"], [*map(list, listed.items())])
    else:
        chosen = REPORTS[name]
        if name == "versions":
            points = margin / 100 if margin else versions.MARGIN
            chosen = versions.report(by or "agent_version", against, points)
        sql = chosen.sql(fleet, period)
        if only_sql:
            if as_json:
                print_json({"sql": sql})
            else:
                click.echo(sql)
            return
        rows = cast(list[Any], chosen.rows(read_history(sql, config, flags)))
        checked = [] if check is None else versions.rows_of(rows, check)
        result = Result.of(chosen.kind, rows)
        if by:
            result.names[result.names.index("agent_version")] = by
        if "failure_rate" in result.names:
            _warn_of_interventions(result)
    if destination.form != "table":
        destination.write(encode(result, destination.form), len(result.rows))
    elif name == "versions":
        version_report.print_versions(rows, by or "agent_version")
    else:
        _print_table(result)
    version_report.check(checked)


def _report_fleets(
    settings: "Settings", fleet: str | None, period: "Period", as_json: bool
) -> None:
    from forewarn.training.reports.fleet import fleet_reports

    budgets, _ = find_budgets(settings)
    with only_reading(settings) as ask:
        if not (found := fleet_reports(ask, budgets, fleet, period)):
            raise no_such_runs(ask)
    for one in found:
        (print_json if as_json else fleet_report.print_report)(one)


def _warn_of_interventions(result: "Result") -> None:
    if any(row[result.names.index("intervened")] for row in result.rows):
        warn(
            "runs that were intervened on have no natural outcome, and were likely failing: "
            "where `intervened` is not 0, `failure_rate` may be too low"
        )


def _print_table(result: "Result") -> None:
    """On a terminal that is too narrow for the columns, a block for each row."""
    out = console()
    rows = [
        [round(value, 3) if isinstance(value, float) else value for value in row]
        for row in result.rows[: results.ROWS_SHOWN]
    ]
    table = results.table(result.names, rows)
    if out.measure(table, options=out.options.update_width(10_000)).maximum <= out.width:
        out.print(table)
    else:
        for row in rows:
            cells = zip(result.names, map(results.cell, row), strict=True)
            texts = [Text.assemble((f"{name} ", "dim"), value) for name, value in cells]
            out.print(Columns(texts, padding=(0, 3)), "")
    out.print(results.tally(len(result.rows)))
