"""Interventions, and an endpoint on loopback that receives them."""

import contextlib
import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from forewarn.schemas.records import Intervention
from tests.support.servers import listening

SECRET = "whsec_" + "c2VjcmV0" * 4
TOKEN = "T0KEN"


def intervention(name="a", **fields):
    usual = {"id": f"{name}.pause.requested", "alarm_id": name, "fleet": "f", "run_id": "r"}
    usual |= {"attempt": 0, "time": datetime.now(UTC), "action": "pause", "state": "requested"}
    return Intervention(**usual | fields)


@contextlib.contextmanager
def receiver(*answers, then=200):
    """An answer is a status, a status with headers, or "hang"."""
    script = list(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            answer = script.pop(0) if script else server.then
            post = SimpleNamespace(body=body, headers=dict(self.headers), at=time.monotonic())
            server.posts.append(post)
            if answer == "hang":
                server.released.wait(60)
                return
            status, headers = answer if isinstance(answer, tuple) else (answer, {})
            self.send_response(status)
            for header in (*headers.items(), ("Content-Length", 0)):
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *_):
            pass

    with listening(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.posts, server.then, server.released = [], then, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/{TOKEN}"
        server.names = lambda: [json.loads(p.body)["data"]["alarm_id"] for p in server.posts]
        try:
            yield server
        finally:
            server.released.set()
