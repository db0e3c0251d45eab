"""An OpenAI-compatible server that says what a test tells it to, to show its faults."""

import contextlib
import json
import math
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import listening


def says(text, odds=None, tokens=None, **message):
    """`odds` are of the first token. `tokens` are pairs of a token and its odds, for all."""
    choice = {"message": {"content": text, **message}}
    if tokens := tokens or (odds and [(text, odds)]):
        choice["logprobs"] = {
            "content": [
                {
                    "token": token,
                    "logprob": math.log(top.get(token, 1)),
                    "top_logprobs": [{"token": t, "logprob": math.log(p)} for t, p in top.items()],
                }
                for token, top in tokens
            ]
        }
    return 200, {"choices": [choice]}


@contextlib.contextmanager
def chat_server(answer):
    """`server.answer` gives a request's status and body, and may add headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.headers = self.headers
            if body["messages"][-1]["content"] == "Hello" and server.welcomes:
                status, reply, *headers = says("Hi")
            else:
                server.asked.append(body)
                status, reply, *headers = server.answer(body)
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                for header in (*headers, ("Content-Length", len(content))):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with listening(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.answer, server.asked, server.welcomes = answer, [], True
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        yield server
