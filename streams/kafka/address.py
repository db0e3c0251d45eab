"""The setting `kafka`: where the cluster is, and how every client signs in to it."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, unquote

from forewarn.schemas.errors import ForewarnError
from forewarn.streams.kafka.tokens import ClientCredentials, MskIam, TokenSource

OAUTH, IAM = "OAUTHBEARER", "AWS-MSK-IAM"
MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", OAUTH, IAM)
CODECS = ("lz4", "none", "gzip", "snappy", "zstd")
IDLE_SECONDS = 180
"""Azure drops a connection after 240 s of silence, and tells neither end."""

_SHAPE = re.compile(
    r"(?:(?P<protocol>plaintext|ssl|sasl_plaintext|sasl_ssl)://"
    r"(?:(?P<user>[^:]+):(?P<password>.+)@)?)?(?P<servers>[^@/?]+)/?(?:\?(?P<options>[^@]*))?",
    re.IGNORECASE | re.DOTALL,
)
_EVENT_HUBS = re.compile(r"\.servicebus\.", re.IGNORECASE)
_REGION = re.compile(r"\.([a-z0-9-]+)\.amazonaws\.com")
_TOKEN_URL = re.compile(r"https://[^\s/]+\S*|http://(127\.0\.0\.1|localhost|\[::1\])(:\d+)?(/\S*)?")
_OPTIONS = {OAUTH: ("token_url", "scope", "extensions"), IAM: ("region",)}
_FILES = {"ca": "ssl.ca.location", "cert": "ssl.certificate.location", "key": "ssl.key.location"}


@dataclass(frozen=True)
class Security:
    protocol: str = "PLAINTEXT"
    user: str = ""
    password: str = field(default="", repr=False)
    mechanism: str = MECHANISMS[0]
    files: tuple[tuple[str, str], ...] = ()
    tokens: TokenSource | None = None

    @property
    def librdkafka(self) -> dict[str, Any]:
        config: dict[str, Any] = {"security.protocol": self.protocol}
        config |= {_FILES[name]: path for name, path in self.files}
        if self.protocol.endswith("SSL") and "ca" not in dict(self.files):
            # Python's authorities, so that both client libraries trust the same.
            paths = ssl.get_default_verify_paths()
            config[_FILES["ca"]] = paths.cafile or paths.capath or "probe"
        if tokens := self.tokens:
            config["sasl.mechanism"] = OAUTH
            config["oauth_cb"] = lambda _: (
                *tokens.get(),
                self.user or "forewarn",
                tokens.extensions,
            )
        elif self.user:
            config["sasl.mechanism"] = self.mechanism
            config["sasl.username"], config["sasl.password"] = self.user, self.password
        return config

    @property
    def tls(self) -> ssl.SSLContext | None:
        if not self.protocol.endswith("SSL"):
            return None
        files = dict(self.files)
        try:
            context = ssl.create_default_context(cafile=files.get("ca"))
            if "cert" in files:
                context.load_cert_chain(files["cert"], files.get("key"), password="")
        except OSError as error:
            named = ", ".join(files.values())
            raise ForewarnError(f"cannot use Kafka's TLS files {named}: {error}") from None
        return context


PLAIN = Security()


@dataclass(frozen=True)
class Address:
    servers: str
    security: Security = PLAIN
    compression: str = CODECS[0]

    @classmethod
    def parse(cls, text: str) -> Self:
        """No message repeats the text, which may hold a password."""
        if (found := _SHAPE.fullmatch(text.strip())) is None:
            raise _bad("must look like HOST:PORT or sasl_ssl://USER:PASSWORD@HOST:PORT[?ca=FILE]")
        protocol, servers = (found["protocol"] or "plaintext").upper(), found["servers"]
        user, password = (unquote(found[part] or "") for part in ("user", "password"))
        options = dict(parse_qsl(found["options"] or "", True))
        is_event_hubs = _EVENT_HUBS.search(servers) is not None
        usual = OAUTH if "token_url" in options else "PLAIN" if is_event_hubs else MECHANISMS[0]
        mechanism = options.pop("mechanism", usual).upper()
        compression = options.pop("compression", "none" if is_event_hubs else CODECS[0]).lower()
        if mechanism not in MECHANISMS:
            raise _bad(f"takes as its mechanism {', '.join(MECHANISMS).lower()}")
        if compression not in CODECS:
            raise _bad(f"takes as its compression {', '.join(CODECS)}")
        if mechanism == IAM and (user or protocol != "SASL_SSL"):
            raise _bad("begins with sasl_ssl:// for IAM, and has no USER:PASSWORD@")
        if mechanism != IAM and protocol.startswith("SASL") != bool(user):
            raise _bad("has USER:PASSWORD@ with sasl_ssl:// or sasl_plaintext://, and only then")
        known = ["mechanism", "compression", *_OPTIONS.get(mechanism, ()), *_FILES]
        if options.keys() - known or not all(options.values()):
            raise _bad(f"takes the options {', '.join(known)}, each with a value")
        if options.keys() & _FILES and not protocol.endswith("SSL"):
            raise _bad("names TLS files, so it must begin with ssl:// or sasl_ssl://")
        if "cert" in options:
            options.setdefault("key", options["cert"])
        files = tuple((n, str(Path(options[n]).expanduser())) for n in _FILES if n in options)
        tokens = _tokens(mechanism, servers, user, password, options)
        security = Security(protocol, user, password, mechanism, files, tokens)
        _ = security.tls
        return cls(servers, security, compression)

    @property
    def librdkafka(self) -> dict[str, Any]:
        return self.security.librdkafka | {
            "bootstrap.servers": self.servers,
            "socket.keepalive.enable": True,
            "connections.max.idle.ms": 1000 * IDLE_SECONDS,
            "metadata.max.age.ms": 1000 * IDLE_SECONDS,
            "topic.metadata.refresh.interval.ms": 1000 * IDLE_SECONDS // 3,
        }


def _tokens(
    mechanism: str, servers: str, user: str, password: str, options: dict[str, str]
) -> TokenSource | None:
    if mechanism == IAM:
        if not (region := options.get("region") or next(iter(_REGION.findall(servers)), None)):
            raise _bad("needs the option `region`, since its host's name has none")
        return MskIam(region)
    if mechanism != OAUTH:
        return None
    if not user or not _TOKEN_URL.fullmatch(url := options.get("token_url", "")):
        raise _bad("needs CLIENT:SECRET@ for OAuth, and a `token_url` with https:// or on loopback")
    extensions = dict(parse_qsl(options.get("extensions", ""), separator=","))
    return ClientCredentials(url, user, password, options.get("scope"), extensions)


def _bad(cause: str) -> ForewarnError:
    return ForewarnError(f"the setting `kafka` {cause}")
