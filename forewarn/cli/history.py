"""How a command reads history, wherever its flags say that it is."""

import asyncio
import contextlib
import functools
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forewarn.schemas.errors import ForewarnError

if TYPE_CHECKING:
    from forewarn.history.attempts import Ask, Attempt
    from forewarn.history.period import Period
    from forewarn.settings import Settings


def read_history(
    sql: str, config: Path | None, flags: Mapping[str, Any], *, types: bool = False
) -> bytes:
    """As `history.query.query` answers. `flags` are `url`, `data` and `clickhouse`."""
    with only_reading(history_settings(config, flags), types=types) as ask:
        return ask(sql)


def only_reading(
    settings: "Settings", *, types: bool = False
) -> contextlib.AbstractContextManager["Ask"]:
    """As `asking`, for a command that a signal may end at once."""
    for number in (signal.SIGINT, signal.SIGTERM):  # Python's handler would wait for chDB's answer
        signal.signal(number, signal.SIG_DFL)
    return asking(settings, types=types)


def history_settings(config: Path | None, flags: Mapping[str, Any]) -> "Settings":
    from forewarn.settings import load_settings

    if len(given := [f"--{name}" for name in ("url", "data", "clickhouse") if flags[name]]) > 1:
        raise ForewarnError(f"{' and '.join(given)} name different histories: pass one")
    return load_settings(config, flags)


@contextlib.contextmanager
def asking(settings: "Settings", *, types: bool = False) -> Iterator[Callable[[str], bytes]]:
    """For a command with many queries."""
    from forewarn.history.query import query

    if url := settings.url:
        yield lambda sql: asyncio.run(_ask(url, settings, sql, types))
    else:
        with settings.open_history(create=False) as history:
            yield functools.partial(query, history, types=types)


def attempts_in(ask: "Ask", fleets: Sequence[str], period: "Period") -> Iterator["Attempt"]:
    """Of every fleet if none is named. Raises if there are none."""
    from forewarn.history import attempts

    attempt = None
    for fleet in dict.fromkeys(fleets) or attempts.fleets(ask):
        for attempt in attempts.of_fleet(ask, fleet, period):
            yield attempt
    if attempt is None:
        raise no_such_runs(ask)


def no_such_runs(ask: "Ask") -> ForewarnError:
    from forewarn.history.attempts import fleets

    known = ", ".join(map(repr, fleets(ask)[:20])) or "none"
    return ForewarnError(f"history has no such runs. Its fleets: {known}")


async def _ask(url: str, settings: "Settings", sql: str, types: bool) -> bytes:
    from forewarn.client import connected

    async with connected(url, settings) as client:
        return await client.query(sql, types=types)
