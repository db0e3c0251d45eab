"""A report that is one query and one table."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from forewarn.history.period import Period
from forewarn.training.drift import Estimate

Row = dict[str, Any]
_S = TypeVar("_S", bound=Struct, covariant=True)


class Report(NamedTuple, Generic[_S]):
    summary: str
    sql: Callable[[str | None, Period], str]
    kind: type[_S]
    completed: Callable[[list[Row]], Iterable[Row]]
    """Adds the columns that the query's rows lack."""

    def rows(self, lines: bytes) -> list[_S]:
        """Of the query's answer."""
        found = self.completed(msgspec.json.Decoder().decode_lines(lines))
        return [msgspec.convert(row, self.kind) for row in found]


def each(estimated: Callable[[Row], Row]) -> Callable[[list[Row]], Iterable[Row]]:
    return lambda rows: (row | estimated(row) for row in rows)


def columns(name: str, found: Estimate | None, prefix: str = "") -> Row:
    """An estimate as its value, `low` and `high`."""
    names = name, f"{prefix}low", f"{prefix}high"
    return dict(zip(names, found or (None, None, None), strict=True))
