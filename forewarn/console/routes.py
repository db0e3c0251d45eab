"""The console's routes. It only reads: its buttons post to the gateway's own routes."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web

from forewarn.access.grants import Denied
from forewarn.access.keyring import Keyring
from forewarn.console import session
from forewarn.console.pages import Pages, View
from forewarn.console.rendering import render
from forewarn.gateway.door import GRANT, add_routes
from forewarn.gateway.http import Refused
from forewarn.gateway.route import Route
from forewarn.gateway.routes import faults_for
from forewarn.gateway.sessions import COOKIE, Sessions
from forewarn.history.paging import BadFilter
from forewarn.history.store import HistoryUnavailable
from forewarn.streams import metrics

_STATIC = {file.name: file for file in (Path(__file__).parent / "static").iterdir()}

_Page = Callable[[Pages, web.Request], Awaitable[View]]
_SHOWN: dict[str, tuple[str, _Page]] = {
    "/": ("Fleets", Pages.fleets),
    "/alarms": ("Alarms", Pages.alarms),
    "/runs": ("Runs", Pages.runs),
    "/run": ("Runs", Pages.run),
    "/evidence": ("Evidence", Pages.evidence),
}


def add_console(
    app: web.Application,
    pages: Pages,
    faults: Callable[[], dict[str, str]],
    keyring: Keyring,
    sessions: Sessions,
) -> None:
    async def answer(section: str, request: web.Request, view: View, status: int) -> web.Response:
        grant = request[GRANT]
        shared = {
            "section": section,
            "grant": grant,
            "faults": faults_for(grant, faults()) if "read" in grant.scopes else {},
            "backlog": int(next(iter(metrics.LAG.collect())).samples[0].value),
            "address": _address(request),
        }
        # A long page would hold up the events that this loop takes.
        body = await asyncio.to_thread(render, view.template, **shared, **view.facts)
        headers = {"Cache-Control": "no-store"}
        return web.Response(
            body=body, status=status, content_type="text/html", charset="utf-8", headers=headers
        )

    async def show(section: str, page: _Page, request: web.Request) -> web.Response:
        status = 200
        try:
            view = await page(pages.within(request[GRANT].fleets), request)
        except (Refused, BadFilter, HistoryUnavailable) as error:
            status = 503 if isinstance(error, HistoryUnavailable) else getattr(error, "status", 400)
            view = View("problem", {"status": status, "cause": str(error)})
        return await answer(section, request, view, status)

    async def refuse(section: str, request: web.Request, cause: Denied) -> web.Response:
        if section and "read" in request[GRANT].scopes:
            view = View("problem", {"status": cause.status, "cause": str(cause)})
        else:
            tried = not section or COOKIE in request.cookies or "Authorization" in request.headers
            facts = {"cause": str(cause) if tried else None, "back": session.way_back(request)}
            view = View("sign_in", facts)
        return await answer(section, request, view, cause.status)

    for path, (section, page) in _SHOWN.items():
        shown, refused = functools.partial(show, section, page), functools.partial(refuse, section)
        add_routes(app, [Route("GET", path, shown, ("read",), refuse=refused)])
    add_routes(app, session.routes(keyring, sessions, functools.partial(refuse, "")))
    add_routes(app, [Route("GET", "/static/{name}", _send, ())])


async def _send(request: web.Request) -> web.FileResponse:
    if (file := _STATIC.get(request.match_info["name"])) is None:
        raise web.HTTPNotFound
    return web.FileResponse(file, headers={"Cache-Control": "no-cache"})


def _address(request: web.Request) -> str:
    """As the reader reached us. It is only shown, so a proxy's word for it will do."""
    scheme = request.headers.get("X-Forwarded-Proto", request.scheme)
    return f"{scheme}://{request.headers.get('X-Forwarded-Host', request.host)}"
