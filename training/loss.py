"""How badly the steps' log-odds fit the runs' outcomes and decisive steps."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from forewarn.training.examples import Examples

Floats = NDArray[np.float64]

_DECISIVE = 0.5
"""The weight of a decisive step. The steps after it share as much again."""
_SPREAD = 0.5
"""The weight that a failed run's steps share when its decisive step is unknown."""
_FALSE_ALARM = 4.0
"""What a high score costs in a successful run, against a low one in a failed run."""


class Loss:
    """The sum of two logistic losses.

    - Steps: those of a successful run, and those before a decisive step, are sound. The decisive
      step is not.
    - Runs: a soft maximum over a run's steps predicts its outcome. It needs no decisive step.
    """

    def __init__(self, examples: Examples, run_weights: Floats) -> None:
        lengths, failed, decisive = examples.lengths, examples.failed, examples.decisive
        self._starts = np.cumsum(lengths) - lengths
        self._run = run = np.repeat(np.arange(len(lengths)), lengths)
        since = examples.since_decisive
        located = decisive[run] >= 0
        after = 1 / np.maximum(lengths - decisive - 1, 1)
        bad = np.where(
            located,
            _DECISIVE * ((since == 0) + (since > 0) * after[run]),
            _SPREAD * (failed / lengths)[run],
        )
        sound = ~failed[run] | (located & (since < 0))
        self._steps = run_weights[run] * bad, run_weights[run] * sound
        self._runs = run_weights * failed, _FALSE_ALARM * run_weights * ~failed

    def __call__(self, log_odds: Floats) -> tuple[float, Floats]:
        """The loss, and its gradient for each step."""
        step_loss, gradient = _logistic(log_odds, *self._steps)
        highest = np.maximum.reduceat(log_odds, self._starts)
        shares = np.exp(log_odds - highest[self._run])
        totals = np.add.reduceat(shares, self._starts)
        run_loss, run_gradient = _logistic(highest + np.log(totals), *self._runs)
        return step_loss + run_loss, gradient + (run_gradient / totals)[self._run] * shares


def _logistic(log_odds: Floats, positive: Floats, negative: Floats) -> tuple[float, Floats]:
    both = positive + negative
    loss = np.sum(both * np.logaddexp(0, log_odds) - positive * log_odds)
    return float(loss), both * expit(log_odds) - positive
