"""What a process serves over HTTP: health and metrics in every role, and the gateway's routes."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from forewarn.access.keyring import Keyring
from forewarn.console.routes import Console
from forewarn.console.sources import Sources
from forewarn.gateway.messages import Bundles
from forewarn.gateway.routes import Gateway, application
from forewarn.gateway.throttle import Throttle
from forewarn.gateway.tls import certificate
from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError
from forewarn.serving.policy.policy import Policies
from forewarn.settings import Settings
from forewarn.streams.ingest import PUBLISH_SECONDS, Ingest
from forewarn.streams.replies import Replies
from forewarn.streams.watch import Watch

_REACHED_AT = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class GatewayParts(NamedTuple):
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
        if settings.tokens is None and not _is_loopback(settings.host):
            raise ForewarnError(
                f"without tokens Forewarn serves only loopback, and not {settings.host}: make one "
                "with `forewarn token create`, and name its file in the setting `tokens`"
            )
        self._keyring = Keyring(Path(settings.tokens).expanduser() if settings.tokens else None)
        self._certificate = certificate(settings.tls_cert, settings.tls_key)
        self._tls = self._certificate.context() if self._certificate else None
        self._listener = _listen(settings.host, settings.port)
        self._host = f"[{settings.host}]" if ":" in settings.host else settings.host
        scheme, port = "https" if self._tls else "http", self._listener.getsockname()[1]
        self.url = f"{scheme}://{_REACHED_AT.get(self._host, self._host)}:{port}"
        self.grpc: str | None = None

    def close(self) -> None:
        self._listener.close()

    @contextlib.asynccontextmanager
    async def serving(
        self,
        faults: Callable[[], dict[str, str]],
        bundles: Callable[[], Bundles],
        parts: GatewayParts | None,
    ) -> AsyncIterator[None]:
        settings, keyring, gateway = self._settings, self._keyring, None
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(asyncio.create_task(keyring.follow()).cancel)
            if parts is not None:
                throttle = Throttle(
                    parts.policies,
                    settings.events_per_second,
                    lambda: parts.watch.lag / settings.backlog_records,
                )
                gateway = Gateway(
                    parts.ingest,
                    parts.replies,
                    parts.history,
                    settings.query_seconds,
                    keyring,
                    throttle,
                    lambda: parts.watch.fault is None,
                )
                stack.push_async_callback(asyncio.to_thread, gateway.close)
                if settings.grpc_port is not None:
                    grpc = gateway.otlp.serving_grpc(
                        self._host, settings.grpc_port, self._certificate
                    )
                    self.grpc = f"{self._host}:{await stack.enter_async_context(grpc)}"
            app = application(faults, bundles, gateway, settings.origin_list, keyring)
            if gateway is not None:
                sources = Sources(
                    gateway.lanes,
                    gateway.ingest.topics,
                    settings.open_store(),
                    settings.auditor_folder,
                    settings.drift_days,
                )
                Console(gateway, sources, faults, keyring).add_to(app)
            if parts is not None:
                app.on_shutdown.append(parts.replies.hurry)
            # aiohttp waits that long twice.
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=PUBLISH_SECONDS / 2)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, self._listener, ssl_context=self._tls).start()
            yield


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ForewarnError(f"port {port} is in use: choose another with --port") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise ForewarnError(f"cannot listen on {host}:{port}: {cause}") from None
