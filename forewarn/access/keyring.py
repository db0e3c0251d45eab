"""The tokens that a process accepts now. It follows their file."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path

from prometheus_client import Gauge

from forewarn.access import token_file
from forewarn.access.grants import ANYONE, Denied, Grant
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.files import read_text

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5

BROKEN = Gauge("forewarn_token_file_broken", "1 while an edit of the token file is not taken up.")


class Keyring:
    """Only the lack of a path opens it. Nothing that happens to the file does."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._grants: dict[str, Grant] = {}
        self._text: str | None = None
        if path is not None:
            if path.exists() and not path.is_file():
                raise ForewarnError(f"the setting `tokens` must name a plain file, not {path}")
            self._take_up(path, read_text(path))

    @property
    def is_open(self) -> bool:
        return self._path is None

    @property
    def hashes(self) -> Iterable[str]:
        return self._grants.keys()

    def holder(self, secret: str) -> Grant:
        if self._path is None:
            return ANYONE
        if not secret:
            raise Denied("this needs a token, sent as `Authorization: Bearer SECRET`", 401)
        # How long the look-up takes says something of a hash, and nothing of a secret.
        if (grant := self._grants.get(token_file.digest(secret))) is None:
            raise Denied("the token is unknown, or was revoked", 401)
        return grant

    async def follow(self) -> None:
        """An edit counts once it has stood for two looks, since a half-written file may parse."""
        before = self._text
        while (path := self._path) is not None:
            await asyncio.sleep(LOOK_SECONDS)
            text, fault = await asyncio.to_thread(_look, path)
            if text == before != self._text:
                try:
                    if text is None:
                        raise ForewarnError(fault)
                    self._take_up(path, text)
                except ForewarnError as error:
                    self._text = text
                    BROKEN.set(1)
                    log.error("the old tokens stand: %s", error)
                else:
                    log.warning("the tokens are reloaded: %d are valid", len(self._grants))
            before = text

    def _take_up(self, path: Path, text: str) -> None:
        entries = token_file.parse(text, path)
        self._text, self._grants = text, {e.sha256: e.grant(name) for name, e in entries.items()}
        BROKEN.set(0)
        if not entries:
            log.warning("%s holds no token, so nobody is let in: see `forewarn token`", path)


def _look(path: Path) -> tuple[str | None, str]:
    """The text, or why there is none. A file that is gone holds no token."""
    try:
        return read_text(path) if path.is_file() else "", ""
    except (OSError, ForewarnError) as error:
        return None, str(error)
