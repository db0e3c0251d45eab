"""The log: JSON for a collector or lines for a person, and in neither a secret."""

import logging
import os
import sys
from collections.abc import Collection
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from forewarn.settings import Settings

# The libraries report each retry, with a traceback. What matters of that reaches us as an error.
_HEARD = ("forewarn", "asyncio", "aiohttp.server")
_FAUST_SUBCLASSES = "forewarn.streams.worker.ownership.faust_driver"
_LINE = "%(asctime)s %(levelname)s %(name)s: %(message)s"

_HANDLER = logging.StreamHandler()


class Formatter(logging.Formatter):
    def __init__(self, settings: "Settings", roles: Collection[str], *, as_json: bool) -> None:
        from forewarn.schemas.masking import SECRETS

        super().__init__(_LINE)
        self._masks = settings.masking, SECRETS
        self._secrets = sorted(settings.secrets, key=len, reverse=True)
        self._process = {"roles": ",".join(roles), "pid": os.getpid()} if as_json else None

    def format(self, record: logging.LogRecord) -> str:
        if self._process is None:
            return self._clean(super().format(record))
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._clean(record.getMessage()),
            **self._process,
        }
        if record.exc_info:
            entry["exception"] = self._clean(self.formatException(record.exc_info))
        return msgspec.json.encode(entry).decode()

    def _clean(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        for mask in self._masks:
            text = mask.text(text)
        return text


def begin(*, verbose: bool) -> None:
    _HANDLER.setStream(sys.stderr)
    if not verbose:
        _HANDLER.filters = [lambda r: r.name.startswith(_HEARD) and r.name != _FAUST_SUBCLASSES]
    level = logging.INFO if verbose else logging.WARNING
    logging.basicConfig(level=level, format=_LINE, handlers=[_HANDLER])


def for_roles(settings: "Settings", roles: Collection[str]) -> None:
    as_json = (settings.log_format or ("text" if sys.stderr.isatty() else "json")) == "json"
    _HANDLER.setFormatter(Formatter(settings, roles, as_json=as_json))
    logging.captureWarnings(True)
