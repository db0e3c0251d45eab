"""HTTP to the gateway, on a thread of its own.

A request is a task there, so it can be given up at any point: in a slow name look-up, or while
bytes trickle in. Socket timeouts could bound neither.
"""

import asyncio
import contextlib
import queue
import socket
import ssl
import threading
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import httpcore
import msgspec

T = TypeVar("T")

REPLY_BYTES = 8 * 2**20
WAITING_LOOK_UPS = 1_000
LONGEST_RETRY_AFTER = 60


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: float = 1
    """In seconds, for a 429."""

    @property
    def fault(self) -> str:
        """In words, with the gateway's own cause where it gives one."""
        told = f"the gateway answered {self.status}"
        with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
            told += f": {msgspec.json.decode(self.body, type=_Problem).error[:300]}"
        return told + " (pass `token`, or set FOREWARN_TOKEN)" * (self.status == 401)


class _Problem(msgspec.Struct):
    error: str


class _Loop(asyncio.SelectorEventLoop):
    """Looks names up on a daemon thread. Python joins the usual executor's threads at exit."""

    def __init__(self) -> None:
        super().__init__()
        self.look_ups: queue.SimpleQueue[tuple[Future[Any], Any, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._look_up, name="forewarn-dns", daemon=True).start()

    async def getaddrinfo(self, *address: Any, **options: Any) -> Any:
        if self.look_ups.qsize() >= WAITING_LOOK_UPS:
            raise OSError("name look-ups are not being answered")
        found: Future[Any] = Future()
        self.look_ups.put((found, address, options))
        return await asyncio.wrap_future(found, loop=self)

    def _look_up(self) -> None:
        while job := self.look_ups.get():
            found, address, options = job
            if found.set_running_or_notify_cancel():
                try:
                    found.set_result(socket.getaddrinfo(*address, **options))
                except Exception as error:
                    found.set_exception(error)


class Link:
    def __init__(self, url: str, headers: Mapping[str, str], tls: ssl.SSLContext | None) -> None:
        self._url = url
        self._headers = list({"content-type": "application/x-ndjson", **headers}.items())
        # Each paused call holds a connection, and must not keep a healthy one waiting for it.
        self._pool = httpcore.AsyncConnectionPool(
            tls, max_connections=None, max_keepalive_connections=32, keepalive_expiry=30
        )
        self.loop = _Loop()
        self._closing = asyncio.Event()
        threading.Thread(target=self._serve, name="forewarn", daemon=True).start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    async def post(self, path: str, lines: list[bytes], seconds: float) -> Reply:
        async with (
            asyncio.timeout(seconds),
            self._pool.stream(
                "POST", self._url + path, headers=self._headers, content=b"\n".join(lines)
            ) as response,
        ):
            body = bytearray()
            async for chunk in response.aiter_stream():
                body += chunk
                if len(body) > REPLY_BYTES:
                    raise ValueError("the reply has no end")
            told = {name.lower(): value for name, value in response.headers}.get(
                b"retry-after", b""
            )
            seconds = min(max(float(told), 1), LONGEST_RETRY_AFTER) if told.isdigit() else 1
            return Reply(response.status, bytes(body), seconds)

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closing.set)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._until_closed())
        self.loop.look_ups.put(None)

    async def _until_closed(self) -> None:
        await self._closing.wait()
        if requests := asyncio.all_tasks() - {asyncio.current_task()}:
            for request in requests:
                request.cancel()
            await asyncio.wait(requests, timeout=1)
        await self._pool.aclose()
