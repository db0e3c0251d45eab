"""`POST /v1/query`. Users' SQL has its own threads and a short queue, and so stalls nothing."""

import asyncio
import contextlib
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
from aiohttp import web

from forewarn.gateway.auth import GRANT
from forewarn.gateway.http import Refused, read_body
from forewarn.gateway.messages import Query
from forewarn.gateway.reading import NO_HISTORY
from forewarn.gateway.route import TEXT, Body, Route
from forewarn.history.query import cancel, query
from forewarn.history.store import History, HistoryUnavailable, QueryError
from forewarn.schemas.errors import ForewarnError

RUNNING = 2
WAITING = 16
_GRACE_SECONDS = 5
"""For ClickHouse's own limit to act, which it does between blocks of rows."""
_LOOK_SECONDS = 0.1
_PIECE_BYTES = 2**20
_SENDING_SECONDS = 60


class Queries:
    def __init__(self, history: History | None, seconds: float) -> None:
        self._history = history
        self._seconds = seconds
        self._threads = ThreadPoolExecutor(RUNNING, "query")
        self._turns = asyncio.Semaphore(RUNNING)
        self._admitted = 0

    def routes(self) -> list[Route]:
        rows = "One JSON object a row, or arrays with `types`."
        route = Route(
            "POST",
            "/v1/query",
            self._post,
            ("read",),
            operation="postQuery",
            summary="Read-only SQL on history.",
            request=Body("One statement.", [Query]),
            responses={
                200: Body(rows, [TEXT], ["application/x-ndjson"]),
                400: Body("The statement is wrong, is not a read, or passed a limit."),
                503: Body("History cannot be reached, or is busy with other queries."),
            },
        )
        return [route]

    async def _post(self, request: web.Request) -> web.StreamResponse:
        try:
            asked = msgspec.json.decode(await read_body(request), type=Query)
        except (ValueError, RecursionError) as error:
            raise Refused(400, str(error)) from None
        if self._history is None:
            raise HistoryUnavailable(NO_HISTORY)
        if self._admitted >= RUNNING + WAITING:
            raise HistoryUnavailable(f"history is busy: {WAITING} queries are waiting already")
        self._admitted += 1
        try:
            return await _send(request, await self._answer(request, self._history, asked))
        except (ValueError, QueryError) as error:
            raise Refused(400, str(error)) from None
        finally:
            self._admitted -= 1

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    async def _answer(self, request: web.Request, history: History, asked: Query) -> bytes:
        turn = asyncio.ensure_future(self._turns.acquire())
        try:
            await _attend(request, turn, self._seconds + 1)
        finally:
            turn.cancel()
        if not turn.done():
            raise HistoryUnavailable("history is busy with other queries")
        name, grant = uuid.uuid4().hex, request[GRANT]

        def run() -> bytes:
            share = history.share(self._seconds, RUNNING)
            return query(
                history,
                asked.sql,
                types=asked.types,
                share=share,
                name=name,
                confined=grant.name is not None,
                fleets=grant.fleets,
            )

        def finished(job: asyncio.Future[bytes]) -> None:
            self._turns.release()
            if not job.cancelled():
                job.exception()  # nobody may be left to read it

        job = asyncio.get_running_loop().run_in_executor(self._threads, run)
        job.add_done_callback(finished)
        try:
            await _attend(request, job, self._seconds + _GRACE_SECONDS)
            if job.done():
                return job.result()
        finally:
            await _stop(history, name, job)
        raise QueryError(f"the query was cut off at its limit of {self._seconds:g} s")


async def _attend(request: web.Request, job: asyncio.Future[Any], seconds: float) -> None:
    """Returns when the job is done, the time is up, or the client has gone away."""
    deadline = time.monotonic() + seconds
    while not job.done() and request.transport is not None and time.monotonic() < deadline:
        await asyncio.wait([job], timeout=_LOOK_SECONDS)


async def _stop(history: History, name: str, job: asyncio.Future[bytes]) -> None:
    """Asks more than once, since ClickHouse may be yet to hear of the query."""
    for _ in range(5):
        if job.done():
            return
        with contextlib.suppress(ForewarnError):  # then the query runs until its time limit
            await asyncio.to_thread(cancel, history, name)
        await asyncio.wait([job], timeout=2 * _LOOK_SECONDS)


async def _send(request: web.Request, rows: bytes) -> web.StreamResponse:
    """In pieces, since copying a large result at once would hold up the loop."""
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    response.content_length = len(rows)
    try:
        async with asyncio.timeout(_SENDING_SECONDS):
            await response.prepare(request)
            for start in range(0, len(rows), _PIECE_BYTES):
                await response.write(rows[start : start + _PIECE_BYTES])
                await asyncio.sleep(0)
    except (TimeoutError, ConnectionError):
        if request.transport is not None:
            request.transport.abort()
    return response
