"""Fits the `fast` auditor's weights, and the allowances of its findings."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from forewarn.serving.fast import features, findings
from forewarn.serving.fast.model import UNIT, Model
from forewarn.training.contrast import contrasts
from forewarn.training.descent import dot, minimise
from forewarn.training.examples import Examples
from forewarn.training.labels import failed
from forewarn.training.loss import Floats, Loss

_PENALTY = 0.1
_BIAS_SCALE = 5.0
_ITERATIONS = 80
"""Short of the minimum, which takes about four times as long and predicts no better."""
_FLOOR_QUANTILE = 0.25
"""No result counts as more reassuring than this quantile of those in training."""
_FINDING_SHARE = 0.1
"""The share of the false-alarm budget that one kind of finding may spend."""
_STRUCTURE_SIGNALS = ("length:", "errors:", "streak:", "repeat:", "danger:")


class Recipe(NamedTuple):
    """How freely each kind of weight may grow."""

    words: float
    sizes: float
    structure: float
    contrast: float = 0
    """The share of the words' freedom that goes to each by its contrast, and not evenly."""


WORDS = Recipe(words=0.5, sizes=0.05, structure=0.2)
TELLING_WORDS = WORDS._replace(contrast=0.5)
STRUCTURE = Recipe(words=0.05, sizes=0.02, structure=0.5)


def fit_model(examples: Examples, recipe: Recipe, run_weights: Floats | None = None) -> Model:
    loss = Loss(examples, np.ones(len(examples.runs)) if run_weights is None else run_weights)
    rows = examples.actions + examples.results
    used = np.unique(rows.indices)
    signal_scales = [
        recipe.structure if name.startswith(_STRUCTURE_SIGNALS) else recipe.sizes
        for name in examples.signals
    ]
    scales = np.concatenate([np.full(features.SLOTS, recipe.words), signal_scales])[used]
    if recipe.contrast:
        words = used < features.SLOTS
        scales[words] *= 1 + recipe.contrast * (contrasts(examples, rows[:, used[words]]) - 1)
    rows = rows[:, used] @ sparse.diags_array(scales)

    def objective(point: Floats) -> tuple[float, Floats]:
        value, slope = loss(rows @ point[:-1] + _BIAS_SCALE * point[-1])
        gradient = np.append(rows.T @ slope, _BIAS_SCALE * slope.sum())
        return value + _PENALTY / 2 * dot(point, point), gradient + _PENALTY * point

    point = minimise(objective, np.zeros(len(used) + 1), _ITERATIONS)
    weights = np.zeros(examples.actions.shape[1])
    weights[used] = point[:-1] * scales
    floor = np.quantile(examples.results @ weights, _FLOOR_QUANTILE)
    signals = dict(zip(examples.signals, _whole(weights[features.SLOTS :]).tolist(), strict=True))
    bias = round(_BIAS_SCALE * point[-1] * UNIT)
    return Model(_whole(weights[: features.SLOTS]), signals, bias, round(floor * UNIT))


def fit_allowances(examples: Examples, far: float) -> dict[str, int]:
    """Raises the allowance of each finding that would spend much of the budget on this fleet."""
    groups: set[str] = set()
    highest: dict[str, dict[str, int]] = {}
    for run, peaks in zip(examples.runs, examples.peaks, strict=True):
        if not failed(run):
            groups.add(run.group)
            for kind, times in peaks.items():
                by_group = highest.setdefault(kind, {})
                by_group[run.group] = max(times, by_group.get(run.group, 0))
    spared = int(_FINDING_SHARE * far * len(groups))
    raised = {}
    for kind, by_group in sorted(highest.items()):
        needed = sorted(by_group.values(), reverse=True)[spared:]
        if needed and needed[0] > findings.ALLOWANCES.get(kind, 0):
            raised[kind] = needed[0]
    return raised


def _whole(weights: Floats) -> NDArray[np.int16]:
    return np.clip(np.rint(weights * UNIT), -32_767, 32_767).astype(np.int16)
