"""Waiting, always with a deadline."""

import asyncio
import time
from collections.abc import Callable

PATIENCE_SECONDS = 240


class Stuck(Exception):
    """A round could not be played to its end."""


async def until(what: str, probe: Callable[[], object], pause: float = 0.2) -> None:
    """The probe runs in a thread, and so may block."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not await asyncio.to_thread(probe):
        if time.monotonic() > deadline:
            raise Stuck(f"waited {PATIENCE_SECONDS} s in vain until {what}")
        await asyncio.sleep(pause)
