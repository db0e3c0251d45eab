"""Which words set decisive steps apart from sound ones, by naive Bayes' log-count ratio."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from forewarn.training.examples import Examples
from forewarn.training.loss import Floats


def contrasts(examples: Examples, words: Any) -> Floats:
    """A number for each column of `words`, which has a row for each step. Their mean is 1.

    A word counts once for each group, so that a task with many runs cannot make its own words
    look telling. Without decisive steps, all words are alike.
    """
    lengths, located, since = examples.lengths, examples.decisive >= 0, examples.since_decisive
    groups = np.unique([run.group for run in examples.runs], return_inverse=True)[1].repeat(lengths)
    bad = _shares(words, groups, located.repeat(lengths) & (since == 0))
    sound = _shares(words, groups, ~examples.failed.repeat(lengths) | (since < 0))
    ratios: Floats = np.abs(np.log(bad / sound))
    return ratios / ratios.mean() if located.any() and ratios.any() else np.ones(len(ratios))


def _shares(words: Any, groups: NDArray[np.intp], steps: NDArray[np.bool_]) -> Floats:
    """In how many groups each word occurs at these steps, plus one, as a share of the total."""
    members = sparse.csr_array((steps.astype(float), (groups, np.arange(len(steps)))))
    counts: Floats = 1.0 + (members @ words > 0).sum(axis=0)
    return counts / float(counts.sum())
