"""The broker's process. It reads a Config on standard input, and writes each new Status.

One more byte of input stops it cleanly. The input's end means that the parent is dead.
"""

import asyncio
import os
import signal
import socket
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from forewarn.streams.embedded.api import HOST, Api
from forewarn.streams.embedded.config import Config, Status
from forewarn.streams.embedded.connection import Connection
from forewarn.streams.embedded.log import Log, Partition
from forewarn.streams.embedded.trimming import Trimmer

TRIM_SECONDS = 1
FAILURE_SECONDS = 3
"""Agents' events are refused for this long after a write has failed."""


class Server:
    def __init__(self, log: Log, config: Config) -> None:
        self._socket = socket.create_server((HOST, 0))
        self._port = self._socket.getsockname()[1]
        self._api = Api(log, config.prefix, self._port, self._wake)
        self._trimmer = Trimmer(log, config.limits)
        self._waiting: set[Connection] = set()
        self._failure, self._failure_ends = "", 0.0
        self._reported: Status | None = None

    async def run(self, stop: asyncio.Event) -> None:
        await asyncio.get_running_loop().create_server(
            lambda: Connection(self._api, self._waiting, self._failed), sock=self._socket
        )
        stopping = asyncio.create_task(stop.wait())
        while not stopping.done():
            await self._trim(stopping=False)
            await asyncio.wait([stopping], timeout=TRIM_SECONDS)
        await self._trim(stopping=True)

    async def _trim(self, stopping: bool) -> None:
        try:
            for _ in self._trimmer.trim(stopping=stopping):
                self._report()
                await asyncio.sleep(0)
        except (sqlite3.Error, OSError) as error:
            self._failed(error)
        self._report()

    def _wake(self, grown: Partition) -> None:
        for connection in self._waiting:
            connection.wake(grown)

    def _failed(self, error: Exception) -> None:
        self._failure = f"the embedded broker cannot write: {error}"
        self._failure_ends = time.monotonic() + FAILURE_SECONDS
        self._report()

    def _report(self) -> None:
        failure = self._failure if time.monotonic() < self._failure_ends else None
        status = Status(self._port, self._api.counts, self._trimmer.refusal or failure)
        if status != self._reported:
            _write(status)
            self._reported = status


def _write(status: Status) -> None:
    try:
        os.write(sys.stdout.fileno(), msgspec.json.encode(status) + b"\n")
    except BrokenPipeError:
        os._exit(1)


def _follow_parent(stop: Callable[[], object]) -> None:
    while os.read(sys.stdin.fileno(), 1):
        stop()
    os._exit(1)


async def _main(config: Config) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    arguments = [lambda: loop.call_soon_threadsafe(stop.set)]
    threading.Thread(target=_follow_parent, args=arguments, daemon=True).start()
    try:
        log = Log(Path(config.folder), config.partitions, config.limits.file_bytes)
        server = Server(log, config)
    except (sqlite3.Error, OSError) as error:
        busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
        _write(Status(refusal="it is in use by another process" if busy else str(error)))
        return
    await server.run(stop)
    log.close()


if __name__ == "__main__":
    # A service manager signals every process of a service, and the parent needs this one to stop.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if line := sys.stdin.buffer.readline():
        asyncio.run(_main(msgspec.json.decode(line, type=Config)))
