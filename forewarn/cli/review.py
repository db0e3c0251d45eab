"""`forewarn review`."""

from pathlib import Path
from typing import Any

import click

from forewarn.cli import options
from forewarn.cli.inputs import recorded
from forewarn.cli.output import BadInput, console, print_json
from forewarn.cli.progress import showing_progress
from forewarn.schemas.wording import counted


@click.command()
@options.recorded_runs
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many.")
@options.outcomes
@options.auditing
@options.config
@options.as_json
def review(
    top: int, outcomes: Path | None, config: Path | None, as_json: bool, **flags: Any
) -> None:
    """List the runs with no outcome whose labels would teach the auditor most."""
    from forewarn.serving.audit import audit_runs
    from forewarn.serving.policy.policy import Policies
    from forewarn.serving.quotes import excerpt
    from forewarn.training.review import from_audits, in_order

    bad = BadInput()
    with showing_progress() as show, recorded(config, flags, outcomes, bad, show) as (own, runs):
        bundle = own.load_bundle()
        audits = audit_runs(bundle, runs, own.model, policies=Policies(own.fleets))
        waiting = in_order(*from_audits(audits), bundle.manifest.calibration.far)
    for run in waiting[:top]:
        if as_json:
            print_json({name: value for name, value in run._asdict().items() if name != "group"})
        else:
            alarm = f", with an alarm by {run.alarm}" if run.alarm else ""
            console().print(f"{excerpt(run.run_id, 256)}: {run.why} ({run.score:.2f}{alarm})")
    if not as_json:
        console().print(
            f"With no outcome: {counted(len(waiting), 'run')}. Give them one in the console, or "
            "with `forewarn outcomes`."
        )
    bad.finish()
