"""The linear model and its file. Weights are integers, so a sum is the same in any order."""

import io
import math
from array import array
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forewarn.schemas.events import Step
from forewarn.serving.fast import errors, features
from forewarn.serving.fast.reading import Reading
from forewarn.serving.fast.state import State
from forewarn.serving.fast.tally import Tally
from forewarn.serving.fast.text import shape, shape_words

UNIT = 512
"""The weight that adds 1 to the log-odds."""
MARKS = 1_024
"""A word's value is its weight times this, plus 1 if it calls for a closer reading of its step.

No result has this many words, so one sum holds both their weight and their marks.
"""
_CACHED_WORDS = 20_000
_CACHED_WORD_BYTES = 64


class _WordValues(dict[bytes, int]):
    """One field's value for any word, with a bounded memory of those it has hashed."""

    def __init__(self, field: int, table: "array[int]", marks: Callable[[bytes], bool]) -> None:
        self._field, self._table, self._marks = field, table, marks

    def __missing__(self, word: bytes) -> int:
        weight = sum(map(self._table.__getitem__, features.slots(self._field, word)))
        value = weight * MARKS + self._marks(word)
        if len(word) <= _CACHED_WORD_BYTES:
            if len(self) >= _CACHED_WORDS:
                self.clear()
            self[word] = value
        return value


class _ShapeWeights(dict[bytes, tuple[int, int]]):
    """The weight of a shape's words and their number, with a bounded memory."""

    def __init__(self, values: _WordValues) -> None:
        self._value_of = values.__getitem__

    def __missing__(self, opening: bytes) -> tuple[int, int]:
        words = shape_words(opening)
        if len(self) >= _CACHED_WORDS:
            self.clear()
        found = self[opening] = sum(map(self._value_of, words)) // MARKS, len(words)
        return found


class Model:
    def __init__(
        self, words: NDArray[np.int16], signals: Mapping[str, int], bias: int, result_floor: int
    ) -> None:
        if words.shape != (features.SLOTS,) or words.dtype != np.int16:
            raise ValueError(f"its word weights are not {features.SLOTS:,} 16-bit integers")
        self._table = array("h", words.tobytes())
        marks = _never, _never, errors.is_telling, _never
        self.word_values = [_WordValues(f, self._table, marks[f]) for f in features.FIELDS]
        self.signals, self._bias, self._result_floor = dict(signals), bias, result_floor
        self.tally = Tally(self.word_values[: features.SHAPE])
        """For the texts of `Views.worded`."""
        self.shape_weights = _ShapeWeights(self.word_values[features.SHAPE])

        def weight(names: Iterable[str]) -> int:
            return sum(signals.get(name, 0) for name in names)

        self._length, self._errors, self._streak, self._repeat = (
            [weight(rungs) for rungs in ladder]
            for ladder in (features.LENGTH, features.ERRORS, features.STREAK, features.REPEAT)
        )
        self._said_size, self._call_size, self._result_size = (
            [weight([name]) for name in names]
            for names in (features.SAID_SIZE, features.CALL_SIZE, features.RESULT_SIZE)
        )
        self.follows_runs = any(
            any(w) for w in (self._length, self._errors, self._streak, self._repeat)
        )
        """Whether a step's risk depends on the steps before it."""

    def risk(
        self,
        state: State,
        step: Step,
        reading: Reading,
        sizes: list[int],
        sums: list[int],
        at: int,
        more: int = 0,
    ) -> float:
        """Weighs what `features.halves` gives for a step whose texts begin `at` in a tally.

        `more` is a further signal's weight. A step without its result gets the floor, so it never
        scores above the same step done.
        """
        said, call, pending = sizes[at], sizes[at + 1], step.phase == "pending"
        before = state.steps if pending else state.steps - 1
        signals = (
            self._length[before if before < 32 else 32]
            + self._said_size[said.bit_length()]
            + self._call_size[call.bit_length()]
            + more
        )
        action = (sums[at] + sums[at + 1]) // MARKS / math.sqrt(said + call or 1) + signals
        after: float = self._result_floor
        if not pending:
            after = self._after(state, reading, sizes[at + 2], sums[at + 2] // MARKS)
        against = -(self._bias + action + after) / UNIT
        return 1 / (1 + math.exp(against if against < 50 else 50))

    def to_bytes(self) -> bytes:
        names = sorted(self.signals)
        file = io.BytesIO()
        np.savez_compressed(
            file,
            words=np.asarray(self._table, "<i2"),
            signal_names=np.array(names, "S"),
            signals=np.array([self.signals[name] for name in names], "<i4"),
            offsets=np.array([self._bias, self._result_floor], "<i4"),
        )
        return file.getvalue()

    @classmethod
    def from_file(cls, path: Path) -> "Model":
        with np.load(path, allow_pickle=False) as arrays:
            names = [name.decode() for name in arrays["signal_names"].tolist()]
            signals = dict(zip(names, map(int, arrays["signals"]), strict=True))
            bias, result_floor = map(int, arrays["offsets"])
            return cls(arrays["words"], signals, bias, result_floor)

    def _after(self, state: State, reading: Reading, size: int, weight: int) -> float:
        signals = self._result_size[size.bit_length()]
        if reading.is_call:
            shape_weight, shape_size = self.shape_weights[shape(reading.views.result)]
            weight, size = weight + shape_weight, size + shape_size
        if state.errors:
            signals += self._errors[min(state.errors, 3)]
            signals += self._streak[min(state.streak_of(reading).length, 3)]
        if stale := state.loop_of(reading).stale:
            signals += self._repeat[min(stale, 3)]
        total = weight / (math.sqrt(size or 1) / features.RESULT_WEIGHT) + signals
        return total if total > self._result_floor else self._result_floor


def _never(word: bytes) -> bool:
    return False
