"""What the lists share: typed rows, and pages that a cursor continues, newest first.

A cursor holds the sort key of a page's last row, so rows that arrive meanwhile shift no page.
"""

import base64
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from forewarn.history.query import own_query, text_literal
from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import to_moment

_T = TypeVar("_T")

PAGE_ROWS = 50
MOST_ROWS = 200

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PLAIN = re.compile(r"[A-Za-z0-9_.-]*")

Key = Sequence[str | int | datetime]


class BadFilter(ForewarnError):
    """A list was asked for something that it cannot mean."""


class Paging(Struct, kw_only=True, forbid_unknown_fields=True):
    limit: Annotated[int, Meta(ge=1, le=MOST_ROWS)] = PAGE_ROWS
    cursor: Annotated[str, Meta(max_length=8_192)] | None = None


class Page(Struct, Generic[_T]):
    """`next` is the `cursor` of the page that follows, and null on the last."""

    items: list[_T]
    next: str | None


def select(history: History, kind: type[_T], sql: str) -> list[_T]:
    return msgspec.json.Decoder(kind).decode_lines(own_query(history, sql))


def literal(value: str | int | datetime) -> str:
    if isinstance(value, datetime):
        microseconds = (to_moment(value) - _EPOCH) // timedelta(microseconds=1)
        return f"fromUnixTimestamp64Micro({microseconds}, 'UTC')"
    if isinstance(value, int):
        return str(value)
    # ClickHouse takes a while over each function, and a page names hundreds of ids.
    return f"'{value}'" if _PLAIN.fullmatch(value) else text_literal(value)


def among(columns: str, keys: Iterable[Key]) -> str:
    """SQL for: these columns hold one of these keys."""
    listed = ", ".join({_tuple(key) for key in keys})
    return f"({columns}) IN ({listed})" if listed else "0"


def standing(table: str, where: str) -> str:
    """SQL for the first copy of each record. FINAL is several times slower on scattered keys."""
    copies = f"SELECT * FROM {table} WHERE {where} ORDER BY precedence DESC"
    return f"{copies} LIMIT 1 BY fleet, run_id, attempt, id"


def before(columns: str, key: Key | None) -> str:
    """SQL for the rows that follow a key. The first column is a time, which an index can use."""
    if key is None:
        return "1"
    return f"{columns.partition(',')[0]} <= {literal(key[0])} AND ({columns}) < {_tuple(key)}"


def descending(columns: str) -> str:
    return ", ".join(f"{name} DESC" for name in columns.split(", "))


def clipped(column: str, characters: int) -> str:
    """SQL for the start of a text, with an ellipsis if there is more."""
    start = f"leftUTF8({column}, {characters})"
    return f"concat({start}, if(length({start}) < length({column}), '…', ''))"


def write_cursor(key: Key) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(key)).rstrip(b"=").decode()


def read_cursor(cursor: str | None, shape: Any) -> Key | None:
    if cursor is None:
        return None
    try:
        key: Key = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=shape)
        literal(key[0])
    except (ValueError, RecursionError, OverflowError):
        raise BadFilter("`cursor` is not one that this list gave out") from None
    return key


def _tuple(key: Key) -> str:
    return f"({', '.join(map(literal, key))})"


def of_fleet(fleet: str | None) -> str:
    return "1" if fleet is None else f"fleet = {literal(fleet)}"
