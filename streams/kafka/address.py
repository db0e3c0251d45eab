"""The setting `kafka`: where the cluster is, and how every client signs in to it."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, unquote

from forewarn.schemas.errors import ForewarnError

MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN")

_SHAPE = re.compile(
    r"(?P<protocol>plaintext|ssl|sasl_plaintext|sasl_ssl)://"
    r"(?:(?P<user>[^:]+):(?P<password>.+)@)?(?P<servers>[^@/?]+)/?(?:\?(?P<options>[^@]*))?",
    re.IGNORECASE | re.DOTALL,
)
_FILES = {"ca": "ssl.ca.location", "cert": "ssl.certificate.location", "key": "ssl.key.location"}


@dataclass(frozen=True)
class Security:
    protocol: str = "PLAINTEXT"
    user: str = ""
    password: str = field(default="", repr=False)
    mechanism: str = MECHANISMS[0]
    files: tuple[tuple[str, str], ...] = ()

    @property
    def librdkafka(self) -> dict[str, Any]:
        config = {"security.protocol": self.protocol}
        config |= {_FILES[name]: path for name, path in self.files}
        if self.protocol.endswith("SSL") and "ca" not in dict(self.files):
            # Python's authorities, so that both client libraries trust the same.
            paths = ssl.get_default_verify_paths()
            config[_FILES["ca"]] = paths.cafile or paths.capath or "probe"
        if self.user:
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

    @classmethod
    def parse(cls, text: str) -> Self:
        """No message repeats the text, which may hold a password."""
        text = text.strip()
        if "://" not in text and "@" not in text:
            return cls(text)
        if (found := _SHAPE.fullmatch(text)) is None:
            raise _bad("must look like HOST:PORT or sasl_ssl://USER:PASSWORD@HOST:PORT[?ca=FILE]")
        protocol, options = found["protocol"].upper(), dict(parse_qsl(found["options"] or "", True))
        mechanism = options.pop("mechanism", MECHANISMS[0]).upper()
        if protocol.startswith("SASL") != bool(found["user"]):
            raise _bad("has USER:PASSWORD@ with sasl_ssl:// or sasl_plaintext://, and only then")
        if mechanism not in MECHANISMS:
            raise _bad(f"takes as its mechanism {', '.join(MECHANISMS).lower()}")
        if options.keys() - _FILES.keys() or not all(options.values()):
            raise _bad("takes the options mechanism, ca, cert and key, each with a value")
        if options and not protocol.endswith("SSL"):
            raise _bad("names TLS files, so it must begin with ssl:// or sasl_ssl://")
        if "cert" in options:
            options.setdefault("key", options["cert"])
        files = tuple((name, str(Path(path).expanduser())) for name, path in options.items())
        user, password = (unquote(found[part] or "") for part in ("user", "password"))
        security = Security(protocol, user, password, mechanism, files)
        _ = security.tls
        return cls(found["servers"], security)

    @property
    def librdkafka(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.servers} | self.security.librdkafka


def _bad(cause: str) -> ForewarnError:
    return ForewarnError(f"the setting `kafka` {cause}")
