"""Keeps a fleet's events from piling up in the log ahead of anyone's gate call.

A worker reads its partitions in order, so a call waits for all that lies before it. While the gate
is in use, a fleet may therefore be only one slice ahead of the workers' receipts. A late receipt
shows that they are busy, and then the fleet rests, which leaves them time for others' calls.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from forewarn.gateway.throttle import ACCOUNTS, Throttle
from forewarn.streams.asks import Ask
from forewarn.streams.replies import Replies

_T = TypeVar("_T")

SLICE_EVENTS = 200
EVENT_BYTES = 2_000
"""A request counts as one more event for so many of its bytes."""
GATE_SLICES = 3
"""How far ahead the events that gate calls carry may be. They never rest."""
PROMPT_SECONDS = 0.02
LONGEST_REST_SECONDS = 0.25
"""A fleet rests for twice as long as its receipt was later than prompt, up to this."""
WAIT_SECONDS = 2
"""For a request's first slice, after which it is refused."""
REQUEST_SECONDS = 10
"""For all its slices, after which the rest go at once."""


class _Account:
    def __init__(self, gated: bool) -> None:
        self._room = asyncio.Semaphore(GATE_SLICES if gated else 1)
        self._longest_rest = 0 if gated else LONGEST_REST_SECONDS
        self._unasked = 0.0
        """Events since the last request for a receipt."""

    async def admit(self, events: float) -> Callable[[], None] | None:
        """Where they fill a slice, it waits for room, and returns what to call at its receipt."""
        if self._unasked + events >= SLICE_EVENTS:
            await self._room.acquire()
            if self._unasked + events >= SLICE_EVENTS:
                self._unasked = 0
                return partial(self._received, time.monotonic())
            self._room.release()  # another request has closed that slice meanwhile
        self._unasked += events
        return None

    def _received(self, asked: float) -> None:
        rest = min(self._longest_rest, 2 * (time.monotonic() - asked - PROMPT_SECONDS))
        asyncio.get_running_loop().call_later(max(0, rest), self._room.release)


class Pacer:
    def __init__(
        self, replies: Replies, throttle: Throttle, has_workers: Callable[[], bool] = lambda: True
    ) -> None:
        self._replies, self._throttle, self._has_workers = replies, throttle, has_workers
        self._accounts: dict[tuple[str, bool], _Account] = {}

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
        account = self._account(fleet, gated)
        weight = 1 + size // EVENT_BYTES / len(items)
        count = math.ceil(len(items) / max(1, len(items) * weight // SLICE_EVENTS))
        ends = time.monotonic() + REQUEST_SECONDS
        for at in range(0, len(items), count):
            some, ask = items[at : at + count], None
            try:
                async with asyncio.timeout(ends - time.monotonic() if at else WAIT_SECONDS):
                    if received := await account.admit(len(some) * weight):
                        ask = self._replies.receipt(fleet, received)
            except TimeoutError:
                if not at and not gated:
                    told = "is sending faster than the workers audit, while agents wait at the gate"
                    raise self._throttle.refusal(fleet, "backlog", told, 1) from None
            await send(some, ask)
        return None

    def _account(self, fleet: str, gated: bool) -> _Account:
        if (fleet, gated) not in self._accounts:
            if len(self._accounts) >= ACCOUNTS:
                del self._accounts[next(iter(self._accounts))]
            self._accounts[fleet, gated] = _Account(gated)
        return self._accounts[fleet, gated]
