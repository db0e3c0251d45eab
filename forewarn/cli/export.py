"""`forewarn export`."""

import contextlib
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from forewarn.cli import options
from forewarn.cli.history import asking, attempts_in, history_settings
from forewarn.cli.output import print_json
from forewarn.cli.progress import showing_progress
from forewarn.schemas.files import replacing
from forewarn.schemas.wording import counted


@click.command()
@click.option("--out", type=options.PATH, metavar="FILE", help="[default: standard output]")
@options.fleets
@options.period
@options.url
@options.data
@options.clickhouse
@options.config
@options.as_json
def export(
    out: Path | None,
    fleets: tuple[str, ...],
    since: str | None,
    until: str | None,
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Write history as a run file, with a line for each attempt."""
    from forewarn.history.period import Period
    from forewarn.training.export import as_line, has_gaps
    from forewarn.training.labels import has_outcome
    from forewarn.training.progress import tracked

    period = Period(options.moment(since, "--since"), options.moment(until, "--until"))
    counts = Counter(runs=0, steps=0, outcomes=0, intervened=0, incomplete=0)
    with (
        asking(history_settings(config, flags)) as ask,
        replacing(out) if out else contextlib.nullcontext(sys.stdout.buffer) as file,
        showing_progress() as progress,
    ):
        for attempt in tracked(attempts_in(ask, fleets, period), progress, "Exporting runs"):
            file.write(as_line(attempt))
            counts.update(
                runs=1,
                steps=len(attempt.run.steps),
                outcomes=has_outcome(attempt.run) and not attempt.intervened,
                intervened=attempt.intervened,
                incomplete=has_gaps(attempt),
            )
    if as_json and out:
        print_json({"path": str(out), **counts})
    elif not as_json:
        click.echo(_summary(counts, out), err=out is None)


def _summary(counts: Counter[str], out: Path | None) -> str:
    runs, steps = counted(counts["runs"], "run"), counted(counts["steps"], "step")
    place = f" to {out}" if out else ""
    lines = [f"Wrote {runs} of {steps}{place}, {counts['outcomes']:,} with an outcome."]
    if count := counts["intervened"]:
        lines.append(f"Intervened on, and so without a natural outcome: {counted(count, 'run')}.")
    if count := counts["incomplete"]:
        lines.append(f"With steps missing, and so numbered anew: {counted(count, 'run')}.")
    return "\n".join(lines)
