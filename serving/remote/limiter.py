"""Keeps as many requests in flight as the servers answer in good time."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from forewarn.serving.remote import metrics

_FIRST = 4
_FEWEST = 2


class Limiter:
    """Allows one more after each quick answer, and half as many after a slow one.

    A fixed number would either starve a GPU or make every request to a CPU miss its deadline.
    """

    def __init__(self, most: int, deadline: float) -> None:
        self._most = most
        self._deadline = deadline
        self._slots = asyncio.Semaphore(0)
        self._owed = 0
        """Slots that are taken out as they come free."""
        self.allowed = 0
        self._allow(_FIRST)

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        while True:
            await self._slots.acquire()
            if not self._owed:
                break
            self._owed -= 1
        try:
            yield
        finally:
            self._slots.release()

    def answered(self, seconds: float) -> None:
        if seconds > self._deadline / 2:
            self.back_off()
        elif seconds < self._deadline / 4 and self._slots.locked():
            self._allow(self.allowed + 1)

    def back_off(self) -> None:
        self._allow(max(self.allowed // 2, _FEWEST))

    def _allow(self, count: int) -> None:
        count = min(count, self._most)
        self._owed += max(0, self.allowed - count)
        for _ in range(count - self.allowed):
            self._slots.release()
        self.allowed = count
        metrics.ALLOWED.set(count)
