"""The console's routes. Its buttons post to the gateway's own, but for saving an outcome."""

import asyncio
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from aiohttp import web
from msgspec import Struct

from forewarn.access.grants import Denied
from forewarn.access.keyring import Keyring
from forewarn.console import session
from forewarn.console.outcomes import Outcomes
from forewarn.console.pages import PAGES, Page
from forewarn.console.rendering import link, render
from forewarn.console.sources import Facts, NoRuns, Sources
from forewarn.gateway.auth import GRANT, add_routes
from forewarn.gateway.http import Refused, json_response, parsed, read_body
from forewarn.gateway.lists import parameters
from forewarn.gateway.route import Route
from forewarn.gateway.routes import Gateway, faults_for
from forewarn.gateway.sessions import COOKIE
from forewarn.history.activity import latest_fleet
from forewarn.history.paging import BadFilter
from forewarn.history.store import HistoryUnavailable
from forewarn.streams import metrics

_STATIC = {file.name: file for file in (Path(__file__).parent / "static").iterdir()}


class _Order(Struct):
    action: Literal["cancel", "renew"]


class Console:
    def __init__(
        self,
        gateway: Gateway,
        sources: Sources,
        faults: Callable[[], dict[str, str]],
        keyring: Keyring,
    ) -> None:
        self._gateway, self._sources = gateway, sources
        self._faults, self._keyring = faults, keyring

    def add_to(self, app: web.Application) -> None:
        gateway, bound = self._gateway, functools.partial
        pages = (
            Route(
                "GET",
                f"/{path}",
                bound(self._show, path, page),
                ("read",),
                all_fleets=page.all_fleets,
                refuse=bound(self._refuse, page.section),
            )
            for path, page in PAGES.items()
        )
        others = [
            *session.routes(self._keyring, gateway.sessions, bound(self._refuse, "")),
            Outcomes(gateway.ingest, gateway.lanes.pages).route(),
            Route("POST", "/figures/{id}", self._order, ("read",)),
            Route("GET", "/static/{name}", _send, ()),
        ]
        add_routes(app, [*pages, *others])
        app.on_shutdown.append(lambda _: self._sources.figures.close())

    async def _show(self, path: str, page: Page, request: web.Request) -> web.Response:
        sources, template, status = self._sources.within(request[GRANT]), page.template, 200
        query = {name: text for name, text in request.query.items() if text}
        facts: Facts = {"path": path, "query": query}
        try:
            if lacking := await _lacking(sources, page, query):
                return session.redirect(link(path, **query | lacking))
            asked = parameters(query, page.filters)
            facts |= {"asked": asked, **await page.show(sources, asked)}
        except NoRuns:
            template = "welcome"
        except (Refused, BadFilter) as error:
            status = error.status if isinstance(error, Refused) else 400
            template = "problem" if path == "run" else template
            facts["cause"] = str(error)
        except HistoryUnavailable as error:
            template, status, facts["cause"] = "problem", 503, str(error)
        if status != 503:
            facts["fleets"] = [seen.fleet for seen in (await sources.seen()).value or ()]
            facts["dead"] = await sources.dead_letters() if sources.grant.reads_all else None
        return await self._answer(request, template, status, section=page.section, **facts)

    async def _refuse(self, section: str, request: web.Request, cause: Denied) -> web.Response:
        if section and "read" in request[GRANT].scopes:
            return await self._answer(
                request, "problem", cause.status, section=section, cause=str(cause)
            )
        tried = request.method == "POST" or COOKIE in request.cookies
        told = str(cause) if tried or "Authorization" in request.headers else None
        back = session.way_back(request)
        return await self._answer(request, "sign_in", cause.status, cause=told, back=back)

    async def _answer(
        self, request: web.Request, template: str, status: int, **facts: object
    ) -> web.Response:
        grant = request[GRANT]
        frame = {
            "section": "",
            "cause": None,
            "dead": None,
            "status": status,
            "grant": grant,
            "faults": faults_for(grant, self._faults()) if "read" in grant.scopes else {},
            "backlog": int(next(iter(metrics.LAG.collect())).samples[0].value),
            "address": _address(request),
        }
        # A long page would hold up the events that this loop takes.
        body = await asyncio.to_thread(render, template, frame | facts)
        headers = {"Cache-Control": "no-store"}
        return web.Response(
            body=body, status=status, content_type="text/html", charset="utf-8", headers=headers
        )

    async def _order(self, request: web.Request) -> web.Response:
        """One that is no longer kept has no work to cancel, and is renewed by the next look."""
        order, figures = parsed(await read_body(request), _Order), self._sources.figures
        if (figure := figures.find(request.match_info["id"])) and order.action == "cancel":
            await figures.cancel(figure)
        elif figure:
            figure.due = 0
        return json_response({})


async def _lacking(sources: Sources, page: Page, query: dict[str, str]) -> dict[str, str]:
    """What an address must also name, so that it shows the same when it is passed on."""
    lacking = {}
    if page.of_one_fleet and "fleet" not in query:
        if (fleet := await sources.lanes.searches.look_up(latest_fleet)) is None:
            raise NoRuns
        lacking["fleet"] = fleet
    if page.template == "review" and "queue" not in query:
        lacking["queue"] = str(time.time_ns() // 10**6 + 1)
    return lacking


async def _send(request: web.Request) -> web.FileResponse:
    if (file := _STATIC.get(request.match_info["name"])) is None:
        raise web.HTTPNotFound
    return web.FileResponse(file, headers={"Cache-Control": "no-cache"})


def _address(request: web.Request) -> str:
    """As the reader reached us. It is only shown, so a proxy's word for it will do."""
    scheme = request.headers.get("X-Forwarded-Proto", request.scheme)
    return f"{scheme}://{request.headers.get('X-Forwarded-Host', request.host)}"
