"""One server behind its circuit breaker."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Generic, Protocol, TypeVar

from forewarn.serving.engines.interface import ModelError, Unavailable
from forewarn.serving.quotes import excerpt
from forewarn.serving.remote import metrics

log = logging.getLogger(__name__)

Question = TypeVar("Question", contravariant=True)
Answer = TypeVar("Answer", covariant=True)

FAILURES_IN_A_ROW = 3
_LOOK_SECONDS = 1.0
_PING_SECONDS = 5.0


class Busy(Unavailable):
    """The server works, and asks us to wait."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class Server(Protocol[Question, Answer]):
    name: str

    async def run(self, question: Question, seconds: float, /) -> Answer:
        """Raises `ModelError`. The caller cancels it after `seconds`."""

    async def ping(self) -> None:
        """Raises if the server is plainly away. It must cost nothing."""

    async def close(self) -> None: ...


class Replica(Generic[Question, Answer]):
    """While the breaker is open, a trial question finds out when to close it, not a user's step."""

    def __init__(self, server: Server[Question, Answer], trial: Question, seconds: float) -> None:
        self.server = server
        self.fault: str | None = None
        """Set while the breaker is open."""
        self._trial = trial
        self._seconds = seconds
        self._failures = 0

    def worked(self) -> None:
        if self.fault:
            log.warning("%s answers again", self.server.name)
        self._failures, self.fault = 0, None
        metrics.SERVER_UP.labels(self.server.name).set(1)

    def failed(self, cause: str, *, surely: bool = False) -> None:
        self._failures += 1
        if surely or self._failures >= FAILURES_IN_A_ROW:
            if not self.fault:
                log.warning("%s", excerpt(cause, 300))
            self.fault = excerpt(cause, 300)
            metrics.SERVER_UP.labels(self.server.name).set(0)

    async def try_out(self) -> None:
        if await self._passes(self.server.ping(), _PING_SECONDS) and await self._passes(
            self.server.run(self._trial, self._seconds), self._seconds
        ):
            self.worked()

    async def watch(self) -> None:
        """Notices an outage and its end even when no steps come."""
        task = asyncio.current_task()
        # gRPC swallows a cancellation that comes just as its call ends.
        while task is not None and not task.cancelling():
            await asyncio.sleep(_LOOK_SECONDS)
            if self.fault:
                await self.try_out()
            # Twice, since this process may itself have stood still.
            elif not await self._passes(self.server.ping(), _PING_SECONDS, decisive=False):
                await self._passes(self.server.ping(), _PING_SECONDS)

    async def _passes(
        self, check: Awaitable[object], seconds: float, decisive: bool = True
    ) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await check
        except (ModelError, TimeoutError) as error:
            if decisive:
                self.failed(str(error) or silence(self.server.name, seconds), surely=True)
            return False
        return True


def silence(name: str, seconds: float) -> str:
    return f"{name} gave no answer within {seconds:.3g} s"
