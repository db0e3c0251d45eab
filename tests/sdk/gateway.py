"""A stand-in for the gateway, which answers as a test tells it to."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from forewarn.schemas.payloads import read_events

CONTINUE = {"action": "continue"}
ENFORCING = CONTINUE | {"mode": "enforce"}
DOWN = 503, b'{"error": "this gateway is stopping"}'


def order(action, *alarm_ids, **fields):
    alarm_ids = alarm_ids or ("a1",)
    named = {"alarm_id": alarm_ids[0], "alarm_ids": alarm_ids, "reason": "Step 1 is too dear."}
    return {"action": action, **named, **fields}


class Question(NamedTuple):
    step: dict
    carried: list
    query: dict


class Gateway(ThreadingHTTPServer):
    """`gate` and `ingest` return a dict for a 200, (status, body[, headers]), or a function
    of the socket."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.gate = lambda question: CONTINUE
        self.ingest = lambda events: (202, b"{}")
        self.questions, self.lines, self.flaws = [], {}, []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, *answers):
        """Gives these in turn, and then the last for good."""
        left = list(answers)
        self.gate = lambda question: left.pop(0) if len(left) > 1 else left[0]

    def on_tool(self, tool, answer):
        self.gate = lambda question: answer if question.step.get("tool") == tool else CONTINUE

    def hang(self, _):
        self.closing.wait(60)

    def trickle(self, socket):
        socket.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while not self.closing.wait(0.01):
            socket.write(b"x")

    def events(self, kind):
        return [event for event in list(self.lines.values()) if event["type"] == kind]

    def steps(self, *fields):
        steps = sorted(self.events("step"), key=lambda step: (step["attempt"], step["step"]))
        return [tuple(step.get(field) for field in fields) for step in steps]

    def enforced(self):
        return [(e["alarm_id"], e["action"], e["state"]) for e in self.events("enforcement")]

    def ends(self):
        return [(end["attempt"], end["status"], end["steps"]) for end in self.events("end")]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, url = self.server, urlsplit(self.path)
        server.headers = self.headers
        size = int(self.headers["content-length"])
        body = self.rfile.read(size)
        if len(body) < size:
            return
        # Whatever the SDK sends must pass the real gateway's reader.
        server.flaws += read_events(body)[1]
        lines = body.split(b"\n")
        events = [json.loads(line) for line in lines]
        if url.path == "/v1/gate":
            question = Question(events.pop(), events, dict(parse_qsl(url.query)))
            server.questions.append(question)
            answer = server.gate(question)
        else:
            answer = server.ingest(events)
        if callable(answer):
            self.close_connection = True
            answer(self.wfile)
            return
        if isinstance(answer, dict):
            answer = 200, json.dumps(answer).encode()
        if answer[0] == (200 if url.path == "/v1/gate" else 202):
            server.lines.update(zip(lines, events, strict=False))
        self.send_response(answer[0])
        for name, value in (answer[2] if answer[2:] else {}).items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(answer[1])))
        self.end_headers()
        self.wfile.write(answer[1])

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass
