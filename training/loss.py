"""How badly the steps' log-odds fit the runs' outcomes and decisive steps."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from forewarn.training.examples import Examples

Floats = NDArray[np.float64]

AFTERMATH = 0.5
"""The weight that all steps after the decisive one share, as examples of failure."""
TWINS = 2.0
TAU = 1.0
RANK = 1.0
STEP = 1.0
SPREAD = 0.0


class Loss:
    """The sum of three logistic losses.

    - Steps: those of a successful run, and those before a decisive step, are sound. The decisive
      step is not.
    - Runs: a soft maximum over a run's steps predicts its outcome. It needs no decisive step.
    - Twins: a failed run outranks a successful one of its group. They share a task, so the task's
      words cannot tell them apart.
    """

    def __init__(self, examples: Examples, run_weights: Floats) -> None:
        lengths, self._failed, decisive = examples.lengths, examples.failed, examples.decisive
        self._weights = run_weights
        self._starts = np.cumsum(lengths) - lengths
        self._run = run = np.repeat(np.arange(len(lengths)), lengths)
        since = np.arange(len(run)) - self._starts[run] - decisive[run]
        located = decisive[run] >= 0
        after = AFTERMATH / np.maximum(lengths - decisive - 1, 1)
        self._bad = run_weights[run] * (
            located * ((since == 0) + (since > 0) * after[run])
            + SPREAD * (self._failed[run] & ~located) / lengths[run]
        )
        self._sound = run_weights[run] * (~self._failed[run] | (located & (since < 0)))
        self._worse, self._better = _twins(examples)

    def __call__(self, log_odds: Floats) -> tuple[float, Floats]:
        """The loss, and its gradient for each step."""
        loss, gradient = _logistic(log_odds, self._bad, self._sound)

        highest = np.maximum.reduceat(log_odds, self._starts)
        shares = np.exp((log_odds - highest[self._run]) / TAU)
        totals = np.add.reduceat(shares, self._starts)
        pooled = highest + TAU * np.log(totals)
        weights, failed = self._weights * RANK, self._failed
        run_loss, run_gradient = _logistic(pooled, weights * failed, weights * ~failed)

        lead = pooled[self._worse] - pooled[self._better]
        twin_loss, pull = _logistic(lead, TWINS * self._weights[self._worse], np.zeros(len(lead)))
        np.add.at(run_gradient, self._worse, pull)
        np.subtract.at(run_gradient, self._better, pull)

        gradient += (run_gradient / totals)[self._run] * shares
        return loss + run_loss + twin_loss, gradient


def _logistic(log_odds: Floats, positive: Floats, negative: Floats) -> tuple[float, Floats]:
    both = positive + negative
    loss = np.sum(both * np.logaddexp(0, log_odds) - positive * log_odds)
    return float(loss), both * expit(log_odds) - positive


def _twins(examples: Examples) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Pairs each failed run with one successful run of its group, taking those in turn."""
    groups: dict[str, tuple[list[int], list[int]]] = {}
    for i, (run, failed) in enumerate(zip(examples.runs, examples.failed.tolist(), strict=True)):
        groups.setdefault(run.group, ([], []))[failed].append(i)
    pairs = [
        (worse, successful[turn % len(successful)])
        for successful, failures in groups.values()
        if successful
        for turn, worse in enumerate(failures)
    ]
    table = np.array(pairs, np.int64).reshape(-1, 2)
    return table[:, 0], table[:, 1]
