"""`forewarn report fleet` in sentences."""

from typing import TYPE_CHECKING

from forewarn.cli import results
from forewarn.cli.drift import describe_rate
from forewarn.cli.output import console
from forewarn.cli.pilot import describe_live
from forewarn.schemas.wording import counted
from forewarn.serving.quotes import excerpt

if TYPE_CHECKING:
    from forewarn.training.reports.failure_groups import FailureGroup
    from forewarn.training.reports.fleet import FleetReport, Use
    from forewarn.training.reports.sources import Source

_BUDGETS_SHOWN = 3
_COLUMNS = ("source", "alarmed", "caught", "alone", "false alarms", "precision", "steps left")


def print_report(report: "FleetReport") -> None:
    from forewarn.training.reports.fleet import STEP_WORDS

    out, whole = console(), report.all_sources

    def section(title: str, *lines: str) -> None:
        out.print(f"\n{title}", style="bold")
        out.print(*(f"  {line}" for line in lines), sep="\n", soft_wrap=True)

    out.print(f"The fleet {excerpt(report.fleet, 256)}", style="bold")
    out.print(f"  {_basis(whole)}", soft_wrap=True)
    section(f"Next step: {STEP_WORDS[report.next_step]}", f"That is because {report.why}.")
    section("Caught", _caught(whole))
    if report.sources:
        out.print(results.table(_COLUMNS, [_cells(row) for row in report.sources]))
    if whole.missed:
        missed = f"{counted(whole.missed, 'failed run')} had no alarm. The largest groups:"
        section("Missed", missed, *map(_missed, report.missed))
    budgets = [
        f"The bundle {excerpt(one.bundle)} alone"
        f"{f', version {excerpt(one.agent_version)}' if one.agent_version else ''}. "
        f"{describe_rate(one)}."
        for one in report.budgets[:_BUDGETS_SHOWN]
    ]
    section("False alarms", _false_alarms(whole), *budgets)
    section("If every run had stopped at its first alarm", _saved(whole))
    if report.pilot:
        section("The pilot", *describe_live(report.pilot))
    section("What Forewarn used", _used(report.use))
    out.print()


def _basis(whole: "Source") -> str:
    text = f"{counted(whole.runs, 'run')}, {whole.known:,} with a known outcome"
    failed = f", of which {whole.failed:,} failed ({whole.failed / (whole.known or 1):.0%})"
    text += f"{failed if whole.known else ''}."
    if whole.intervened:
        text += f" {whole.intervened:,} were intervened on, which hides how they would have ended."
    return text


def _caught(whole: "Source") -> str:
    rate = _share(whole.caught_rate, whole.caught_low, whole.caught_high)
    text = f"An alarm on {whole.caught:,} of {counted(whole.failed, 'failed run')}: {rate}."
    if whole.intervened:
        text += f" That leaves out the {counted(whole.intervened, 'run')} that were intervened on."
    if whole.median_steps_left is not None:
        text += f" In the median, {whole.median_steps_left:g} steps followed the first."
    return text


def _false_alarms(whole: "Source") -> str:
    rate = _share(whole.false_alarm_rate, whole.false_alarm_low, whole.false_alarm_high)
    successful = counted(whole.known - whole.failed, "successful run")
    return f"An alarm from any source on {whole.false_alarms:,} of {successful}: {rate}."


def _cells(row: "Source") -> list[object]:
    precision = "unknown"
    if row.precision is not None:
        precision = f"{row.precision:.0%} ({row.precision_low:.0%} to {row.precision_high:.0%})"
    left = "" if row.median_steps_left is None else f"{row.median_steps_left:g}"
    return [
        row.source,
        row.alarmed,
        row.caught,
        row.caught_alone,
        row.false_alarms,
        precision,
        left,
    ]


def _missed(group: "FailureGroup") -> str:
    tool = excerpt(group.tool or "")
    where = f"with no error, whose last call was {tool}" if tool else "with no error and no call"
    if group.error:
        where = f'whose first error was "{excerpt(group.error, 100)}"' + f" in {tool}" * bool(tool)
    like = excerpt(group.examples[0])
    return f"{group.failed:,} of {counted(group.known, 'quiet run')} {where}, such as {like}"


def _saved(whole: "Source") -> str:
    if whole.caught_rate is None:
        return "Unknown, since too few runs with an alarm, or failed runs, have a known outcome."
    parts, unknown = [f"{whole.steps_saved:,} of {counted(whole.steps, 'step')}"], []
    for name, saved, total, form in (
        ("tokens", whole.tokens_saved, whole.tokens, "{:,} of {:,} tokens"),
        ("cost", whole.cost_saved, whole.cost, "{:,.2f} of {:,.2f} in cost"),
    ):
        parts += [] if total is None else [form.format(saved, total)]
        unknown += [name] if total is None else []
    text = (
        f"The failed runs would have saved {' and '.join(parts)}, "
        f"and {counted(whole.false_alarms, 'successful run')} would have been lost."
    )
    if unknown:
        text += f" The saving in {' and '.join(unknown)} is unknown, since no step gives that."
    return text


def _used(use: "Use") -> str:
    return (
        f"It looked at {counted(use.audits, 'step')}, of which {use.unaudited:,} got no score, "
        f"answered {counted(use.gate_calls, 'call')} at the gate, and spent "
        f"{counted(use.model_tokens, 'token')} of a language model."
    )


def _share(rate: float | None, low: float | None, high: float | None) -> str:
    if rate is None:
        return "the rate is unknown, since too few alarmed or quiet runs have an outcome"
    return f"{rate:.0%} (95% interval {low:.0%} to {high:.0%})"
