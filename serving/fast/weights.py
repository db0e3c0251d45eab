"""The table of weights. They are integers, so a sum is the same in any order."""

import math
from array import array
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from forewarn.serving.fast import signals, views
from forewarn.serving.fast.text import shape_words
from forewarn.serving.fast.word_sums import WordSums

UNIT = 512
"""The weight that adds 1 to the log-odds."""

_CACHED = 20_000
_CACHED_WORD_BYTES = 64

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


class _Cache(dict[_Key, _Value]):
    """Of a bounded size. A hit costs no call of Python code, which `lru_cache` does not better."""

    def __init__(self, find: Callable[[_Key], _Value]) -> None:
        self._find = find

    def __missing__(self, key: _Key) -> _Value:
        value = self._find(key)
        if not isinstance(key, bytes) or len(key) <= _CACHED_WORD_BYTES:
            if len(self) >= _CACHED:
                self.clear()
            self[key] = value
        return value


class Weights:
    def __init__(self, table: NDArray[np.int16]) -> None:
        if table.shape != (views.SLOTS,) or table.dtype != np.int16:
            raise ValueError(f"its weights are not {views.SLOTS:,} 16-bit integers")
        self.table, self._at = table, array("h", table.tobytes()).__getitem__
        self.words = [_Cache[bytes, int](partial(self._of_word, field)) for field in views.FIELDS]
        self.shapes = _Cache[bytes, tuple[int, int]](self._of_shape)
        """The weight of a shape's words, and their number."""
        self.signals = _Cache[signals.Signal, int](lambda signal: self._sum(signals.slots(signal)))

    @cached_property
    def tally(self) -> WordSums:
        """For the texts of `Views.worded`."""
        return WordSums(self.words[: views.SHAPE])

    def _of_word(self, field: int, word: bytes) -> int:
        return self._sum(views.slots(field, word))

    def _of_shape(self, opening: bytes) -> tuple[int, int]:
        words = shape_words(opening)
        return sum(map(self.words[views.SHAPE].__getitem__, words)), len(words)

    def _sum(self, slots: Iterable[int]) -> int:
        return sum(map(self._at, slots))


def risk_of(weight: float) -> float:
    return 1 / (1 + math.exp(min(-weight / UNIT, 50)))
