"""Flow control for the embedded broker, which drops a partition's oldest records beyond 5 MB."""

import threading
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

# Leaves room for one more record of the largest size, and for those that cannot wait.
WINDOW_BYTES = 1_500_000
_RECORD_OVERHEAD = 100

Place = tuple[str, int]


class Window:
    """Counts, per partition, the bytes that the slowest reader has not finished. Thread-safe."""

    def __init__(self, readers: Mapping[str, Sequence[str]]) -> None:
        """`readers` names the roles that read each topic."""
        self.readers = readers
        self._lock = threading.Lock()
        self._used: defaultdict[Place, int] = defaultdict(int)
        self._landed: defaultdict[Place, deque[tuple[int, int]]] = defaultdict(deque)
        self._positions: dict[tuple[str, Place], int] = {}

    def is_full(self, place: Place) -> bool:
        return self._used.get(place, 0) >= WINDOW_BYTES

    def sent(self, place: Place, size: int) -> None:
        with self._lock:
            self._used[place] += size + _RECORD_OVERHEAD

    def landed(self, place: Place, size: int, offset: int) -> None:
        """A sent record reached the broker at `offset`, or failed with an offset of -1."""
        with self._lock:
            self._landed[place].append((offset, size + _RECORD_OVERHEAD))
            self._release(place)

    def finished(self, reader: str, place: Place, position: int) -> None:
        """A reader is done with all that lies before `position`, and its outputs are delivered."""
        with self._lock:
            self._positions[reader, place] = position
            self._release(place)

    def slowest(self, place: Place) -> int:
        return min(self._positions.get((reader, place), 0) for reader in self.readers[place[0]])

    def _release(self, place: Place) -> None:
        position, landed = self.slowest(place), self._landed[place]
        while landed and landed[0][0] < position:
            self._used[place] -= landed.popleft()[1]
