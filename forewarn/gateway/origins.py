"""Keeps other sites from using a person's browser against the gateway.

Two ways are closed. A page elsewhere may post to any address, so a browser's write must come from
our own page. And a site may point its own name at our address, after which its pages count as
ours, so without tokens every request must call us by a name that we know. With tokens that site
gains nothing, since the browser sends it no cookie of ours.
"""

import functools
import ipaddress
from collections.abc import Collection

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from forewarn.gateway.http import Refused

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_ADVICE = "If that is your own address for Forewarn, add it to the setting `origins`"


def guard(origins: Collection[str], *, any_host: bool) -> Middleware:
    """`origins` are the addresses under which a proxy serves the gateway."""
    known = {url for url in map(_parsed, origins) if url is not None}
    trusted, names = set(map(_origin, known)), {url.raw_host for url in known}

    @functools.lru_cache(64)
    def is_ours(text: str) -> bool:
        host = _parsed(f"http://{text}")
        return host is not None and (host.raw_host in names or _is_fixed(host.raw_host or ""))

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not (any_host or is_ours(request.host)):
            raise Refused(403, f"the request is for the host {request.host[:300]!r}. {_ADVICE}")
        if request.method not in ("GET", "HEAD") and _is_from_browser(request):
            host = _parsed(f"http://{request.host}")
            if host is None or not _is_from_us(request, host, trusted):
                origin = request.headers.get("Origin", "another site")[:300]
                raise Refused(403, f"a page of {origin!r} may not post here. {_ADVICE}")
        return await handler(request)

    return check


async def confine(request: web.Request, response: web.StreamResponse) -> None:
    """What a browser is sent may load nothing from outside, and cannot be framed."""
    if "Accept-Language" in request.headers or response.content_type == "text/html":
        response.headers.update(_HEADERS)


def _is_from_browser(request: web.Request) -> bool:
    return "Origin" in request.headers or "Sec-Fetch-Site" in request.headers


def _is_from_us(request: web.Request, host: URL, trusted: Collection[tuple[object, ...]]) -> bool:
    site, named = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    origin = _parsed(named or "")
    if origin is not None and _origin(origin) in trusted:
        return True
    if site is not None:
        return site in ("same-origin", "none")
    if origin is None:
        return named is None
    return (origin.raw_host, origin.explicit_port) == (host.raw_host, host.explicit_port)


def _is_fixed(name: str) -> bool:
    """Whether no site's DNS has a say in where the name leads."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
    return True


def _parsed(text: str) -> URL | None:
    try:
        url = URL(text)
        return url if url.raw_host and url.port else None
    except ValueError:
        return None


def _origin(url: URL) -> tuple[object, ...]:
    return url.scheme, url.raw_host, url.port
