"""A token server on loopback, and the properties with which Apache Kafka checks its tokens."""

import base64
import contextlib
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.secured import PASSWORD
from tests.support.servers import listening

_CLASS = "org.apache.kafka.common.security.oauthbearer.OAuthBearer"


@contextlib.contextmanager
def token_server(seconds):
    """Any client with the password gets a token under its own name, unless the server is `away`."""
    key = rsa.generate_private_key(65_537, 2_048)
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}
    del public["key_ops"]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, {"keys": [public]})

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
            client, _, secret = login.partition(":")
            if server.away:
                return self.reply(503, {})
            if secret != PASSWORD or form["grant_type"] != ["client_credentials"]:
                return self.reply(401, {"error": "invalid_client"})
            server.granted.append((client, form.get("scope")))
            now = time.time()
            claims = {"sub": client, "aud": "kafka", "iat": int(now), "exp": int(now) + seconds + 1}
            token = jwt.encode(claims, key, "RS256", {"kid": "1"})
            return self.reply(200, {"access_token": token, "expires_in": seconds})

        def reply(self, status, fields):
            self.send_response(status)
            self.send_header("Content-Length", len(body := json.dumps(fields).encode()))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with listening(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.url, server.granted = f"http://127.0.0.1:{server.server_port}/token", []
        server.away = False
        yield server


def properties(url):
    """A connection ends with its token."""
    own = "listener.name.sasl_ssl.oauthbearer"
    return {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{own}.sasl.jaas.config": f"{_CLASS}LoginModule required;",
        f"{own}.sasl.server.callback.handler.class": f"{_CLASS}ValidatorCallbackHandler",
        "sasl.oauthbearer.jwks.endpoint.url": url,
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.clock.skew.seconds": "0",
        "connections.max.reauth.ms": "3600000",
    }
