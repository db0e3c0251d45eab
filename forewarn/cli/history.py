"""How a command reads history, wherever its flags say that it is."""

import asyncio
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forewarn.schemas.errors import ForewarnError


def read_history(sql: str, config: Path | None, flags: Mapping[str, Any]) -> bytes:
    """One JSON object a line. `flags` are `url`, `data` and `clickhouse`."""
    from forewarn.history.query import query
    from forewarn.settings import load_settings

    if len(given := [f"--{name}" for name, value in flags.items() if value]) > 1:
        raise ForewarnError(f"{' and '.join(given)} name different histories: pass one")
    settings = load_settings(config, flags)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for chDB's answer
    if settings.url:
        return asyncio.run(_ask(settings.url, sql))
    with settings.open_history(create=False) as history:
        return query(history, sql)


async def _ask(url: str, sql: str) -> bytes:
    from forewarn.client import connected

    async with connected(url) as client:
        return await client.query(sql)
