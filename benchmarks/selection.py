"""Measures `forewarn select` on runs with retries: `python -m benchmarks.selection FILE...`."""

import sys
import tempfile
from pathlib import Path
from statistics import fmean

from forewarn.schemas.runs import Run, read_runs
from forewarn.serving.bundle import load_bundle
from forewarn.serving.selection import Choice, choose
from forewarn.training import splits
from forewarn.training.labels import failed
from forewarn.training.pilot import picks
from forewarn.training.train import train

FOLDS = 5
SEEDS = 5


def held_out(runs: list[Run], seed: int) -> list[Choice]:
    """Each task is chosen for by a bundle that was trained on other tasks."""
    choices = []
    for fold in splits.folds(runs, FOLDS, seed):
        with tempfile.TemporaryDirectory() as folder:
            others = [run for run in runs if run.group not in fold]
            bundle = train("fast", others, Path(folder) / "b", far=0.05, seed=seed).bundle
            choices += choose(bundle, [run for run in runs if run.group in fold])
    return choices


def shortest(runs: list[Run]) -> float:
    """The success of picking the attempt with the fewest steps."""
    rates = []
    for group in {run.group for run in runs}:
        if len(attempts := [run for run in runs if run.group == group]) > 1:
            fewest = min(len(run.steps) for run in attempts)
            rates.append(fmean(not failed(run) for run in attempts if len(run.steps) == fewest))
    return fmean(rates)


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        runs = list(read_runs([path]))
        by_key = {run.key: run for run in runs}
        if (default := picks.report(choose(load_bundle(), runs), by_key)) is None:
            print(f"{path.name}: no task has two attempts with outcomes")
            continue
        print(f"{path.name}: the shortest attempt {shortest(runs):.3f}\n  default: {default}")
        for seed in range(SEEDS):
            print(f"  held out, seed {seed}: {picks.report(held_out(runs, seed), by_key)}")


if __name__ == "__main__":
    main()
