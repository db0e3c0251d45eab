"""`forewarn report versions` in sentences, and as a deployment's check."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from forewarn.cli import results
from forewarn.cli.output import console
from forewarn.schemas.wording import counted
from forewarn.serving.quotes import excerpt

if TYPE_CHECKING:
    from forewarn.training.reports.versions import Version

UNKNOWN_STATUS = 3
_FORMS = {"steps": ",.1f", "tokens": ",.0f", "cost": ",.4f"}


def print_versions(rows: Sequence["Version"], by: str) -> None:
    out = console()
    for row in rows[: results.ROWS_SHOWN]:
        name = excerpt(row.agent_version or f"no {by}", 256)
        out.print(f"{excerpt(row.fleet, 256)}, {name}", style="bold")
        out.print(*(f"  {line}" for line in _describe(row)), sep="\n", soft_wrap=True)
    out.print(results.tally(len(rows)))


def check(own: Sequence["Version"]) -> None:
    """Exits unless the version passes in every fleet that has it."""
    for row in own:
        click.echo(f"{row.agent_version!r} in {row.fleet!r}: {_verdict(row)}.", err=True)
    verdicts = {row.verdict or "unknown" for row in own}
    if not verdicts.isdisjoint(("worse", "unknown")):
        sys.exit(1 if "worse" in verdicts else UNKNOWN_STATUS)


def _describe(row: "Version") -> Iterator[str]:
    basis = f"{counted(row.runs, 'run')} of {counted(row.tasks, 'task')}"
    if row.low is None or row.high is None or row.failure_rate is None:
        yield f"{basis}, none with a known outcome."
    else:
        interval = f"95% interval {1 - row.high:.0%} to {1 - row.low:.0%}"
        succeeded = f"{row.known - row.failed:,} of {row.known:,} succeeded"
        yield f"{basis}. {succeeded}: {1 - row.failure_rate:.0%} ({interval})."
    if row.against is not None:
        how = "unpaired" if row.paired_tasks is None else f"on {row.paired_tasks:,} shared tasks"
        yield f"Compared {how}: {_verdict(row)}."
    if row.difference is not None:
        assert row.difference_low is not None and row.difference_high is not None
        points = (0 - 100 * x for x in (row.difference, row.difference_high, row.difference_low))
        yield "Success: {:+.1f} points (97% interval {:+.1f} to {:+.1f})".format(*points)
    for name, form in {"alarm": ".0%", **_FORMS}.items():
        mean = row.alarm_rate if name == "alarm" else getattr(row, f"{name}_mean")
        change = [getattr(row, f"{name}_{part}") for part in ("difference", "low", "high")]
        label = "Runs with an alarm" if name == "alarm" else f"{name.capitalize()} a run"
        if mean is not None and change[0] is not None:
            yield "{}: {}, a change of {} ({} to {})".format(
                label, format(mean, form), *(format(x, f"+{form}") for x in change)
            )
        elif mean is not None:
            yield f"{label}: {mean:{form}}"


def _verdict(row: "Version") -> str:
    if row.against is None:
        return "unknown, since there is no other version to set it against: pass --against"
    other = excerpt(row.against, 256)
    if row.verdict == "unknown":
        return f"unknown against {other}, since {row.cause}"
    return f"{(row.verdict or '').replace('-', ' ')} than {other}"
