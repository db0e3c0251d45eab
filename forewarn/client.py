"""How the commands talk to a running gateway."""

import asyncio
import contextlib
import json
import os
import re
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import quote, urlencode, urlsplit

import aiohttp
import msgspec
from tenacity import (
    retry,
    retry_if_exception_type,
    stop_after_delay,
    stop_before_delay,
    wait_exception,
    wait_fixed,
)
from yarl import URL

from forewarn.gateway.messages import Accepted, Bundles, Health, Problem, Query
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Event
from forewarn.schemas.gate import GateAnswer
from forewarn.schemas.ids import alarm_origin

if TYPE_CHECKING:
    from forewarn.settings import Settings

_T = TypeVar("_T")

REQUEST_SECONDS = 70
RETRY_SECONDS = 60
THROTTLED_SECONDS = 600


class Unavailable(ForewarnError):
    """The gateway answered 503."""


class _Throttled(ForewarnError):
    """It answered 429, and so took nothing of the request."""

    def __init__(self, cause: str, retry_after: str) -> None:
        super().__init__(cause)
        self.seconds = max(1, int(retry_after[:12])) if retry_after.isdecimal() else 1


class Client:
    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self.url = url.rstrip("/")
        self._session = session

    @retry(
        retry=retry_if_exception_type(Unavailable),
        stop=stop_after_delay(RETRY_SECONDS),
        wait=wait_fixed(1),
        reraise=True,
    )
    async def send(self, payload: bytes) -> None:
        """Posts events, and again while the gateway says that Kafka cannot take them."""
        await self._post("/v1/events", payload, "application/x-ndjson")

    async def query(self, sql: str, *, types: bool = False) -> bytes:
        """As `history.query.query` answers."""
        text = sql.encode(errors="replace").decode()
        body = msgspec.json.encode(Query(text, types))
        return await self._post("/v1/query", body, "application/json")

    async def send_events(self, events: Sequence[Event]) -> None:
        await self.send(msgspec.json.encode(events))

    async def await_rows(
        self, sql: str, enough: Callable[[list[Any]], bool], seconds: float
    ) -> list[Any]:
        """Asks again until history has caught up."""
        deadline = time.monotonic() + seconds
        while not enough(rows := msgspec.json.Decoder().decode_lines(await self.query(sql))):
            if time.monotonic() > deadline:
                raise ForewarnError(f"history did not catch up within {seconds:g} s: see /healthz")
            await asyncio.sleep(0.2)
        return rows

    async def gate(self, events: Sequence[Event], paused_by: str | None = None) -> GateAnswer:
        """The last event is the step to check."""
        path = "/v1/gate?wait=30" + (f"&paused_by={paused_by}" if paused_by else "")
        reply = await self._post(path, msgspec.json.encode(events), "application/json")
        return msgspec.json.decode(reply, type=GateAnswer)

    async def tell(self, alarm_id: str, route: str, fields: Mapping[str, Any]) -> Accepted:
        """Posts to an alarm's `decision` or `feedback`."""
        if alarm_origin(alarm_id) is None:
            raise ForewarnError("that is not the id of an alarm: copy it whole")
        reply = await self.post(f"/v1/alarms/{alarm_id}/{route}", fields)
        return msgspec.json.decode(reply, type=Accepted)

    async def stop_run(self, fleet: str, run_id: str, fields: Mapping[str, Any]) -> str:
        """Returns the `alarm_id` of the stop's intervention."""
        name = quote(run_id, safe="", errors="replace").replace(".", "%2E")
        path = f"/v1/runs/{name}/stop?{urlencode({'fleet': fleet}, errors='replace')}"
        return msgspec.json.decode(await self.post(path, fields), type=Accepted).alarm_id

    async def faults(self) -> dict[str, str]:
        """By role, what keeps events from being audited and recorded."""
        return (await self._get("/healthz", Health)).faults

    async def bundles(self) -> Bundles:
        return await self._get("/v1/bundles", Bundles)

    async def get(self, path: str, params: Mapping[str, Any] | None = None) -> bytes:
        """The body of a 2xx. A parameter that is None is left out."""
        given = {name: str(value) for name, value in (params or {}).items() if value is not None}
        return self._body(*await self._request("GET", path, params=given))

    async def post(self, path: str, fields: Mapping[str, Any]) -> bytes:
        """Sends JSON, and returns the body of a 2xx."""
        return await self._post(path, json.dumps(fields).encode(), "application/json")

    async def _get(self, path: str, kind: type[_T]) -> _T:
        response, reply = await self._request("GET", path)
        try:
            return msgspec.json.decode(reply, type=kind)
        except ValueError:
            self._body(response, reply)
            raise ForewarnError(self._stranger(response)) from None

    @retry(
        retry=retry_if_exception_type(_Throttled),
        stop=stop_before_delay(THROTTLED_SECONDS),
        wait=wait_exception(lambda error: cast(_Throttled, error).seconds),
        reraise=True,
    )
    async def _post(self, path: str, body: bytes, media: str) -> bytes:
        headers = {"Content-Type": media}
        return self._body(*await self._request("POST", path, data=body, headers=headers))

    async def _request(
        self, method: str, path: str, **options: Any
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        """The path goes as it is written, so that a run id such as `..` is not resolved."""
        try:
            url = URL(str(URL(self.url)).rstrip("/") + path, encoded=True)
            async with self._session.request(method, url, **options) as response:
                return response, await response.read()
        except TimeoutError:
            raise ForewarnError(f"{self.url} gave no answer within {REQUEST_SECONDS} s") from None
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "it cannot be checked")
            raise ForewarnError(
                f"the certificate of {self.url} is not trusted ({cause}): see the setting `url_ca`"
            ) from None
        except (aiohttp.ClientSSLError, aiohttp.ServerDisconnectedError):
            raise ForewarnError(f"{self.url} hung up: is it https, or http?") from None
        except (aiohttp.ClientError, ValueError):
            raise ForewarnError(f"cannot reach {self.url}: is `forewarn up` running?") from None

    def _stranger(self, response: aiohttp.ClientResponse) -> str:
        answer = f"{response.status} to {response.url.path}"
        return f"{self.url} answered {answer}: is it a Forewarn gateway?"

    def _body(self, response: aiohttp.ClientResponse, reply: bytes) -> bytes:
        if response.ok:
            return reply
        cause = self._stranger(response)
        with contextlib.suppress(ValueError):
            # A gateway that lacks the route says no more than the status does.
            told = msgspec.json.decode(reply, type=Problem).error
            cause = cause if told == response.reason else told
        if response.status == 401:
            sent = "Authorization" in self._session.headers
            cause = f"{self.url}: {cause}" if sent else f"{self.url} needs a token"
            cause += ". Set FOREWARN_TOKEN to the secret of one"
        if response.status == 429:
            raise _Throttled(cause, response.headers.get("Retry-After", ""))
        raise (Unavailable if response.status == 503 else ForewarnError)(cause)


@contextlib.asynccontextmanager
async def connected(url: str, settings: "Settings | None" = None) -> AsyncIterator[Client]:
    """`token` and `url_ca` come from the settings, or without those from their variables."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise ForewarnError(f"--url must look like http://HOST:PORT, got {url}") from None
    token = (settings.token if settings else os.environ.get("FOREWARN_TOKEN")) or ""
    authority = settings.url_ca if settings else os.environ.get("FOREWARN_URL_CA")
    if not re.fullmatch(r"[!-~]*", token := token.strip()):
        raise ForewarnError("the token has a space or a character that no secret has")
    if token and "@" in parts.netloc:
        raise ForewarnError("a token cannot go with a user and password in the URL")
    async with aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(REQUEST_SECONDS),
        headers={"Authorization": f"Bearer {token}"} if token else None,
        connector=aiohttp.TCPConnector(ssl=_trusting(authority) if authority else True),
    ) as session:
        yield Client(url, session)


def _trusting(authority: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=Path(authority).expanduser())
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ForewarnError(f"cannot use {authority} as `url_ca`: {cause}") from None
