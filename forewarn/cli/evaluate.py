"""`forewarn eval`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forewarn.cli import options
from forewarn.cli.inputs import recorded
from forewarn.cli.output import console, print_json, warn
from forewarn.cli.progress import showing_progress
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.files import replacing
from forewarn.serving.extras import needs_extra
from forewarn.serving.quotes import excerpt

if TYPE_CHECKING:
    from forewarn.training.evaluation.evaluate import Evaluation

_WIDE = 140


@click.command("eval")
@options.recorded_runs
@click.option("--report", type=options.PATH, metavar="FILE.html", help="Write a page with plots.")
@click.option(
    "--against",
    metavar="BUNDLE",
    help="A second bundle to compare with. `default` is the one that ships with Forewarn.",
)
@click.option("--unseen", is_flag=True, help="Leave out the groups that a bundle has seen.")
@click.option("--gated", is_flag=True, help="Also check each call and message as the gate would.")
@options.outcomes
@options.auditing
@options.config
@options.as_json
def evaluate(
    report: Path | None,
    against: str | None,
    unseen: bool,
    gated: bool,
    outcomes: Path | None,
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Measure rules, checks and the auditor on runs with outcomes, from files or history."""
    from forewarn.serving.bundle import load_bundle
    from forewarn.serving.policy.policy import Policies
    from forewarn.training.evaluation.evaluate import evaluate as measure

    if report and report.suffix.lower() not in (".html", ".htm"):  # it may be a run file
        raise ForewarnError(f"--report names the page to write, which ends in .html, got {report}")
    if report:
        with needs_extra("plots"):  # before the work, which may be long
            from forewarn.training.evaluation.report import report as render
    names = [path.name or str(path) for path in flags["files"]] or ["history"]
    # The page is opened first, so that a place that cannot be written does not cost the audit.
    with (
        recorded(config, flags, outcomes) as (settings, runs),
        replacing(report) if report else contextlib.nullcontext() as page,
    ):
        bundles = [settings.load_bundle()]
        if against is not None:
            folder = None if against == "default" else Path(against).expanduser()
            bundles.append(load_bundle(folder))
        with showing_progress() as progress:
            evaluation = measure(
                bundles,
                runs,
                settings.model,
                gated=gated,
                unseen=unseen,
                policies=Policies(settings.fleets),
                progress=progress,
            )
        if page:
            page.write(render(evaluation, names))
    if as_json:
        print_json(evaluation.as_json())
    else:
        _print_sources(evaluation)
        _print(evaluation)
        if report:
            console().print(f"Wrote {report}")
    for warning in evaluation.warnings:
        warn(warning)


def _print_sources(evaluation: "Evaluation") -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    from forewarn.training.evaluation import wording

    out = console()
    out.print(wording.headline(evaluation))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(overflow="fold")
    for heading in wording.SOURCE_HEADINGS:
        table.add_column(heading, justify="right")
    for name, cells in wording.source_lines(evaluation).items():
        table.add_row(Text(excerpt(name)), *cells)
    out.print(Text("\nAlarms by source", "bold underline"), table, wording.ON_SOURCES, sep="\n")
    for name, examples in wording.source_examples(evaluation).items():
        out.print(Text(f"\n{excerpt(name)}", "bold"))
        # One of each outcome. The page and the JSON have more.
        for run_id, failed, step, reason in {one.failed: one for one in examples[::-1]}.values():
            where = f"{excerpt(run_id, 60)} ({'failed' if failed else 'successful'}), step {step}"
            out.print(Text(f"  {where}: {excerpt(reason, 240)}"))


def _print(evaluation: "Evaluation") -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    from forewarn.training.evaluation import wording

    out, headings = console(), wording.headings(evaluation)
    out.print(Text("\nThe auditor alone", "bold underline"))
    own = range(len(headings) - len(wording.BASELINES))
    # A narrow terminal has room for one interval, which of two bundles is their difference's.
    narrow = out.width < _WIDE
    with_asides = own[-1:] if narrow else own
    for convention, lines in wording.sections(evaluation).items():
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        table.add_column()
        for at, heading in enumerate(headings):
            width = None if at in with_asides else 8
            table.add_column(excerpt(heading), overflow="fold", max_width=width if narrow else None)
        for definition, cells in lines:
            texts = [Text(cell.value if cell.defined else "n/a") for cell in cells]
            for at in with_asides:
                if cells[at].aside:
                    texts[at].append(f" ({cells[at].aside})", "dim")
            table.add_row(definition.title, *texts)
        out.print(Text(f"\n{convention}", "bold"), table)
    out.print(f"\n{excerpt(wording.on_baselines(evaluation), 600)}")
