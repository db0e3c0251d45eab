"""When things fall due. Finding those that have costs nothing for those that have not."""

import heapq
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

_Key = TypeVar("_Key", str, tuple[Any, ...])


class Deadlines(Generic[_Key]):
    def __init__(self) -> None:
        self._due: dict[_Key, float] = {}
        self._heap: list[tuple[float, _Key]] = []

    def set(self, key: _Key, due: float) -> None:
        before, self._due[key] = self._due.get(key), due
        if before is None or due < before:  # a later one is found when the earlier falls due
            heapq.heappush(self._heap, (due, key))
            if len(self._heap) > 2 * len(self._due) + 1_000:
                self._heap = sorted((at, name) for name, at in self._due.items())

    def clear(self, key: _Key) -> None:
        self._due.pop(key, None)

    def pop_due(self, now: float) -> Iterator[_Key]:
        while self._heap and self._heap[0][0] <= now:
            _, key = heapq.heappop(self._heap)
            if (due := self._due.get(key)) is not None and due > now:
                heapq.heappush(self._heap, (due, key))
            elif due is not None:
                del self._due[key]
                yield key
