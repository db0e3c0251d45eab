"""`forewarn pilot check` and `forewarn pilot report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forewarn.cli import options
from forewarn.cli.bundles import serving_manifest
from forewarn.cli.doctor import finish, print_result
from forewarn.cli.history import history_settings, only_reading
from forewarn.cli.output import console, print_json
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import DEFAULT_FLEET
from forewarn.schemas.wording import counted

if TYPE_CHECKING:
    from forewarn.training.pilot.live import ArmReport, LiveReport
    from forewarn.training.pilot.paired import PairedReport

_DECIDED = {
    "intervene": "Advice: intervene. The whole interval is above zero.",
    "do-not-intervene": "Advice: do not intervene. The whole interval is below zero.",
}


@click.group()
def pilot() -> None:
    """Measure whether intervening helps."""


@pilot.command()
@click.option("--fleet", default=DEFAULT_FLEET, show_default=True, metavar="NAME")
@options.url
@options.data
@options.clickhouse
@options.auditor
@options.bundles
@options.config
@options.as_json
def check(fleet: str, config: Path | None, as_json: bool, **flags: Any) -> None:
    """Say whether a pilot with these settings could act, and be measured. Exits with 1 if not."""
    from forewarn.doctor import pilot as readiness

    settings = history_settings(config, flags)
    calibration = serving_manifest(settings, fleet).calibration
    results = readiness.of_settings(fleet, settings.fleets.get(fleet), calibration)
    try:
        with only_reading(settings) as ask:
            results += readiness.of_history(ask, fleet, settings.fleets.get(fleet))
    except ForewarnError as error:
        results.append(readiness.without_history(str(error)))
    for result in results if not as_json else ():
        print_result(result)
    finish(results, as_json)


@pilot.command()
@click.argument("file", required=False, type=options.PATH)
@click.option("--fleet", metavar="NAME", help=f"The live pilot's fleet. [default: {DEFAULT_FLEET}]")
@click.option("--since", metavar="TIME", help="Only runs that began then or later: 2026-03-01.")
@options.url
@options.data
@options.clickhouse
@options.config
@options.as_json
def report(
    file: Path | None,
    fleet: str | None,
    since: str | None,
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Report the paired tasks in FILE or, without one, a fleet's live pilot.

    FILE is CSV or JSON, with task, arm (control or treated) and success.
    """
    from forewarn.training.pilot import files, live, paired

    result: PairedReport | LiveReport
    if file is None:
        fleet = fleet or DEFAULT_FLEET
        sql = live.sql(fleet, options.moment(since, "--since"))
        with only_reading(history_settings(config, flags)) as ask:
            if not (result := live.report(ask(sql))).runs:
                raise ForewarnError(
                    f'history has no pilot of the fleet "{fleet}"'
                    f"{f' since {since}' if since else ''}: {live.why_none(ask, fleet)}"
                )
        lines = describe_live(result)
    else:
        for name, value in {"fleet": fleet, "since": since, **flags}.items():
            if value:
                raise ForewarnError(f"--{name} is for a live pilot: pass it or FILE, not both")
        result = paired.report(files.read_pairs(file))
        lines = _describe_paired(result, paired.SMALLEST_GAIN)
    if as_json:
        print_json(result)
    else:
        console().print(*lines, sep="\n")


def describe_live(report: "LiveReport") -> list[str]:
    treated, control = report.treated, report.control
    armed = treated.drawn + control.drawn
    lines = [
        f"{counted(report.runs, 'run')} during the pilot, of which {armed:,} "
        f"({report.share:.1%}) had an alarm that could act.",
    ]
    if armed:
        lines += [
            f"Of {treated.drawn:,} drawn for treatment, {treated.capped:,} were capped and "
            f"{treated.requested:,} requested: {treated.enforced:,} of {treated.requested:,} "
            "enforced.",
            _describe_arm("Treated", treated),
            _describe_arm("Control", control),
        ]
    if treated.capped or control.capped:
        lines.append(
            f"Both arms leave out the runs that met a full cap ({treated.capped:,} and "
            f"{control.capped:,}). The fleet's gain needs a max_per_minute that holds none back."
        )
    if report.difference is None or report.gain is None:
        return [*lines, f"Advice: undecided, with no estimate: {report.cause}."]
    lines += [
        f"Among these runs: {_points(report.difference, report.difference_interval)}",
        f"Gain for the whole fleet: {_points(report.gain, report.interval)}",
    ]
    if report.advice != "undecided":
        return [*lines, _DECIDED[report.advice]]
    advice = "Advice: undecided."
    if report.advice_on_known != "undecided":
        advice += " The runs that ended without an outcome could overturn the result: send theirs."
    if report.runs_needed:
        advice += f" At these rates it takes about {_more(report.runs_needed, 'alarmed run')}."
    elif report.difference:
        advice += " More runs will not decide it while so many outcomes are unknown."
    else:
        advice += " The arms do not differ so far."
    return [*lines, advice]


def _describe_arm(name: str, arm: "ArmReport") -> str:
    if not arm.runs:
        return f"{name}: no runs."
    return (
        f"{name}: {arm.successes:,} of {arm.successes + arm.failures:,} succeeded "
        f"({_number(arm.success, '.1%')}). Outcomes known: {arm.known:.1%} of "
        f"{counted(arm.runs, 'run')} ({arm.unknown:,} ended without one, {arm.open:,} open)."
    )


def _describe_paired(report: "PairedReport", smallest_gain: float) -> list[str]:
    successes = report.tasks - report.failures
    lines = [
        f"p = {report.p:.3f}: {report.failures:,} of {counted(report.tasks, 'task')} "
        "failed untouched.",
        f"r = {_number(report.r)}: intervening rescued {report.rescued:,} of those.",
        f"d = {_number(report.d)}: it broke {report.broken:,} of the other {successes:,}.",
    ]
    if report.flip_rate is not None:
        flipped = (report.rescued + report.broken) / report.tasks
        lines.append(
            f"Chance alone flipped {report.flip_rate:.1%} of {counted(report.repeats, 'task')} run "
            f"twice untouched. Intervening flipped {flipped:.1%}."
        )
    if report.break_even is not None:
        lines.append(f"Break-even: intervening pays where p is above {report.break_even:.2f}.")
    lines.append(f"Gain: {_points(report.gain, report.interval)}")
    if not report.tasks_needed:
        return [*lines, _DECIDED[report.advice]]
    aim = "At these rates it"
    if abs(report.gain) < smallest_gain:
        aim = f"To show a change of {100 * smallest_gain:g} points"
    return [*lines, f"Advice: undecided. {aim} takes about {_more(report.tasks_needed, 'task')}."]


def _points(value: float, interval: tuple[float, float]) -> str:
    low, high = (f"{100 * bound:+.1f}" for bound in interval)
    return f"{100 * value:+.1f} points of success (95% interval {low} to {high})."


def _number(value: float | None, form: str = ".3f") -> str:
    return "unknown" if value is None else format(value, form)


def _more(count: int, noun: str) -> str:
    return counted(round(count, 2 - len(str(count))), f"more {noun}")
