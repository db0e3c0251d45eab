"""A loopback front that speaks ClickHouse's HTTP interface, and passes each request to chDB.

It stands in for a server in the tests, the chaos check and the benchmarks. It runs as a process of
its own, since a process can open one chDB folder at a time.
"""

import base64
import contextlib
import json
import re
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from infra.kafka.local import is_listening

START_SECONDS = 60

_TRANSPORT = {
    "query",
    "query_id",
    "client_protocol_version",
    "wait_end_of_query",
    "send_progress_in_http_headers",
    "http_headers_progress_interval_ms",
    "enable_http_compression",
}
_INSERT = re.compile(rb"\s*(INSERT INTO \S+(?: \([^)]*\))?)\s+FORMAT (\w+)\n")
_WRONG_PASSWORD = (
    "Code: 516. DB::Exception: Authentication failed: password is incorrect, or there is no user "
    "with such name. (AUTHENTICATION_FAILED)"
)


class Options(NamedTuple):
    login: str | None = None
    """USER:PASSWORD, which every request must then carry."""
    certificate: str | None = None
    """A PEM file with the front's key and chain, for TLS."""
    client_ca: str | None = None
    """A PEM file of the authority that clients' certificates must come from."""
    config: str | None = None
    """ClickHouse's own configuration file."""


class FrontFailed(Exception):
    """It did not start."""


@contextlib.contextmanager
def clickhouse_front(folder: Path, port: int, options: Options | None = None) -> Iterator[str]:
    """Serves 127.0.0.1:`port` from `folder`, and yields the URL. It ends by SIGKILL."""
    options = options or Options()
    command = [sys.executable, "-m", __name__, str(folder.resolve()), str(port)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdin=subprocess.PIPE) as process:
        try:
            assert process.stdin is not None
            process.stdin.write(json.dumps(options).encode())
            process.stdin.close()
            deadline = time.monotonic() + START_SECONDS
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise FrontFailed(f"the ClickHouse front did not start on port {port}")
                time.sleep(0.05)
            yield f"{'https' if options.certificate else 'http'}://127.0.0.1:{port}"
        finally:
            process.kill()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder: str, port: int, options: Options) -> None:
        self.login = options.login and f"Basic {base64.b64encode(options.login.encode()).decode()}"
        self._source = f"{folder}?config-file={options.config}" if options.config else folder
        self._engine = self.connect()  # keeps the engine up between requests
        super().__init__(("127.0.0.1", port), _Handler)
        if options.certificate:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=options.client_ca)
            tls.load_cert_chain(options.certificate)
            tls.verify_mode = ssl.CERT_REQUIRED if options.client_ca else ssl.CERT_NONE
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def connect(self) -> Any:
        import chdb

        return chdb.connect(self._source)  # type: ignore[no-untyped-call]

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that left, or a failed handshake
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    """A connection has its own thread, and keeps its session while its settings stay the same."""

    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 300

    _session: Any = None
    _settings: dict[str, str] | None = None

    def do_POST(self) -> None:
        params = dict(parse_qsl(urlsplit(self.path).query))
        statement = params.get("query", "").encode() + b"\n" + self._body()
        if self.server.login and self.headers["Authorization"] != self.server.login:
            self._reply(403, _WRONG_PASSWORD.encode())
            return
        try:
            self._use({name: params[name] for name in params.keys() - _TRANSPORT})
            reply = self._run(statement)
        except Exception as error:
            self._reply(500, str(error).encode())
        else:
            self._reply(200, reply)

    def finish(self) -> None:
        self._close_session()
        super().finish()

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def _body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _use(self, settings: dict[str, str]) -> None:
        if settings == self._settings:
            return
        self._close_session()
        self._session = self.server.connect()
        for name in sorted(settings, key=lambda name: name == "readonly"):
            value = settings[name].replace("\\", "\\\\").replace("'", "\\'")
            self._session.query(f"USE `{value}`" if name == "database" else f"SET {name}='{value}'")
        self._settings = settings

    def _close_session(self) -> None:
        if self._session is not None:
            self._session.close()
        self._session = self._settings = None

    def _run(self, statement: bytes) -> bytes:
        if not (insert := _INSERT.match(statement)):
            result: bytes = self._session.query(statement.decode(), "TabSeparated").bytes()
            return result
        with tempfile.NamedTemporaryFile() as rows:
            rows.write(memoryview(statement)[insert.end() :])
            rows.flush()
            into, form = insert[1].decode(), insert[2].decode()
            self._session.query(f"{into} FROM INFILE '{rows.name}' FORMAT {form}")
        return b""

    def _reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        if status != 200:
            code = re.search(rb"Code: (\d+)", body)
            self.send_header("X-ClickHouse-Exception-Code", code[1].decode() if code else "1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    _Server(sys.argv[1], int(sys.argv[2]), Options(*json.load(sys.stdin))).serve_forever()
