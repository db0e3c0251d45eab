"""The records that were refused, newest first."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from forewarn.history import paging
from forewarn.history.paging import Page, Paging, clipped, select
from forewarn.history.store import History
from forewarn.schemas.records import DeadLetter

CHARACTERS = 2_000

_ORDER = "time, id"


class ListedDeadLetter(Struct, kw_only=True):
    """`key` and `value` are read as UTF-8, and cut at 2,000 characters. `size` is in bytes."""

    id: str
    time: datetime
    cause: str
    topic: str
    partition: int
    offset: int
    key: str
    value: str
    size: int


class DeadLetterCount(Struct):
    total: int
    recent: int
    """Of the last 24 hours."""


def count_dead_letters(history: History) -> DeadLetterCount:
    recent = "uniqExactIf(id, time > now() - INTERVAL 1 DAY) AS recent"
    sql = f"SELECT uniqExact(id) AS total, {recent} FROM private_dead_letters"
    return select(history, DeadLetterCount, sql)[0]


def list_dead_letters(history: History, asked: Paging) -> Page[ListedDeadLetter]:
    after = paging.read_cursor(asked.cursor, tuple[datetime, str])
    order = f"ORDER BY {paging.descending(_ORDER)}"
    key, value = (clipped(f"toValidUTF8(d.{name})", CHARACTERS) for name in ("key", "value"))
    found = select(
        history,
        ListedDeadLetter,
        f"SELECT id, time, cause, topic, `partition`, `offset`, {key} AS key, {value} AS value,"
        " size FROM dead_letters AS d WHERE id IN ("
        f"SELECT id FROM dead_letters WHERE {paging.before(_ORDER, after)} {order}"
        f" LIMIT {asked.limit + 1}) {order}",
    )
    letters = found[: asked.limit]
    more = found[asked.limit :]
    return Page(letters, paging.write_cursor((letters[-1].time, letters[-1].id)) if more else None)


def find_dead_letters(history: History, ids: Sequence[str]) -> list[DeadLetter]:
    """Whole, and oldest first. An id that history does not have is left out."""
    where = paging.among("id", ((one,) for one in ids))
    sql = f"SELECT * FROM private_dead_letters FINAL WHERE {where} ORDER BY {_ORDER}"
    return select(history, DeadLetter, sql)
