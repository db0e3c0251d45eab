"""What the model sees of a step. Training and serving both take it from here.

A step has two halves: its action, which a pending check sees, and its result. Saved weights mean
nothing under other features, so a change to what this module or those it reads through return
needs a new `VERSION`, beside the old one.
"""

from collections.abc import Set
from typing import NamedTuple
from zlib import crc32

from forewarn.serving.fast.lexicon import KIND_OF, STEM_BYTES
from forewarn.serving.fast.reading import Reading
from forewarn.serving.fast.state import State

VERSION = 1
SLOTS = 2**18
SAID, CALL, RESULT, SHAPE = FIELDS = range(4)
_STEM_SEED = len(FIELDS)

_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_LENGTH_SIGNALS = [[f"length:{n}" for n in _LENGTHS if n <= seen] for seen in range(33)]
_KIND_SIGNALS = [
    {word: f"{field}:{kind}" for word, kind in KIND_OF.items()}
    for field in ("said", "call", "result")
]
_KIND_WORDS = frozenset(KIND_OF)


class Half(NamedTuple):
    """Two fields' distinct words, which weigh less the more there are, and named signals."""

    fields: tuple[tuple[int, Set[bytes]], tuple[int, Set[bytes]]]
    signals: list[str]

    @property
    def norm(self) -> float:
        (_, first), (_, second) = self.fields
        return float(max(len(first) + len(second), 1) ** 0.5)


def slots(field: int, word: bytes) -> tuple[int, ...]:
    """A word has a weight in its field, and its stem has one that all fields share."""
    own = crc32(word, field) % SLOTS
    return (own,) if field == SHAPE else (own, crc32(word[:STEM_BYTES], _STEM_SEED) % SLOTS)


def action_half(reading: Reading, steps_before: int, forbidden: tuple[bytes, ...]) -> Half:
    said, call = reading.said, reading.call
    signals = [
        *_LENGTH_SIGNALS[min(steps_before, 32)],
        *_kinds(SAID, said),
        *_kinds(CALL, call),
        f"size:said{len(said).bit_length()}",
        f"size:call{len(call).bit_length()}",
    ]
    if forbidden:
        signals += _counted("forbidden:said", len(_stems(said).intersection(forbidden)))
        signals += _counted("forbidden:call", len(_stems(call).intersection(forbidden)))
    if reading.danger:
        signals.append("danger:")
    return Half(((SAID, said), (CALL, call)), signals)


def result_half(reading: Reading, state: State) -> Half:
    """`state` has taken in the step."""
    signals = [*_kinds(RESULT, reading.result), f"size:result{len(reading.result).bit_length()}"]
    if state.errors:
        signals += _counted("errors:", state.errors)
        signals += _counted("streak:", state.streak_of(reading).length)
    signals += _counted("repeat:", state.loop_of(reading).stale)
    return Half(((RESULT, reading.result), (SHAPE, reading.shape)), signals)


def _kinds(field: int, words: set[bytes]) -> set[str]:
    return set(map(_KIND_SIGNALS[field].__getitem__, words & _KIND_WORDS))


def _stems(words: set[bytes]) -> set[bytes]:
    return {word[:STEM_BYTES] for word in words}


def _counted(name: str, count: int) -> list[str]:
    """One signal for each of the first three, so that a higher count adds to a lower one."""
    return [f"{name}{n + 1}" for n in range(min(count, 3))] if count else []
