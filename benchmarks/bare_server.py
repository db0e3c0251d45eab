"""aiohttp with nothing behind it, which no gateway can outrun."""

import sys

import uvloop
from aiohttp import web


async def _accept(request: web.Request) -> web.Response:
    await request.read()
    return web.Response(body=b"{}", status=202)


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/v1/events", _accept), web.get("/", _accept)])
    web.run_app(
        app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        access_log=None,
        print=None,
        loop=uvloop.new_event_loop(),
    )
