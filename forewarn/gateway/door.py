"""Checks each request's token against what its route needs, before the route sees it."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import Counter

from forewarn.access.grants import NOBODY, Denied, Grant
from forewarn.access.keyring import Keyring
from forewarn.access.needs import NEEDS

COOKIE = "forewarn_token"

GRANT = web.RequestKey("grant", Grant)
REFUSALS = web.AppKey(
    "refusals", dict[str, Callable[[web.Request, Denied], Awaitable[web.Response]]]
)
"""By path, the routes that are refused in a form of their own, and not in JSON."""

DENIED = Counter("forewarn_denied_requests", "Requests that their token did not allow.", ["status"])


def door(keyring: Keyring) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if (resource := request.match_info.route.resource) is None:
            return await handler(request)  # the router's own 404 or 405
        try:
            _admit(keyring, request, resource.canonical)
            return await handler(request)
        except Denied as cause:
            DENIED.labels(cause.status).inc()
            if (refuse := request.app[REFUSALS].get(resource.canonical)) is None:
                raise
            return await refuse(request, cause)

    return check


async def challenge(_: web.Request, response: web.StreamResponse) -> None:
    if response.status == 401:
        response.headers["WWW-Authenticate"] = 'Bearer realm="Forewarn"'


def bearer(authorization: str) -> str:
    scheme, _, secret = authorization.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def secret_of(request: web.Request) -> str:
    """origins.py keeps other sites from posting with a person's cookie."""
    return bearer(request.headers.get("Authorization", "")) or request.cookies.get(COOKIE, "")


def _admit(keyring: Keyring, request: web.Request, path: str) -> None:
    request[GRANT] = NOBODY
    method = "GET" if request.method == "HEAD" else request.method
    if (need := NEEDS.get((method, path))) is None:
        raise Denied(f"no scope allows {method} {path}")
    try:
        grant = request[GRANT] = keyring.holder("" if keyring.is_open else secret_of(request))
    except Denied:
        if need.any_of:
            raise
    if need.any_of:
        grant.need_scope(*need.any_of)
        if need.all_fleets:
            grant.need_all_fleets()
        # Only for a plain answer: history shows no other fleet whatever is asked of it.
        if method == "GET" and (fleet := request.query.get("fleet")):
            grant.need_fleet(fleet)
