"""A loopback front that speaks ClickHouse's HTTP interface, and passes each request to chDB.

It runs as a process of its own, since a process can open one chDB folder at a time.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from infra.kafka.local import is_listening
from tests.support.processes import eventually

TRANSPORT = {
    "query",
    "database",
    "query_id",
    "client_protocol_version",
    "wait_end_of_query",
    "send_progress_in_http_headers",
    "http_headers_progress_interval_ms",
    "enable_http_compression",
}


@contextlib.contextmanager
def clickhouse_front(folder, port):
    command = [sys.executable, "-m", __name__, str(folder), str(port)]
    with subprocess.Popen(command, cwd=__file__.rsplit("/tests/", 1)[0]) as process:
        try:
            eventually(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        params = dict(parse_qsl(urlsplit(self.path).query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, reply = 200, self.run(params, body)
        except Exception as error:
            status, reply = 500, str(error).encode()
        self.send_response(status)
        if status != 200:
            self.send_header("X-ClickHouse-Exception-Code", "1")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def run(self, params, body):
        import chdb

        with contextlib.closing(chdb.connect(sys.argv[1])) as session:
            if "database" in params:
                session.query(f"USE `{params['database']}`")
            for name in sorted(params.keys() - TRANSPORT, key=lambda name: name == "readonly"):
                session.query(f"SET {name} = '{params[name]}'")
            statement = params.get("query", "").encode() + b"\n" + body
            if insert := re.match(rb"\s*(INSERT INTO \S+)\s+FORMAT (\w+)\n", statement):
                with tempfile.NamedTemporaryFile() as rows:
                    rows.write(statement[insert.end() :])
                    rows.flush()
                    into, form = insert[1].decode(), insert[2].decode()
                    session.query(f"{into} FROM INFILE '{rows.name}' FORMAT {form}")
                return b""
            return session.query(statement.decode(), "TabSeparated").bytes()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    import chdb

    engine = chdb.connect(sys.argv[1])  # keeps the engine up between requests
    HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
