"""The limit on what a partition keeps open, shared so that no fleet can take it all."""

from collections import Counter


class Seats:
    """A fleet alone gets `limit`. One that comes later gets half of what is left of twice that."""

    def __init__(self, limit: int) -> None:
        self.taken = 0
        self._most = 2 * limit
        self._by_fleet: Counter[str] = Counter()

    def has_room(self, fleet: str) -> bool:
        return self._by_fleet[fleet] < self._most - self.taken

    def take(self, fleet: str) -> None:
        self.taken += 1
        self._by_fleet[fleet] += 1

    def leave(self, fleet: str) -> None:
        self.taken -= 1
        self._by_fleet[fleet] -= 1
        if not self._by_fleet[fleet]:
            del self._by_fleet[fleet]
