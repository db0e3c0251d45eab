"""Runs as sparse matrices, by way of the features that serving computes."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from forewarn.schemas.runs import Run
from forewarn.serving.fast import auditor, features, findings
from forewarn.serving.fast.features import Half
from forewarn.serving.fast.reading import read
from forewarn.serving.fast.state import State
from forewarn.training.labels import decisive_position, failed


@dataclass(frozen=True)
class Examples:
    """A row for each step. The columns are the word slots, and after them the signals."""

    runs: list[Run]
    actions: Any
    results: Any
    signals: list[str]
    peaks: list[dict[str, int]]
    """For each run, the highest count of each kind of finding."""

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.array([len(run.steps) for run in self.runs], np.int64)

    @property
    def failed(self) -> NDArray[np.bool_]:
        return np.array([failed(run) for run in self.runs], np.bool_)

    @property
    def decisive(self) -> NDArray[np.int64]:
        """For each run, the position of its decisive step, or -1."""
        positions = map(decisive_position, self.runs)
        return np.array([-1 if position is None else position for position in positions])

    @property
    def since_decisive(self) -> NDArray[np.int64]:
        """For each step, how far it lies after its run's `decisive` position."""
        lengths = self.lengths
        places = np.cumsum(lengths) - lengths + self.decisive
        since: NDArray[np.int64] = np.arange(lengths.sum()) - np.repeat(places, lengths)
        return since

    def without(self, groups: set[str]) -> "Examples":
        keep = np.array([run.group not in groups for run in self.runs], np.bool_)
        rows, kept = np.repeat(keep, self.lengths), np.flatnonzero(keep)
        runs, peaks = [self.runs[i] for i in kept], [self.peaks[i] for i in kept]
        return Examples(runs, self.actions[rows], self.results[rows], self.signals, peaks)


class _Rows:
    def __init__(self, signals: dict[str, int]) -> None:
        self._signals = signals
        self._columns, self._values, self._ends = array("i"), array("f"), array("q", [0])

    def add(self, half: Half | None) -> None:
        if half is not None:
            slots = [
                slot
                for field, words in half.fields()
                for word in words
                for slot in features.slots(field, word)
            ]
            # Sets come in another order in each process, and the fit must not.
            self._columns.extend(sorted(slots))
            self._values.extend([1 / half.norm()] * len(slots))
            for name in sorted(half.signals):
                number = self._signals.setdefault(name, len(self._signals))
                self._columns.append(features.SLOTS + number)
                self._values.append(1)
        self._ends.append(len(self._columns))

    def matrix(self) -> Any:
        parts = np.asarray(self._values), np.asarray(self._columns), np.asarray(self._ends)
        shape = len(self._ends) - 1, features.SLOTS + len(self._signals)
        return sparse.csr_array(parts, shape=shape)


def to_examples(runs: Sequence[Run]) -> Examples:
    """Runs with no steps are left out."""
    signals: dict[str, int] = {}
    actions, results = _Rows(signals), _Rows(signals)
    kept = [run for run in runs if run.steps]
    peaks: list[dict[str, int]] = []
    for run in kept:
        state = State()
        peak: dict[str, int] = {}
        for step in run.steps:
            reading = read(step)
            state.advance(step, reading)
            action, result = auditor.halves(state, step, reading)
            actions.add(action)
            results.add(result)
            for kind, times in findings.counts(state, reading):
                peak[kind] = max(times, peak.get(kind, 0))
        peaks.append(peak)
    return Examples(kept, actions.matrix(), results.matrix(), list(signals), peaks)
