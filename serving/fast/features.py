"""Turns the readings of a batch into hashed features. Training and serving both use it."""

from collections.abc import Sequence
from itertools import chain
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from forewarn.serving.fast.reading import Reading

VERSION = 1
BITS = 17


def hashed(readings: Sequence[Reading]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The row and the slot of each feature."""
    rows = [
        [*chain(*r.fields), *(s.encode() for s in r.action_signals + r.result_signals)]
        for r in readings
    ]
    slots = np.fromiter(map(crc32, chain(*rows)), np.int64) & (2**BITS - 1)
    keys = np.unique(np.repeat(np.arange(len(rows)) << BITS, [len(r) for r in rows]) | slots)
    return keys >> BITS, keys & (2**BITS - 1)
