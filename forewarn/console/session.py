"""Signing in and out."""

import re
from urllib.parse import parse_qsl

from aiohttp import web

from forewarn.access.grants import Denied
from forewarn.access.keyring import Keyring
from forewarn.gateway.auth import GRANT
from forewarn.gateway.http import Refused, read_body
from forewarn.gateway.route import Refuse, Route
from forewarn.gateway.sessions import COOKIE, SESSION_SECONDS, Sessions

_FORM_BYTES = 2**15
_PAGE = re.compile(r"\./[a-z-]*(\?[!-~]*)?")
_BACK = web.RequestKey("back", str)


def routes(keyring: Keyring, sessions: Sessions, refuse: Refuse) -> list[Route]:
    async def show_form(request: web.Request) -> web.Response:
        request[_BACK] = request.query.get("back", "")
        if "read" not in request[GRANT].scopes:
            raise Denied("sign in to go on", 401)
        return redirect(way_back(request))

    async def sign_in(request: web.Request) -> web.Response:
        if not 0 < (request.content_length or 0) <= _FORM_BYTES or (
            "Content-Encoding" in request.headers
        ):
            raise Refused(400, f"expected a plain form of at most {_FORM_BYTES:,} bytes")
        form = dict(parse_qsl((await read_body(request)).decode(errors="replace")))
        request[_BACK] = form.get("back", "")
        if not (secret := form.get("token", "").strip()):
            raise Denied("the token is missing", 401)
        keyring.holder(secret).need_scope("read")
        response = redirect(way_back(request))
        scheme = request.headers.get("X-Forwarded-Proto", "")
        if not keyring.is_open:
            response.set_cookie(
                COOKIE,
                sessions.begin(secret),
                max_age=SESSION_SECONDS,
                httponly=True,
                samesite="Lax",  # so that a link in a chat message opens signed in
                secure=request.secure or scheme.startswith("https"),
            )
        return response

    async def sign_out(request: web.Request) -> web.Response:
        await sessions.end(request.cookies.get(COOKIE, ""))
        response = redirect("./")
        response.del_cookie(COOKIE)
        return response

    return [
        Route("GET", "/sign-in", show_form, (), refuse=refuse),
        Route("POST", "/sign-in", sign_in, (), refuse=refuse),
        Route("POST", "/sign-out", sign_out, ()),
    ]


def way_back(request: web.Request) -> str:
    """The page to show after signing in. It is relative, and so never another site's."""
    page = request.get(_BACK, f".{request.rel_url}")
    return page if _PAGE.fullmatch(page) else "./"


def redirect(page: str) -> web.Response:
    return web.Response(status=303, headers={"Location": page, "Cache-Control": "no-store"})
