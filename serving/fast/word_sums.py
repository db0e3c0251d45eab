"""Counts the distinct words of texts and sums their values: a few with sets, many with NumPy.

Both ways give the same. With arrays, a word that was met before never becomes a Python object,
which is most of what it costs.
"""

import struct
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from forewarn.serving.fast.text import spaced, words

_FEWEST_ROWS_FOR_ARRAYS = 12
_MOST_ROWS_AT_ONCE = 256
_SPACE = ord(" ")

_PLACE_BITS = 17
_PLACES = 2**_PLACE_BITS
_KEY_BYTES = 16
"""A word shorter than this, padded with zeros, is its own key: a head and a tail of 64 bits."""
_KNOWN = struct.Struct(f"<{_KEY_BYTES}sQ")
_HEAD_MASKS = np.array([2 ** (8 * min(n, 8)) - 1 for n in range(_KEY_BYTES + 1)], np.uint64)
_TAIL_MASKS = np.array([2 ** (8 * max(n - 8, 0)) - 1 for n in range(_KEY_BYTES + 1)], np.uint64)
_HEAD_FACTOR, _TAIL_FACTOR = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
_HASH_SHIFT = np.uint64(64 - _PLACE_BITS)

# An entry holds, from the top: the text's number, the word's number, and its value plus an offset.
_TEXT_SHIFT, _WORD_SHIFT = 52, 30
_VALUE_MASK, _VALUE_OFFSET = 2**_WORD_SHIFT - 1, 2 ** (_WORD_SHIFT - 1)

_Numbers = NDArray[np.int64]


class WordSums:
    """Texts come in rows, one for each field. A field gives any word a value of under 2**29."""

    def __init__(self, fields: Sequence[Mapping[bytes, int]]) -> None:
        self._value_of = [field.__getitem__ for field in fields]
        self._known = np.zeros((_PLACES, 3), "<u8")
        """The head, the tail and the entry of the last word that hashed to each place."""

    def of(self, texts: Sequence[str]) -> tuple[list[int], list[int]]:
        """For each text, the number of its distinct words, and the sum of their values."""
        sizes: list[int] = []
        sums: list[int] = []
        width = len(self._value_of)
        if len(texts) < _FEWEST_ROWS_FOR_ARRAYS * width:
            for text in texts:
                found = words(text) if text else ()
                sums.append(sum(map(self._value_of[len(sizes) % width], found)))
                sizes.append(len(found))
            return sizes, sums
        most = _MOST_ROWS_AT_ONCE * width
        for first in range(0, len(texts), most):
            counted, summed = self._with_arrays(texts[first : first + most])
            sizes += counted.tolist()
            sums += summed.tolist()
        return sizes, sums

    def _with_arrays(self, texts: Sequence[str]) -> tuple[_Numbers, _Numbers]:
        joined, lengths = spaced(["", *texts, " " * _KEY_BYTES])
        inside = np.frombuffer(joined, np.uint8) != _SPACE
        edges = (inside[1:] != inside[:-1]).nonzero()[0] + 1
        starts, ends = edges[::2], edges[1::2]
        bounds = starts.searchsorted((np.array(lengths[:-1]) + 1).cumsum())
        numbers, counts = np.arange(len(texts)), bounds[1:] - bounds[:-1]

        fields = (numbers % len(self._value_of)).repeat(counts)
        entries = self._look_up(joined, starts, ends, fields)
        entries |= (numbers << _TEXT_SHIFT).repeat(counts)
        entries.sort()
        values = (entries & _VALUE_MASK) - _VALUE_OFFSET
        repeats = (entries[1:] == entries[:-1]).nonzero()[0]
        values[repeats] = 0
        running = np.zeros(len(values) + 1, np.int64)
        values.cumsum(out=running[1:])
        totals, distinct = running[bounds], bounds - repeats.searchsorted(bounds)
        return distinct[1:] - distinct[:-1], totals[1:] - totals[:-1]

    def _look_up(
        self, joined: bytes, starts: _Numbers, ends: _Numbers, fields: _Numbers
    ) -> _Numbers:
        """Each word's entry, but for its text. In one field, only equal words get equal ones."""
        keys = np.ndarray(len(joined) - _KEY_BYTES, f"V{_KEY_BYTES}", joined, strides=1)
        halves, lengths = keys[starts].view("<u8"), ends - starts
        heads = halves[::2] & _HEAD_MASKS.take(lengths, mode="clip")
        tails = halves[1::2] & _TAIL_MASKS.take(lengths, mode="clip")
        hashes = (heads * _HEAD_FACTOR + tails * _TAIL_FACTOR) >> _HASH_SHIFT
        places = hashes.view(np.int64) ^ fields
        known = self._known.take(places, axis=0)
        entries: _Numbers = known[:, 2].astype(np.int64)
        missed = ((known[:, 0] != heads) | (known[:, 1] != tails)).nonzero()[0]

        memory = self._known.data
        numbers: dict[bytes, int] = {}
        columns = (column[missed].tolist() for column in (starts, ends, fields, places))
        for at, start, end, field, place in zip(missed.tolist(), *columns, strict=True):
            word = joined[start:end]
            value = self._value_of[field](word) + _VALUE_OFFSET
            entries[at] = numbers.setdefault(word, _PLACES + len(numbers)) << _WORD_SHIFT | value
            if len(word) < _KEY_BYTES:
                entry = place << _WORD_SHIFT | value
                _KNOWN.pack_into(memory, place * _KNOWN.size, word, entry)
        return entries
