"""`forewarn calibrate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from forewarn.cli import options
from forewarn.cli.inputs import runs_from
from forewarn.cli.output import console, print_json
from forewarn.cli.progress import showing_progress
from forewarn.cli.train import report
from forewarn.schemas.errors import ForewarnError

if TYPE_CHECKING:
    from forewarn.training.calibration.command import Result
    from forewarn.training.calibration.shapes import RuleName


@click.command()
@options.files
@click.option("--out", type=options.PATH, metavar="BUNDLE", help="The folder to write.")
@options.far
@options.confidence
@click.option(
    "--rule",
    type=click.Choice(["threshold", "steps", "history"]),
    help="One threshold, one for each step, or a rule over the scores so far. [default: the best]",
)
@click.option("--all-runs", is_flag=True, help="Ignore outcomes: --far is a share of all runs.")
@click.option("--seed", default=0, help="Decides which groups choose the rule.")
@options.outcomes
@options.auditing
@options.config
@options.as_json
def calibrate(
    files: tuple[Path, ...],
    out: Path | None,
    far: float,
    confidence: float | None,
    rule: "RuleName | None",
    all_runs: bool,
    seed: int,
    outcomes: Path | None,
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Set an auditor's alarm rule so that it keeps a false-alarm budget.

    FILES hold runs, or another auditor's step scores as CSV (run_id, step, score, success).
    """
    from forewarn.schemas.scores import is_score_file, read_scores
    from forewarn.serving.bundle import check_writable
    from forewarn.settings import load_settings
    from forewarn.training.calibration import command
    from forewarn.training.calibration.promises import Budget

    budget = replace(Budget.asked_for(far, confidence), of="all" if all_runs else "successful")
    wish = command.CalibrationOptions(budget, rule, seed)
    scores = {is_score_file(path) for path in files}
    if len(scores) > 1:
        raise ForewarnError("pass either run files or score files, not both")
    if True in scores and outcomes:
        raise ForewarnError("a score file holds its own outcomes, in the column `success`")
    if True in scores and not out and not flags["auditor"]:
        _report_rule(command.calibrate_scores(read_scores(files), wish), as_json)
        return
    if True in scores and not flags["auditor"]:
        raise ForewarnError("--out needs --auditor, the bundle that gave these scores")
    if out is None:
        raise ForewarnError("pass --out, the folder for the calibrated bundle")
    check_writable(out)
    settings = load_settings(config, flags)
    bundle = settings.load_bundle()
    with showing_progress() as progress:
        if True in scores:
            result = command.calibrate_scores(read_scores(files), wish, bundle)
        else:
            runs = runs_from(files, outcomes)
            result = command.calibrate_runs(bundle, runs, wish, settings.model, progress)
    report(command.repack(bundle, result, out), out, as_json)


def _report_rule(result: "Result", as_json: bool) -> None:
    from forewarn.serving.manifest import FORMAT
    from forewarn.training.card import describe_rule

    rule, calibration, scaling, *_ = result.calibrated
    if as_json:
        fields = {"format": FORMAT, "scaling": scaling, "rule": rule, "calibration": calibration}
        print_json(fields | {"notes": result.notes})
        return
    console().print(
        f"Alarm {describe_rule(rule, scaling)}. --json prints the rule for a bundle's manifest.",
        *result.notes,
        sep="\n",
    )
