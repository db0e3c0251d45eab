"""Keeps a fleet's events from piling up in the log ahead of anyone's gate call.

A worker reads its partitions in order, so a call waits for all that lies before it. While the gate
is in use, a fleet may therefore be only a few slices ahead of the workers' receipts.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from forewarn.gateway.throttle import ACCOUNTS, Throttle
from forewarn.streams.asks import Ask
from forewarn.streams.replies import Replies

_T = TypeVar("_T")

SLICE_EVENTS = 200
EVENT_BYTES = 2_000
"""A request counts as one more event for so many of its bytes."""
SLICES_AHEAD = 3
WAIT_SECONDS = 2
"""For a request's first slice, after which it is refused."""
REQUEST_SECONDS = 10
"""For all its slices, after which the rest go at once."""


@dataclass
class _Account:
    room: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(SLICES_AHEAD))
    unasked: float = 0
    """Events since the last request for a receipt."""


class Pacer:
    def __init__(
        self, replies: Replies, throttle: Throttle, has_workers: Callable[[], bool] = lambda: True
    ) -> None:
        self._replies, self._throttle, self._has_workers = replies, throttle, has_workers
        self._accounts: dict[str, _Account] = {}

    async def publish(
        self,
        items: Sequence[_T],
        counts: Mapping[str, int],
        size: int,
        send: Callable[[Sequence[_T], Ask | None], Awaitable[None]],
        *,
        gated: bool = False,
    ) -> None:
        """All of a request, on the account of its busiest fleet. Or none, with Throttled.

        What a gate call carries has an account of its own, and is never refused.
        """
        if not (counts and self._throttle.is_guarding and self._has_workers()):
            return await send(items, None)
        fleet = max(counts, key=counts.__getitem__)
        account = self._account(f"{fleet}/gate" if gated else fleet)
        weight = 1 + size // EVENT_BYTES / len(items)
        count = math.ceil(len(items) / max(1, len(items) * weight // SLICE_EVENTS))
        ends = time.monotonic() + REQUEST_SECONDS
        for at in range(0, len(items), count):
            some, ask = items[at : at + count], None
            if account.unasked + len(some) * weight >= SLICE_EVENTS:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(ends - time.monotonic() if at else WAIT_SECONDS):
                        await account.room.acquire()
                    account.unasked, ask = 0, self._replies.receipt(fleet, account.room.release)
                if ask is None and not at and not gated:
                    told = "is sending faster than the workers audit, while agents wait at the gate"
                    raise self._throttle.refusal(fleet, "backlog", told, 1)
            else:
                account.unasked += len(some) * weight
            await send(some, ask)
        return None

    def _account(self, fleet: str) -> _Account:
        if fleet not in self._accounts:
            if len(self._accounts) >= ACCOUNTS:
                del self._accounts[next(iter(self._accounts))]
            self._accounts[fleet] = _Account()
        return self._accounts[fleet]
