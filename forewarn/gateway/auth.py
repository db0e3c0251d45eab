"""Checks each request's token against what its route needs, before the route sees it."""

from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import Counter

from forewarn.access.grants import NOBODY, Denied, Grant
from forewarn.access.keyring import Keyring
from forewarn.gateway.route import Route
from forewarn.gateway.sessions import COOKIE, Sessions

GRANT = web.RequestKey("grant", Grant)
ROUTES = web.AppKey("routes", dict[Handler, Route])
"""By handler. A route that is not among them is refused to everyone."""

DENIED = Counter("forewarn_denied_requests", "Requests that their token did not allow.", ["status"])


def add_routes(app: web.Application, routes: Iterable[Route]) -> None:
    for route in routes:
        app.add_routes([web.route(route.method, route.path, route.handler)])
        app.setdefault(ROUTES, {})[route.handler] = route


def authenticate(keyring: Keyring, sessions: Sessions | None) -> Middleware:
    async def holder(request: web.Request) -> Grant:
        """origins.py keeps other sites from posting with a person's cookie."""
        secret = "" if keyring.is_open else bearer(request.headers.get("Authorization", ""))
        if sessions and not (keyring.is_open or secret) and (cookie := request.cookies.get(COOKIE)):
            return await sessions.holder(cookie)
        return keyring.holder(secret)

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.http_exception is not None:
            return await handler(request)  # the router's own 404 or 405
        route = request.app[ROUTES].get(request.match_info.handler)
        request[GRANT] = NOBODY
        try:
            if route is None:
                raise Denied(f"no scope allows {request.method} {request.path}")
            try:
                request[GRANT] = await holder(request)
            except Denied:
                if route.scopes:
                    raise
            if route.scopes:
                _admit(request, route)
            return await handler(request)
        except Denied as cause:
            DENIED.labels(cause.status).inc()
            if route is None or route.refuse is None:
                raise
            return await route.refuse(request, cause)

    return check


async def challenge(_: web.Request, response: web.StreamResponse) -> None:
    if response.status == 401:
        response.headers["WWW-Authenticate"] = 'Bearer realm="Forewarn"'


def bearer(authorization: str) -> str:
    scheme, _, secret = authorization.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def _admit(request: web.Request, route: Route) -> None:
    grant = request[GRANT]
    grant.need_scope(*route.scopes)
    if route.all_fleets:
        grant.need_all_fleets()
    # Only for a plain answer: history shows no other fleet whatever is asked of it.
    if route.method == "GET" and (fleet := request.query.get("fleet")):
        grant.need_fleet(fleet)
