"""One client's connection: it cuts the bytes into requests, and answers them in order."""

import asyncio
import io
import sqlite3
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from aiokafka.errors import UnsupportedVersionError

from forewarn.streams.embedded.api import FETCH, PRODUCE, VERSIONS, Api, Fields
from forewarn.streams.embedded.log import Partition

REQUEST_BYTES = 16 * 2**20
WAIT_SECONDS = 30
_SIZE = struct.Struct(">I")
# API key, version, correlation id, and the length of the client's name.
_REQUEST_HEADER = struct.Struct(">hhih")
_RESPONSE_HEADER = struct.Struct(">Ii")


class _Fetch(NamedTuple):
    correlation: int
    fields: Fields
    partitions: set[Partition]
    timer: asyncio.TimerHandle


class Connection(asyncio.Protocol):
    """It closes at a request that it cannot read or store. The client then sends that one and all
    later ones again, in order."""

    def __init__(
        self, api: Api, waiting: set["Connection"], failed: Callable[[sqlite3.Error], None]
    ) -> None:
        self._api, self._waiting, self._failed = api, waiting, failed
        self._loop = asyncio.get_running_loop()
        self._buffer = bytearray()
        self._fetch: _Fetch | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, _error: Exception | None) -> None:
        self._take_fetch()

    def pause_writing(self) -> None:
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()
        self._loop.call_soon(self.data_received, b"")

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _SIZE.size and self._transport.is_reading():
            end = _SIZE.size + _SIZE.unpack_from(buffer)[0]
            if end > REQUEST_BYTES:
                self._transport.close()
            elif end > len(buffer):
                return
            else:
                request = io.BytesIO(buffer[_SIZE.size : end])
                del buffer[:end]
                self._end_wait()  # or this request would wait behind the fetch
                self._guarded(self._handle, request)

    def wake(self, grown: Partition) -> None:
        if self._fetch and grown in self._fetch.partitions:
            self._fetch.partitions.clear()
            self._loop.call_soon(self._end_wait)

    def _handle(self, request: io.BytesIO) -> None:
        key, version, correlation, name = _REQUEST_HEADER.unpack(request.read(_REQUEST_HEADER.size))
        if key == VERSIONS.API_KEY and version != VERSIONS.API_VERSION:
            self._send(VERSIONS, correlation, (UnsupportedVersionError.errno, self._api.versions))
            return
        kind, handle = self._api.handlers[key, version]
        request.seek(max(name, 0), io.SEEK_CUR)
        fields = kind.SCHEMA.decode(request)
        if kind is FETCH and (partitions := self._api.awaited(fields[-1])):
            timer = self._loop.call_later(min(fields[1] / 1000, WAIT_SECONDS), self._end_wait)
            self._fetch = _Fetch(correlation, fields, partitions, timer)
            self._waiting.add(self)
        elif kind is PRODUCE and not fields[1]:  # acks=0 wants no answer
            handle(*fields)
        else:
            self._send(kind, correlation, handle(*fields))

    def _end_wait(self) -> None:
        if fetch := self._take_fetch():
            _, handle = self._api.handlers[FETCH.API_KEY, FETCH.API_VERSION]
            self._guarded(lambda: self._send(FETCH, fetch.correlation, handle(*fetch.fields)))

    def _take_fetch(self) -> _Fetch | None:
        fetch, self._fetch = self._fetch, None
        if fetch:
            fetch.timer.cancel()
            self._waiting.remove(self)
        return fetch

    def _send(self, kind: Any, correlation: int, fields: Fields) -> None:
        body = kind.RESPONSE_TYPE.SCHEMA.encode(fields)
        self._transport.write(_RESPONSE_HEADER.pack(len(body) + 4, correlation) + body)

    def _guarded(self, call: Callable[..., None], *arguments: Any) -> None:
        try:
            call(*arguments)
        except sqlite3.Error as error:
            self._failed(error)
            self._transport.close()
        except (ValueError, LookupError, TypeError, OverflowError, struct.error):
            self._transport.close()
