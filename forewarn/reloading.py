"""Takes up edits of the settings file while the roles run."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.files import read_text
from forewarn.settings import Settings, load_settings
from forewarn.streams import metrics

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
_RELOADED = ("fleets", "webhooks")


class Reloader:
    """Made before the settings are first loaded, so that it misses no edit."""

    def __init__(self, config: Path, flags: Mapping[str, Any]) -> None:
        self._config = config
        self._flags = flags
        # A pipe, as the shell's <(...) makes, can be read only once.
        self._tried = self._text() if config.is_file() else None

    async def watch(self, started_with: Settings, adopt: Callable[[Settings], None]) -> None:
        """An edit counts once it has stood for two looks, since a half-written file may parse."""
        before = self._tried
        while self._tried is not None:
            await asyncio.sleep(LOOK_SECONDS)
            text = await asyncio.to_thread(self._text)
            if text == before != self._tried:
                self._tried = text
                try:
                    edited = await asyncio.to_thread(self._load, text)
                except ForewarnError as error:
                    metrics.RELOADS.labels("refused").inc()
                    log.error("the old settings stand: %s", error)
                else:
                    adopt(edited)
                    metrics.RELOADS.labels("taken").inc()
                    _report(started_with, edited)
            before = text

    def _text(self) -> str:
        with contextlib.suppress(ForewarnError):
            return read_text(self._config)
        return ""

    def _load(self, text: str) -> Settings:
        edited = load_settings(self._config, self._flags)
        if not text.strip():
            raise ForewarnError(f"{self._config} is empty, which is taken for a failed write")
        return edited


def _report(started_with: Settings, edited: Settings) -> None:
    changed = [
        name
        for name in Settings.__struct_fields__
        if name not in _RELOADED and getattr(started_with, name) != getattr(edited, name)
    ]
    modes = ", ".join(f"{fleet!r} {policy.mode}" for fleet, policy in edited.fleets.items())
    later = f". A restart is needed for {', '.join(changed)}" if changed else ""
    log.warning("the settings are reloaded: %s%s", modes or "every fleet is in shadow mode", later)
