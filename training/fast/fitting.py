"""Fits the `fast` auditor's weights."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from forewarn.serving.fast import features
from forewarn.serving.fast.model import UNIT, Model
from forewarn.training.corpus import Entry
from forewarn.training.descent import Floats, dot, minimise
from forewarn.training.fast.contrast import contrasts
from forewarn.training.fast.examples import Examples
from forewarn.training.fast.loss import Loss
from forewarn.training.progress import Progress, silent
from forewarn.training.spool import Spool

_PENALTY = 0.1
_BIAS_SCALE = 5.0
_ITERATIONS = 80
"""Short of the minimum, which takes about four times as long and predicts no better."""
_FLOOR_QUANTILE = 0.25
"""No result counts as more reassuring than this quantile of those in training."""
_STRUCTURE_SIGNALS = ("length:", "errors:", "streak:", "repeat:")


class Recipe(NamedTuple):
    """How freely each kind of weight may grow."""

    words: float
    sizes: float
    structure: float
    contrast: float = 0
    """The share of the words' freedom that goes to each by its contrast, and not evenly."""


WORDS = Recipe(words=0.5, sizes=0.05, structure=0.2)
TELLING_WORDS = WORDS._replace(contrast=0.5)
WORDS_ALONE = WORDS._replace(structure=0)
STRUCTURE = Recipe(words=0.05, sizes=0.02, structure=0.5)


def fit_model(
    blocks: Iterable[Examples],
    recipe: Recipe,
    weigh: Callable[[Entry], float] = lambda _: 1,
    progress: Progress = silent,
) -> Model:
    """Reads `blocks` several times, and holds one at a time."""
    used, names = np.zeros(0, np.intp), list[str]()
    for block in blocks:
        occurs = np.zeros(block.actions.shape[1], np.bool_)
        occurs[used] = occurs[block.actions.indices] = occurs[block.results.indices] = True
        used, names = np.flatnonzero(occurs), block.signals
    signal_scales = [
        recipe.structure if name.startswith(_STRUCTURE_SIGNALS) else recipe.sizes for name in names
    ]
    scales = np.concatenate([np.full(features.SLOTS, recipe.words), signal_scales])[used]
    if recipe.contrast:
        words = used < features.SLOTS
        scales[words] *= 1 + recipe.contrast * (contrasts(blocks, used[words]) - 1)
    weights = np.zeros(features.SLOTS + len(names))

    def prepared(block: Examples) -> tuple[Loss, Any]:
        rows = block.actions + block.results
        rows.resize(rows.shape[0], len(weights))
        loss = Loss(block, np.array([weigh(entry) for entry in block.entries], float))
        return loss, rows[:, used] @ sparse.diags_array(scales)

    parts, passes = Spool(map(prepared, blocks)), itertools.count()

    def objective(point: Floats) -> tuple[float, Floats]:
        progress("Fitting the weights", min(next(passes), _ITERATIONS), _ITERATIONS)
        total, gradient = _PENALTY / 2 * dot(point, point), _PENALTY * point
        for loss, rows in parts:
            value, slope = loss(rows @ point[:-1] + _BIAS_SCALE * point[-1])
            total += value
            gradient += np.append(rows.T @ slope, _BIAS_SCALE * slope.sum())
        return total, gradient

    point = minimise(objective, np.zeros(len(used) + 1), _ITERATIONS)
    weights[used] = point[:-1] * scales
    results = [block.results @ weights[: block.results.shape[1]] for block in blocks]
    floor = np.quantile(np.concatenate(results), _FLOOR_QUANTILE)
    signals = dict(zip(names, _whole(weights[features.SLOTS :]).tolist(), strict=True))
    bias = round(_BIAS_SCALE * point[-1] * UNIT)
    return Model(_whole(weights[: features.SLOTS]), signals, bias, round(floor * UNIT))


def _whole(weights: Floats) -> NDArray[np.int16]:
    return np.clip(np.rint(weights * UNIT), -32_767, 32_767).astype(np.int16)
