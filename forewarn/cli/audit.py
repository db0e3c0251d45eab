"""`forewarn audit`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from forewarn.cli import options
from forewarn.cli.inputs import recorded
from forewarn.cli.output import BadInput, console, describe_alarm, print_json, warn
from forewarn.cli.progress import above_the_bar, showing_progress
from forewarn.schemas.wording import counted

_CAUSES_SHOWN = 5


@click.command()
@options.recorded_runs
@options.auditing
@options.config
@options.as_json
def audit(config: Path | None, as_json: bool, **flags: Any) -> None:
    """Find the steps that went wrong in your agents' logs, or in history."""
    from forewarn.serving.audit import audit_runs
    from forewarn.serving.policy.policy import Policies

    bad, out = BadInput(), console()
    runs = steps = alarms = 0
    causes: Counter[str] = Counter()
    with (
        showing_progress() as show,
        recorded(config, flags, None, bad, show, as_sent=True) as (settings, given),
    ):
        bundle, policies = settings.load_bundle(), Policies(settings.fleets)
        for found in audit_runs(bundle, given, settings.model, policies=policies):
            run, verdicts, raised = found.run, found.verdicts, found.alarms
            runs, steps, alarms = runs + 1, steps + len(verdicts), alarms + len(raised)
            causes.update(verdict.cause or "" for verdict in verdicts if verdict.score is None)
            if as_json:
                start, scores = run.start, [verdict.score for verdict in verdicts]
                names = {"run_id": start.run_id, "fleet": start.fleet, "attempt": start.attempt}
                first = raised[0] if raised else None
                with above_the_bar():
                    print_json(names | {"scores": scores, "alarm": first, "alarms": raised})
            elif raised:
                with above_the_bar():
                    out.print(*map(describe_alarm, raised), sep="\n")
    if not as_json and runs:
        out.print(
            f"{counted(alarms, 'alarm')} in {counted(runs, 'run')}, from "
            f"{counted(steps, 'step')} ({causes.total():,} unaudited), "
            f"by {bundle.manifest.kind} bundle {bundle.id}"
        )
    for cause, count in causes.most_common(_CAUSES_SHOWN):
        warn(f"{counted(count, 'step')} unaudited: {cause}")
    bad.finish()
