"""Keeps one fleet from taking the gateway, Kafka or the workers from the others.

Each fleet has two accounts, so that a flood of events leaves its gate calls alone. All figures are
this process's own. docs/guides/secure.md states the rules.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from prometheus_client import Counter, Gauge

from forewarn.serving.policy.policy import Policies
from forewarn.streams.ingest import UNDELIVERED_BYTES
from forewarn.streams.replies import WAITING_ASKS

BURST_SECONDS = 2
REVIEW_SECONDS = 2
MODEST_RATE = 100
"""A backlog holds no fleet to fewer events a second."""
ACCOUNTS = 20_000
"""Fleets beyond these share one."""
GUARDING_SECONDS = 600
# What is left over is for people's decisions, which have no account.
WAITING_BYTES = UNDELIVERED_BYTES - 8 * 2**20
WAITING_CALLS = WAITING_ASKS - 1_000

Way = Literal["events", "gate"]

THROTTLED = Counter(
    "forewarn_throttled_requests",
    "Requests that got 429. Only a fleet that the settings name has a label of its own.",
    ["fleet", "cause"],
)
SHARE = Gauge(
    "forewarn_backlog_share", "The events a second that a backlog leaves each fleet. 0 with none."
)


class Throttled(Exception):
    """Nothing of the request was taken. It may come again after `seconds`."""

    def __init__(self, cause: str, seconds: int) -> None:
        super().__init__(f"{cause}. Nothing was taken: send it again in {seconds:,} s")
        self.seconds = seconds


@dataclass(slots=True)
class _Account:
    paid_at: float
    owed: float = 0
    """Events, which its rate pays off. A request passes while they are within the burst."""
    rate: float = math.inf
    taken: int = 0
    """Events since the last review."""
    bytes: int = 0
    calls: int = 0


class Throttle:
    """For use on one event loop."""

    def __init__(
        self,
        policies: Policies | None = None,
        events_per_second: float | None = None,
        backlog: Callable[[], float] = lambda: 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`backlog` gives the workers' lag, as a multiple of what counts as a backlog."""
        self._policies = policies or Policies()
        self._usual_rate = events_per_second or math.inf
        self._backlog = backlog
        self._clock = clock
        self._accounts: dict[tuple[str, Way], _Account] = {}
        self._bytes = self._calls = 0
        self._share = math.inf
        self._reviewed_at, self._lag = clock(), 0.0
        self._gated_at = -math.inf

    @property
    def is_guarding(self) -> bool:
        """Whether the gate is in use, or a fleet relies on it."""
        recent = self._clock() - self._gated_at < GUARDING_SECONDS
        return recent or any(p.mode != "shadow" for p in self._policies.fleets.values())

    def check(self, fleet: str, way: Way = "events", size: int = 0, calls: int = 0) -> _Account:
        """Raises Throttled. By itself it takes nothing, and can spare a request's parsing."""
        now = self._clock()
        if now - self._reviewed_at >= REVIEW_SECONDS:
            self._review(now)
        if (account := self._accounts.get((fleet, way))) is None:
            name = fleet if len(self._accounts) < ACCOUNTS else ""
            account = self._accounts.setdefault((name, way), _Account(now))
        limit = self._policies.of(fleet).events_per_second or self._usual_rate
        rate = account.rate = min(limit, self._share)
        account.owed = max(0, account.owed - rate * (now - account.paid_at)) if rate < 1e10 else 0
        account.paid_at = now
        # No request is too large: it passes, and those after it wait until it is paid for.
        if (over := account.owed - rate * BURST_SECONDS) >= 0:
            seconds = max(1, math.ceil(min(over / rate, 86_400)))
            if rate == limit:
                told = f"is over its limit of {rate:,g} events a second"
                raise self.refusal(fleet, "rate", told, seconds)
            told = f"is held to {rate:,.0f} events a second while the workers catch up"
            raise self.refusal(fleet, "backlog", told, min(seconds, 2 * REVIEW_SECONDS))
        # Nobody holds more than is left for the others, and a first request always finds room.
        if account.bytes and account.bytes + size > WAITING_BYTES - self._bytes:
            raise self.refusal(fleet, "bytes", "has its share of the bytes that wait for Kafka", 1)
        if calls and account.calls >= WAITING_CALLS - self._calls:
            raise self.refusal(fleet, "calls", "has its share of the gate calls that may wait", 1)
        return account

    def admit(
        self, counts: Mapping[str, int], size: int, way: Way = "events", *, calls: int = 0
    ) -> Callable[[], None]:
        """For a request of `size` bytes and so many events by fleet: all of it, or Throttled.

        Call the result when the request is over.
        """
        total, parts = sum(counts.values()), []
        for fleet, count in counts.items():
            part = size * count // total
            parts.append((self.check(fleet, way, part, calls), count, part))
        for account, count, part in parts:
            account.owed += count
            account.taken += count
            account.bytes += part
            account.calls += calls
            self._bytes += part
        self._calls += calls
        self._gated_at = self._clock() if calls else self._gated_at

        def release() -> None:
            for account, _, part in parts:
                account.bytes -= part
                account.calls -= calls
                self._bytes -= part
            self._calls -= calls

        return release

    def _review(self, now: float) -> None:
        """While a backlog does not shrink, the busiest fleet's rate is halved, and is everyone's
        limit. So the loudest are slowed first, and no further than the workers need."""
        lag, accounts = self._backlog(), self._accounts
        if lag <= 1:
            self._share = math.inf
        elif lag >= self._lag or self._share == math.inf:
            busiest = max((a.taken for a in accounts.values()), default=0)
            self._share = max(
                MODEST_RATE, min(self._share, busiest / (now - self._reviewed_at)) / 2
            )
        SHARE.set(0 if lag <= 1 else self._share)
        self._reviewed_at, self._lag = now, lag
        for key, account in list(accounts.items()):
            paid_off = account.owed <= account.rate * (now - account.paid_at)
            if paid_off and not (account.taken or account.bytes or account.calls):
                del accounts[key]
            account.taken = 0

    def refusal(self, fleet: str, cause: str, told: str, seconds: int) -> Throttled:
        THROTTLED.labels(fleet if fleet in self._policies.fleets else "", cause).inc()
        return Throttled(f"the fleet {fleet!r} {told}", seconds)
