"""How often `report versions` calls equal versions different, and the runs that find a drop."""

import functools
from collections import Counter
from typing import NamedTuple

import click
import numpy as np

from benchmarks.processes import report
from forewarn.history.reports.versions import MEASURES
from forewarn.training.reports.table import Row
from forewarn.training.reports.versions import compare

POWER = 0.8
DROP = 0.1


class World(NamedTuple):
    """Tasks' chances of success follow a beta distribution, with the mean `success`.

    `likeness` is the correlation between the outcomes of two runs of one task.
    """

    paired: bool
    likeness: float
    success: float = 0.6
    repeats: int = 1


def verdicts(world: World, tasks: int, drop: float, count: int, seed: int = 0) -> Counter[str]:
    """Of so many simulated pairs of versions. The new one loses an even share of successes."""
    random, size = np.random.default_rng(seed), 1 / world.likeness - 1
    found = Counter[str]()
    for _ in range(count):
        chances = random.beta(world.success * size, (1 - world.success) * size, (2, tasks))
        chances[0] = chances[int(world.paired)] * (1 - drop / world.success)
        new, old = random.binomial(world.repeats, 1 - chances)
        found[compare(_row(new, old, world), _row(old, new, world))["verdict"]] += 1
    return found


def _row(failed: np.ndarray, other: np.ndarray, world: World) -> Row:
    """As history's query gives it."""
    tasks, n, total = len(failed), world.repeats, int(failed.sum())
    change = (failed - other) / n
    row: Row = {"tasks": tasks, "shared_tasks": tasks * world.paired, "known_share": 1}
    for name in MEASURES:
        row |= {f"{name}_sums": [0] * 6, f"{name}_pairs": [0] * 3}
    row["failure_sums"] = [tasks, tasks * n, total, tasks * n * n, n * total, int(failed @ failed)]
    row["failure_pairs"] = [tasks, change.sum(), change @ change]
    return row


def tasks_needed(world: World, count: int) -> int:
    @functools.cache
    def finds(tasks: int) -> bool:
        return verdicts(world, tasks, DROP, count)["worse"] >= POWER * count

    return next(tasks for tasks in range(20, 2_000, 10) if finds(tasks))


@click.command()
@click.option("--pairs", default=1_000, help="Of versions, in each setting.")
def main(pairs: int) -> None:
    for paired in (True, False):
        name, worst = "paired" if paired else "unpaired", []
        for tasks in (10, 36, 100, 1_000):
            worlds = [
                World(paired, likeness, success, repeats)
                for likeness in (0.05, 0.5)
                for success in (0.6, 0.9)
                for repeats in (1, 5)
            ]
            found = [verdicts(world, tasks, 0, pairs, seed) for seed, world in enumerate(worlds)]
            shares = [(one["worse"] + one["better"]) / pairs for one in found]
            click.echo(f"{name}, {tasks:,} tasks: {min(shares):.1%} to {max(shares):.1%} differ")
            worst += shares
        report(f"{name}: equal versions called different", max(worst), 0.05, at_least=False)
        for likeness in (0.05, 0.5, 0.8):
            needed = tasks_needed(World(paired, likeness), pairs)
            click.echo(f"{name}, likeness {likeness}: {needed} runs of each find 60% to 50%")


if __name__ == "__main__":
    main()
