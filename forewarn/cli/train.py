"""`forewarn train`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from forewarn.cli import options
from forewarn.cli.output import console, print_json
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.runs import read_runs
from forewarn.schemas.wording import counted

if TYPE_CHECKING:
    from forewarn.training.train import Training


@click.command()
@click.argument("kind")
@options.files
@options.out
@options.far
@click.option("--model", metavar="NAME", help="The language model, for a kind that has one.")
@click.option("--seed", default=0, help="Decides which groups fit and which calibrate.")
@options.as_json
def train(
    kind: str,
    files: tuple[Path, ...],
    out: Path,
    far: float,
    model: str | None,
    seed: int,
    as_json: bool,
) -> None:
    """Fit an auditor of KIND (fast) to runs with outcomes, and calibrate it on other groups."""
    from forewarn.training.train import train as fit

    if model and kind == "fast":
        raise ForewarnError("`fast` has no language model: leave --model out")
    sources = [path.name for path in files]
    result = fit(kind, read_runs(files), out, far=far, seed=seed, sources=sources)
    report(result, out, as_json)


def report(result: "Training", out: Path, as_json: bool) -> None:
    manifest = result.bundle.manifest
    if as_json:
        print_json(
            {
                "bundle": result.bundle.id,
                "path": str(out),
                "kind": manifest.kind,
                "calibrated": manifest.calibration.promise != "none",
                "calibration": manifest.calibration,
                "rule": manifest.rule,
                "trained_on": manifest.trained_on,
                "notes": result.notes,
            }
        )
        return
    fitted = (
        f", fitted on {counted(manifest.trained_on.runs, 'run')}" if manifest.trained_on else ""
    )
    console().print(
        f"Wrote the {manifest.kind} bundle {result.bundle.id} to {out}{fitted}.",
        *result.notes,
        sep="\n",
    )
