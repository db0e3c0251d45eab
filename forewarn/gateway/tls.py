"""The certificate that a process serves HTTPS and gRPC with."""

import ssl
from pathlib import Path
from typing import NamedTuple

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.files import read_text


class Certificate(NamedTuple):
    chain: Path
    key: Path

    def context(self) -> ssl.SSLContext:
        def password() -> str:  # or OpenSSL would ask the terminal
            raise ForewarnError(f"{self.key} has a passphrase: give `tls_key` a key without one")

        self.pair()  # which names a file that cannot be read
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.chain, self.key, password)
        except ssl.SSLError:
            raise ForewarnError(
                f"{self.chain} and {self.key} must be a certificate and its key, in PEM"
            ) from None
        return context

    def pair(self) -> tuple[bytes, bytes]:
        """As gRPC takes them."""
        return read_text(self.key).encode(), read_text(self.chain).encode()


def certificate(chain: str | None, key: str | None) -> Certificate | None:
    if chain and key:
        return Certificate(Path(chain).expanduser(), Path(key).expanduser())
    if chain or key:
        raise ForewarnError("TLS needs both `tls_cert` and `tls_key`")
    return None
