"""The tokens with which clients sign in by OAUTHBEARER: OAuth's client credentials, or AWS IAM."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct

from forewarn.schemas.errors import ForewarnError

TOKEN_SECONDS = 5
"""How long the token server may take."""


class NoToken(ForewarnError):
    """None could be had."""


class Token(NamedTuple):
    value: str
    expires: float


class TokenSource(ABC):
    """All of a process's clients share one, from any thread."""

    def __init__(self, extensions: Mapping[str, str]) -> None:
        self.extensions = dict(extensions)
        """SASL's, by which some services are told the cluster or the identity pool."""
        self._lock = threading.Lock()
        self._token, self._renewal = Token("", 0), 0.0

    def get(self) -> Token:
        """A token is renewed halfway through its life, and serves on while that fails."""
        with self._lock:
            if (now := time.time()) >= self._renewal:
                try:
                    self._token = self._fetch()
                except NoToken:
                    if time.time() >= self._token.expires:
                        raise
                self._renewal = (now + self._token.expires) / 2
            return self._token

    @abstractmethod
    def _fetch(self) -> Token: ...


class _Granted(Struct):
    access_token: str
    expires_in: float = 300


class _Refusal(Struct):
    error: str


class ClientCredentials(TokenSource):
    def __init__(
        self, url: str, client: str, secret: str, scope: str | None, extensions: Mapping[str, str]
    ) -> None:
        super().__init__(extensions)
        self._url, self._login = url, (client, secret)
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})

    def _fetch(self) -> Token:
        import httpx2

        asked = time.time()
        try:
            reply = httpx2.post(self._url, data=self._form, auth=self._login, timeout=TOKEN_SECONDS)
            if reply.is_success:
                granted = msgspec.json.decode(reply.content, type=_Granted, strict=False)
                return Token(granted.access_token, asked + granted.expires_in)
            cause = f"refused: {msgspec.json.decode(reply.content, type=_Refusal).error[:100]}"
        except httpx2.HTTPError as error:
            cause = f"cannot be reached: {error}"
        except ValueError:
            cause = f"answered {reply.status_code}, without a token"
        raise NoToken(f"Kafka's token server {self._url} {cause}")


class MskIam(TokenSource):
    """Signs a token with the credentials that the AWS SDK finds."""

    def __init__(self, region: str) -> None:
        super().__init__({})
        self._region = region

    def _fetch(self) -> Token:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise NoToken("IAM needs the extra `aws`: pip install 'forewarn[aws]'") from None
        try:
            value, milliseconds = MSKAuthTokenProvider.generate_auth_token(self._region)
        except Exception as error:  # with no credentials, it fails on an attribute of None
            raise NoToken(f"AWS gave no credentials for Kafka: {error}") from None
        return Token(value, milliseconds / 1000)
