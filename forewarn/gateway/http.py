"""Bodies in and out, and errors as JSON, for every route."""

import asyncio
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from forewarn.access.grants import Denied
from forewarn.gateway.messages import Problem
from forewarn.gateway.throttle import Throttled
from forewarn.history.paging import BadFilter
from forewarn.history.store import HistoryUnavailable
from forewarn.schemas import limits
from forewarn.schemas.payloads import parse_json
from forewarn.streams.kafka.broker import BrokerUnavailable

_T = TypeVar("_T")

BODY_SECONDS = 30


class Refused(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (Refused, Denied) as error:
        return json_response(Problem(str(error)), error.status)
    except BadFilter as error:
        return json_response(Problem(str(error)), 400)
    except Throttled as error:
        return json_response(Problem(str(error)), 429, {"Retry-After": str(error.seconds)})
    except (BrokerUnavailable, HistoryUnavailable) as error:
        return json_response(Problem(str(error)), 503, {"Retry-After": "1"})
    except web.HTTPRequestEntityTooLarge:
        return json_response(Problem(f"a request's limit is {limits.REQUEST_BYTES:,} bytes"), 413)
    except web.HTTPClientError as error:
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
        return json_response(Problem(error.reason), error.status, allowed)


async def read_body(request: web.Request) -> bytes:
    if (size := request.content_length or 0) > limits.REQUEST_BYTES:
        raise web.HTTPRequestEntityTooLarge(limits.REQUEST_BYTES, size)
    try:
        if request.content.is_eof():  # the usual small request, which needs no timer
            return await request.read()
        async with asyncio.timeout(BODY_SECONDS):
            return await request.read()
    except TimeoutError:
        raise web.HTTPRequestTimeout(reason=f"the body took over {BODY_SECONDS} s") from None
    except (web.RequestPayloadError, ConnectionError):
        raise web.HTTPBadRequest(reason="the body is cut short or badly compressed") from None


def parsed(body: bytes, kind: type[_T]) -> _T:
    try:
        # Through JSON again, which turns away a lone surrogate.
        return msgspec.json.decode(msgspec.json.encode(parse_json(body)), type=kind)
    except (ValueError, RecursionError) as error:
        raise Refused(400, str(error)[:300]) from None


def json_response(
    body: Any, status: int = 200, headers: dict[str, str] | None = None
) -> web.Response:
    encoded = msgspec.json.encode(body)
    return web.Response(
        body=encoded, status=status, content_type="application/json", headers=headers
    )
