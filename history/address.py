"""A ClickHouse server's URL. No error quotes any of it, since it may hold a password."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from forewarn.schemas.errors import ForewarnError

DATABASE = "forewarn"

_FILES = ("ca", "cert", "key")
_NAME = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    cluster: str | None = None
    ca: str | None = None
    cert: str | None = None
    key: str | None = None

    @classmethod
    def of(cls, url: str) -> Self:
        try:
            parts = urlsplit(url)
            port = parts.port or (8443 if parts.scheme == "https" else 8123)
            database = parts.path.strip("/") or DATABASE
            if parts.scheme not in ("http", "https") or not _NAME.fullmatch(database):
                raise ValueError
            if not parts.hostname or parts.fragment:
                raise ValueError
        except ValueError:
            raise ForewarnError(
                "the ClickHouse URL must look like http[s]://[USER:PASSWORD@]HOST[:PORT][/DATABASE]"
            ) from None
        login = unquote(parts.username or "default"), unquote(parts.password or "")
        address = cls(parts.scheme, parts.hostname, port, *login, database, **_options(parts.query))
        address._check_files()
        return address

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}:{self.port}"

    @property
    def arguments(self) -> dict[str, Any]:
        """For `clickhouse_connect.get_client`. Without a password, a certificate is the login."""
        place = {"interface": self.scheme, "host": self.host, "port": self.port}
        login = {"username": self.user, "password": self.password}
        tls = {"ca_cert": self.ca, "client_cert": self.cert, "client_cert_key": self.key}
        mode = {"tls_mode": "strict"} if self.cert and self.password else {}
        return place | login | tls | mode

    def _check_files(self) -> None:
        if not (files := {name: path for name in _FILES if (path := getattr(self, name))}):
            return
        if self.scheme != "https":
            raise ForewarnError("`ca`, `cert` and `key` need a ClickHouse URL with https://")
        if self.key and not self.cert:
            raise ForewarnError("the ClickHouse URL has a `key`, and so needs a `cert`")
        for name, path in files.items():
            try:
                Path(path).open("rb").close()
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", "it is no path")
                raise ForewarnError(f"cannot read the ClickHouse URL's `{name}`: {cause}") from None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            fault = "`ca` is no certificate in PEM"
            if self.ca:
                context.load_verify_locations(self.ca)
            fault = "`cert` and `key` are no certificate and its unencrypted key in PEM"
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except ssl.SSLError:
            raise ForewarnError(f"the ClickHouse URL's {fault}") from None


def _options(query: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in query.split("&") if part]
    options = {name: unquote(value) for name, _, value in pairs if value}
    if len(options) < len(pairs) or options.keys() - {*_FILES, "cluster"}:
        raise ForewarnError(
            "the ClickHouse URL's options are ca, cert, key and cluster, each once and with a "
            "value. In a password, write ? as %3F"
        )
    if not re.fullmatch(r"[\w.-]+", options.get("cluster", "none")):
        raise ForewarnError("a cluster's name has only letters, digits, dots, `_` and `-`")
    return options
