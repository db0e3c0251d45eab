"""What a worker stores with each commit of a partition of `steps`."""

from typing import Literal

import msgspec
from msgspec import Struct


class Extent(Struct, frozen=True, array_like=True):
    """The records with the key `name` from `first` up to `end`, in a partition of `checkpoints`.

    They hold steps as they were sent, and so are encrypted, with the key `cipher`.
    """

    name: str
    partition: int
    first: int
    end: int
    cipher: bytes = b""
    """Empty for a part that was stored in the clear."""


class Bookmark(Struct, frozen=True):
    """A rebuild loads the checkpoint in `parts`, and reads on from `steps` and `verdicts`.

    Those are offsets in the partitions of that number. It needs nothing before them.
    """

    steps: int = 0
    verdicts: int = 0
    beat: float = 0
    """It changes with every commit, which tells a gateway that the partition has a live worker."""
    version: Literal[1, 2] = 2
    parts: dict[str, Extent] = {}
    owner: str = ""
    """Tells a worker whether the partition has had another since its own last commit."""


def write_bookmark(bookmark: Bookmark) -> str:
    """Ends in NUL, since confluent-kafka reads metadata as a C string and would run past it."""
    return msgspec.json.encode(bookmark).decode() + "\0"


def read_bookmark(metadata: str) -> Bookmark:
    """An offset that an operator has set has no bookmark, and the rebuild then reads everything."""
    try:
        return msgspec.json.decode(metadata.removesuffix("\0"), type=Bookmark)
    except ValueError:
        return Bookmark()
