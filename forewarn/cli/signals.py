"""Lets a command clean up when a signal ends it."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

_T = TypeVar("_T")
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_until_signal(
    job: Coroutine[Any, Any, _T], run: Callable[[Coroutine[Any, Any, _T]], _T] = asyncio.run
) -> _T:
    """A first signal cancels the job, which raises KeyboardInterrupt. A second one kills."""

    async def main() -> _T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(job)

        def interrupt() -> None:
            for number in _SIGNALS:
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)
            task.cancel()

        for number in _SIGNALS:
            loop.add_signal_handler(number, interrupt)
        return await task

    try:
        return run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def clean_up_on_sigterm() -> None:
    """A command then ends as it does on Ctrl-C, and leaves no partial file."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
