"""`forewarn audit`."""

from pathlib import Path

import click

from forewarn.cli import options
from forewarn.cli.output import BadInput, console, describe_alarm, print_json
from forewarn.schemas.runs import read_runs
from forewarn.schemas.wording import counted
from forewarn.serving.audit import audit_runs


@click.command()
@options.files
@options.auditor
@options.config
@options.as_json
def audit(files: tuple[Path, ...], auditor: str | None, config: Path | None, as_json: bool) -> None:
    """Audit recorded runs as a worker would, without Kafka."""
    from forewarn.settings import load_settings

    settings = load_settings(config, {"auditor": auditor})
    bundle, bad, out = settings.load_bundle(), BadInput(), console()
    runs = steps = alarms = unaudited = 0
    for run, verdicts, alarm in audit_runs(bundle, read_runs(files, bad)):
        runs, steps, alarms = runs + 1, steps + len(verdicts), alarms + (alarm is not None)
        unaudited += sum(verdict.score is None for verdict in verdicts)
        if as_json:
            start, scores = run.start, [verdict.score for verdict in verdicts]
            names = {"run_id": start.run_id, "fleet": start.fleet, "attempt": start.attempt}
            print_json(names | {"scores": scores, "alarm": alarm})
        elif alarm is not None:
            out.print(describe_alarm(alarm))
    if not as_json and runs:
        out.print(
            f"{counted(alarms, 'alarm')} in {counted(runs, 'run')} of {counted(steps, 'step')} "
            f"({unaudited:,} unaudited), by {bundle.manifest.kind} bundle {bundle.id}"
        )
    bad.finish()
