"""The `fast` auditor: a linear model over hashed words and signals, beneath fixed findings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forewarn.schemas.events import Step, as_text
from forewarn.serving.auditor import Auditor, Blame
from forewarn.serving.fast import features, reading
from forewarn.serving.fast.findings import LEARNT_CEILING, find
from forewarn.serving.fast.reading import State
from forewarn.serving.manifest import Manifest
from forewarn.serving.quotes import excerpt, quote_step


class FastAuditor(Auditor[State]):
    def __init__(self, weights: NDArray[np.float64], bias: float) -> None:
        self._weights, self._bias = weights, bias

    def begin(self, task: str, instructions: str) -> State:
        return reading.begin(task, instructions)

    async def score(self, batch: Sequence[tuple[State, Step]]) -> list[float]:
        readings = [reading.read(state, step) for state, step in batch]
        rows, slots = features.hashed(readings)
        logits = np.bincount(rows, self._weights[slots]) / np.sqrt(np.bincount(rows)) + self._bias
        learnt = (LEARNT_CEILING / (1 + np.exp(-logits))).tolist()
        findings = map(find, readings)
        return [f.score if f else score for f, score in zip(findings, learnt, strict=True)]

    def skip(self, state: State, step: Step) -> None:
        reading.read(state, step)

    async def blame(self, state: State, step: Step) -> Blame:
        call = quote_step(step)
        if state.streak.same > 1:
            error = excerpt(as_text(step.error or step.result))
            reason = f'the same error {state.streak.same} times, last from {call}: "{error}"'
            return Blame(state.streak.first_same, reason)
        if state.calls.rounds > 1:
            return Blame(state.calls.first, f"{call} repeats at steps {state.calls.twins()}")
        return Blame(step.step, f"{call} resembles steps that decided failed runs")


def load(folder: Path, manifest: Manifest) -> FastAuditor:
    if manifest.parameters.get("features") != features.VERSION:
        raise ValueError(f"this release reads only features version {features.VERSION}")
    with np.load(folder / "weights.npz", allow_pickle=False) as arrays:
        return FastAuditor(arrays["words"].astype(np.float64), float(arrays["bias"]))
