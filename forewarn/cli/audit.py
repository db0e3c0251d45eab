"""`forewarn audit`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from forewarn.cli import options
from forewarn.cli.output import BadInput, console, describe_alarm, print_json, warn
from forewarn.schemas.runs import read_runs
from forewarn.schemas.wording import counted

_CAUSES_SHOWN = 5


@click.command()
@options.files
@options.auditing
@options.config
@options.as_json
def audit(files: tuple[Path, ...], config: Path | None, as_json: bool, **flags: Any) -> None:
    """Audit recorded runs as a worker would, with their fleets' rules and without Kafka."""
    from forewarn.serving.audit import audit_runs
    from forewarn.serving.policy.policy import Policies
    from forewarn.settings import load_settings

    settings = load_settings(config, flags)
    bundle, bad, out = settings.load_bundle(), BadInput(), console()
    runs = steps = alarms = 0
    causes: Counter[str] = Counter()
    masked = settings.masking.runs(read_runs(files, bad))
    policies = Policies(settings.fleets)
    for run, verdicts, raised in audit_runs(bundle, masked, settings.model, policies=policies):
        runs, steps, alarms = runs + 1, steps + len(verdicts), alarms + len(raised)
        causes.update(verdict.cause or "" for verdict in verdicts if verdict.score is None)
        if as_json:
            start, scores = run.start, [verdict.score for verdict in verdicts]
            names = {"run_id": start.run_id, "fleet": start.fleet, "attempt": start.attempt}
            first = raised[0] if raised else None
            print_json(names | {"scores": scores, "alarm": first, "alarms": raised})
        else:
            for alarm in raised:
                out.print(describe_alarm(alarm))
    if not as_json and runs:
        out.print(
            f"{counted(alarms, 'alarm')} in {counted(runs, 'run')} of {counted(steps, 'step')} "
            f"({causes.total():,} unaudited), by {bundle.manifest.kind} bundle {bundle.id}"
        )
    for cause, count in causes.most_common(_CAUSES_SHOWN):
        warn(f"{counted(count, 'step')} unaudited: {cause}")
    bad.finish()
