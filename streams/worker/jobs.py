"""A worker's tasks. The first that fails ends the worker, since its state may be half changed."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Jobs:
    def __init__(self, parent: "Jobs | None" = None) -> None:
        """Those with a `parent` can be cancelled apart, and fail with it."""
        loop = asyncio.get_running_loop()
        self.failure: asyncio.Future[BaseException] = (
            parent.failure if parent else loop.create_future()
        )
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(job))
        task.add_done_callback(self._ended)
        return task

    def fail(self, error: BaseException) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self.fail(error)
