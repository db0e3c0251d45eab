"""Runs as sparse matrices, by way of the features that serving computes."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from forewarn.schemas.runs import Run
from forewarn.serving.fast import features
from forewarn.serving.fast.features import Half
from forewarn.serving.fast.reading import read
from forewarn.serving.fast.state import State
from forewarn.training.corpus import Entry
from forewarn.training.spool import Spool

BLOCK_STEPS = 30_000


@dataclass(frozen=True)
class Examples:
    """A row for each step. The columns are the word slots, and after them the signals."""

    entries: list[Entry]
    actions: Any
    results: Any
    signals: list[str]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.array([entry.length for entry in self.entries], np.int64)

    @property
    def failed(self) -> NDArray[np.bool_]:
        return np.array([entry.failed for entry in self.entries], np.bool_)

    @property
    def decisive(self) -> NDArray[np.int64]:
        """For each run, the position of its decisive step, or -1."""
        return np.array([-1 if e.decisive is None else e.decisive for e in self.entries], np.int64)

    @property
    def since_decisive(self) -> NDArray[np.int64]:
        """For each step, how far it lies after its run's `decisive` position."""
        lengths = self.lengths
        places = np.cumsum(lengths) - lengths + self.decisive
        since: NDArray[np.int64] = np.arange(lengths.sum()) - np.repeat(places, lengths)
        return since

    def without(self, groups: set[str]) -> "Examples":
        keep = np.array([entry.group not in groups for entry in self.entries], np.bool_)
        rows, kept = np.repeat(keep, self.lengths), np.flatnonzero(keep)
        entries = [self.entries[i] for i in kept]
        return Examples(entries, self.actions[rows], self.results[rows], self.signals)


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
        ends = np.asarray(self._ends, np.int32)  # or SciPy would widen the columns to match
        parts = np.asarray(self._values), np.asarray(self._columns), ends
        shape = len(self._ends) - 1, features.SLOTS + len(self._signals)
        return sparse.csr_array(parts, shape=shape)


def in_blocks(runs: Iterable[Run]) -> Spool[Examples]:
    """Each block's signals begin with those of the blocks before it."""
    blocks: Spool[Examples] = Spool()
    remaining, signals = iter(runs), list[str]()
    while (block := to_examples(remaining, signals, BLOCK_STEPS)).entries:
        blocks.append(block)
        signals = block.signals
    return blocks


def to_examples(runs: Iterable[Run], known: Iterable[str] = (), most: float = math.inf) -> Examples:
    """Reads on until it has `most` steps. Runs with no steps are left out."""
    signals = {name: number for number, name in enumerate(known)}
    actions, results = _Rows(signals), _Rows(signals)
    entries: list[Entry] = []
    for run in filter(lambda run: run.steps, runs):
        state = State()
        for step in run.steps:
            reading = read(step)
            state.advance(step, reading)
            action, result = features.halves(state, step, reading)
            actions.add(action)
            results.add(result)
        entries.append(Entry.of(run))
        if (most := most - len(run.steps)) <= 0:
            break
    return Examples(entries, actions.matrix(), results.matrix(), list(signals))
