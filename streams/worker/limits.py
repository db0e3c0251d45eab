"""How long a worker waits, and how much it holds."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class RunLimits:
    gap_seconds: float = 10
    idle_seconds: float = 3600
    closed_seconds: float = 600
    open_runs: int = 50_000
    """In each partition, as are the rest."""
    span_seconds: float = 10
    gap_bytes: int = 64 * 2**20
    """A gap is also given up when its partition has moved on by this much, which bounds what is
    held in a backlog."""
    summary_bytes: int = 64 * 2**20
    """Of the resting runs and of the stopped ones. The other two kinds get a quarter each."""


class RunQuota:
    """A fleet alone gets `limit`. One that comes later gets half of what is left of twice that."""

    def __init__(self, limit: int) -> None:
        self.taken = 0
        self._most = 2 * limit
        self._by_fleet: Counter[str] = Counter()

    def has_room(self, fleet: str) -> bool:
        return self._by_fleet[fleet] < self._most - self.taken

    def add(self, fleet: str, count: int) -> None:
        self.taken += count
        self._by_fleet[fleet] += count
        if not self._by_fleet[fleet]:
            del self._by_fleet[fleet]
