"""What a process serves over HTTP: health and metrics in every role, and the gateway's routes."""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from aiohttp import web

from forewarn.console import routes as console
from forewarn.console.pages import Pages
from forewarn.gateway.messages import Bundles
from forewarn.gateway.routes import Gateway, application
from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError
from forewarn.settings import Settings
from forewarn.streams.acting.policy import Policies
from forewarn.streams.ingest import PUBLISH_SECONDS, Ingest
from forewarn.streams.replies import Replies
from forewarn.streams.watch import Watch


class Backing(NamedTuple):
    """What the gateway role's routes stand on."""

    ingest: Ingest
    replies: Replies
    watch: Watch
    history: History | None
    policies: Policies


class Front:
    """Takes its port at once, so that a refusal comes before any role has started."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._listener = _listen(settings.host, settings.port)
        self.url = f"http://{settings.host}:{self._listener.getsockname()[1]}"
        self.grpc: str | None = None

    def close(self) -> None:
        self._listener.close()

    @contextlib.asynccontextmanager
    async def serving(
        self,
        faults: Callable[[], dict[str, str]],
        bundles: Callable[[], Bundles],
        backing: Backing | None,
    ) -> AsyncIterator[None]:
        settings, gateway = self._settings, None
        async with contextlib.AsyncExitStack() as stack:
            if backing is not None:
                gateway = Gateway(
                    backing.ingest, backing.replies, backing.history, settings.query_seconds
                )
                stack.push_async_callback(asyncio.to_thread, gateway.close)
                if settings.grpc_port is not None:
                    grpc = gateway.otlp.serving_grpc(settings.host, settings.grpc_port)
                    self.grpc = f"{settings.host}:{await stack.enter_async_context(grpc)}"
            app = application(faults, bundles, gateway, settings.origin_list)
            if gateway is not None:
                pages = Pages(gateway.lanes, settings.open_store(), settings.auditor_folder)
                stack.callback(pages.close)
                app.add_routes(console.routes(pages, faults))
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=PUBLISH_SECONDS)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, self._listener).start()
            yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ForewarnError(f"port {port} is in use: choose another with --port") from None
        cause = os.strerror(error.errno or 0)
        raise ForewarnError(f"cannot listen on {host}:{port}: {cause}") from None
