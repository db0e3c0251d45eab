"""How the commands talk to a running gateway."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import aiohttp
import msgspec

from forewarn.gateway.messages import Problem, Query
from forewarn.schemas.errors import ForewarnError

REQUEST_SECONDS = 70
RETRY_SECONDS = 60


class Unavailable(ForewarnError):
    """The gateway answered 503."""


class Client:
    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self._url = url.rstrip("/")
        self._session = session

    async def send(self, payload: bytes) -> None:
        """Posts events, and again while the gateway says that Kafka cannot take them."""
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                await self._post("/v1/events", payload, "application/x-ndjson")
                return
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(1)

    async def query(self, sql: str) -> bytes:
        """One JSON object a line."""
        text = sql.encode(errors="replace").decode()
        return await self._post("/v1/query", msgspec.json.encode(Query(text)), "application/json")

    async def _post(self, path: str, body: bytes, media: str) -> bytes:
        try:
            async with self._session.post(
                self._url + path, data=body, headers={"Content-Type": media}
            ) as response:
                reply = await response.read()
        except TimeoutError:
            raise ForewarnError(f"{self._url} gave no answer within {REQUEST_SECONDS} s") from None
        except aiohttp.ClientError:
            raise ForewarnError(f"cannot reach {self._url}: is `forewarn up` running?") from None
        if response.ok:
            return reply
        cause = f"{self._url} answered {response.status} to {path}: is it a Forewarn gateway?"
        if response.status not in (404, 405):
            with contextlib.suppress(ValueError):
                cause = msgspec.json.decode(reply, type=Problem).error
        raise (Unavailable if response.status == 503 else ForewarnError)(cause)


@contextlib.asynccontextmanager
async def connected(url: str) -> AsyncIterator[Client]:
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise ForewarnError(f"--url must look like http://HOST:PORT, got {url}") from None
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(REQUEST_SECONDS)) as session:
        yield Client(url, session)
