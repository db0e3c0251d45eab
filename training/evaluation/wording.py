"""An evaluation in words and cells, the same on a terminal and in the report."""

from statistics import median
from typing import NamedTuple

from forewarn.schemas.wording import counted
from forewarn.training.evaluation.evaluate import Evaluation
from forewarn.training.evaluation.figures import DEFINITIONS, Definition, Estimate
from forewarn.training.evaluation.sources import ANY, Example

BASELINES = ("Never alarm", "A random step", "Length alone")
SOURCE_HEADINGS = ("Failed runs", "Successful runs", "Errors", "At step", "Steps left")
ON_SOURCES = (
    'A run counts once for each source. "At step" and "Steps left" are medians over the failed '
    'runs that it hit, and "Errors" are the steps on which a rule could not be evaluated.'
)


class Cell(NamedTuple):
    value: str
    aside: str = ""
    """The interval, or what an undefined figure needs."""
    defined: bool = True


class Line(NamedTuple):
    definition: Definition
    cells: list[Cell]


def headline(evaluation: Evaluation) -> str:
    sample = evaluation.sample
    checks = "Each call and message is checked at the gate too. " if evaluation.gated else ""
    return (
        f"{counted(sample.runs, 'run')}, {sample.failed:,} of them failed, in "
        f"{counted(sample.groups, 'group')}. {checks}Intervals are 95%, from resampling groups."
    )


def headings(evaluation: Evaluation) -> list[str]:
    names = [audits.name for audits in evaluation.audits]
    return [*names, *["First minus second"] * (len(names) - 1), *BASELINES]


def sections(evaluation: Evaluation) -> dict[str, list[Line]]:
    """By convention. A line has a cell for each heading."""
    lines: dict[str, list[Line]] = {}
    for name, figure in evaluation.figures.items():
        definition = DEFINITIONS[name]
        cells = [_cell(own, definition.style, definition.needs) for own in figure.bundles]
        if figure.difference:
            cells.append(_cell(figure.difference, f"+z{definition.style}"))
        for baseline in (figure.never_alarm, figure.random_step, figure.length_alone):
            cells.append(_cell(baseline, definition.style))
        lines.setdefault(definition.convention, []).append(Line(definition, cells))
    return lines


def source_lines(evaluation: Evaluation) -> dict[str, list[str]]:
    """By source, a cell for each of `SOURCE_HEADINGS`."""

    def share(count: int, of: int) -> str:
        return f"{count:,} ({count / of:.1%})" if count else "0"

    return {
        name: [
            share(one.failed_hit, one.failed),
            share(one.successful_hit, one.successful),
            f"{one.errors:,}" if one.errors else "",
            *(f"{median(some):g}" if some else "" for some in (one.steps, one.steps_left)),
        ]
        for name, one in evaluation.audits[0].sources.all.items()
    }


def source_examples(evaluation: Evaluation) -> dict[str, list[Example]]:
    found = evaluation.audits[0].sources.all.items()
    return {name: one.examples for name, one in found if one.examples and name != ANY}


def on_baselines(evaluation: Evaluation) -> str:
    sample, audits = evaluation.sample, evaluation.audits[0]
    spent = "alarms" if sample.failed == sample.runs else "false alarms"
    return (
        '"A random step" alarms in every run. "Length alone" alarms when a run goes past '
        f"{counted(evaluation.baselines.longest, 'step')}, which gives it no more {spent} "
        f"than {audits.name} has."
    )


def _cell(estimate: Estimate, style: str, needs: str | None = None) -> Cell:
    if estimate.value is None:
        return Cell("undefined", f"needs {needs}" if needs else "", defined=False)
    if estimate.interval is None:
        return Cell(f"{estimate.value:{style}}")
    low, high = estimate.interval
    return Cell(f"{estimate.value:{style}}", f"{low:{style}} to {high:{style}}")
