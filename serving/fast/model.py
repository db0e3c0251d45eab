"""The linear model and its file. Weights are integers, so a sum is the same in any order."""

import io
import math
from array import array
from collections.abc import Mapping
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forewarn.serving.fast import features
from forewarn.serving.fast.features import Half

UNIT = 512
"""The weight that adds 1 to the log-odds."""
_CACHED_WORDS = 20_000
_CACHED_WORD_BYTES = 64


class _WordWeights(dict[bytes, int]):
    """One field's weight for any word, with a bounded memory of those it has hashed."""

    def __init__(self, field: int, table: "array[int]") -> None:
        self._field, self._table = field, table

    def __missing__(self, word: bytes) -> int:
        weight = sum(map(self._table.__getitem__, features.slots(self._field, word)))
        if len(word) <= _CACHED_WORD_BYTES:
            if len(self) >= _CACHED_WORDS:
                self.clear()
            self[word] = weight
        return weight


class Model:
    def __init__(
        self, words: NDArray[np.int16], signals: Mapping[str, int], bias: int, result_floor: int
    ) -> None:
        if words.shape != (features.SLOTS,) or words.dtype != np.int16:
            raise ValueError(f"its word weights are not {features.SLOTS:,} 16-bit integers")
        self._table = array("h", words.tobytes())
        self.word_weights = [_WordWeights(field, self._table) for field in features.FIELDS]
        self.signals, self._bias, self._result_floor = dict(signals), bias, result_floor

    def risk(self, action: Half, result: Half | None) -> float:
        """A step without its result gets the floor, so it never scores above the same step done."""
        after = self._result_floor if result is None else max(self._sum(result), self._result_floor)
        log_odds = (self._bias + self._sum(action) + after) / UNIT
        return 1 / (1 + math.exp(min(-log_odds, 50)))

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

    def _sum(self, half: Half) -> float:
        words = sum(map(self.word_weights[half.first_field].__getitem__, half.first))
        words += sum(map(self.word_weights[half.second_field].__getitem__, half.second))
        return words / half.norm() + sum(map(self.signals.get, half.signals, repeat(0)))
