"""CSV as a spreadsheet saves it."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from forewarn.schemas import limits
from forewarn.schemas.errors import ForewarnError

_SEPARATORS = ",;\t|"
# A spreadsheet writes its booleans in its own language.
_TRUE = ("true", "yes", "y", "t", "1", "1.0", "1,0", "wahr", "vrai", "verdadero", "vero")
_FALSE = ("false", "no", "n", "f", "0", "0.0", "0,0", "falsch", "faux", "falso")
_TRUTH = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
# Three zeros after the mark could be a thousand.
_WHOLE = re.compile(r"\+?[0-9]{1,15}([.,]00?|([.,][0-9]{1,15})?[eE]\+?[0-9]{1,2})?")
_ROUNDED_ID = re.compile(r"[0-9][.,][0-9]+E\+[0-9]+")
_QUOTED_CHARACTERS = 60


class BadRow(Exception):
    """Its arguments are the line's number and the cause."""


class NoHeader(BadRow):
    """No row names the required columns."""


class Row(NamedTuple):
    """A row's cells by column, without surrounding spaces. An empty cell is absent."""

    line: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        if column not in self.cells:
            raise BadRow(self.line, f"`{column}` is missing")
        return self.cells[column]

    def name(self, column: str) -> str:
        if _ROUNDED_ID.fullmatch(text := self.text(column)):
            raise self.refusal(column, "saved as text, or a spreadsheet rounds it")
        return text

    def truth(self, column: str) -> bool:
        if (value := _TRUTH.get(self.text(column).lower())) is None:
            raise self.refusal(column, "true or false")
        return value

    def whole(self, column: str) -> int:
        text = self.text(column)
        if _WHOLE.fullmatch(text) and (value := float(text.replace(",", "."))).is_integer():
            return int(value)
        raise self.refusal(column, "a whole number from 0, without a thousands mark")

    def share(self, column: str) -> float:
        """No share reaches a thousand, so a comma can only be the decimal mark."""
        text = self.text(column).replace(",", ".")
        with contextlib.suppress(ValueError):
            value = float(text[:-1].strip() + "e-2" if text.endswith("%") else text)
            if 0 <= value <= 1:
                return value
        raise self.refusal(column, "a number from 0 to 1")

    def refusal(self, column: str, wanted: str) -> BadRow:
        return BadRow(self.line, f"`{column}` must be {wanted}, got {quoted(self.cells[column])}")


def quoted(cell: str) -> str:
    return f'"{cell[:_QUOTED_CHARACTERS]}{"…" if len(cell) > _QUOTED_CHARACTERS else ""}"'


@contextlib.contextmanager
def naming_line(path: Path, unit: str = "line") -> Iterator[None]:
    """Turns a BadRow into the error that users see."""
    try:
        yield
    except BadRow as bad:
        raise ForewarnError(f"{path}, {unit} {bad.args[0]}: {bad.args[1]}") from None


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """Lazily. Call it inside `naming_line`."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from table_rows(_lines(file), required, optional)
    except OSError as error:
        raise ForewarnError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ForewarnError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from None


def table_rows(
    lines: Iterable[str],
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    ragged: bool = False,
) -> Iterator[Row]:
    """The header is the first row that names the required columns, so a title may stand above it.

    Unless `ragged`, a row wider than the header is refused: its cells may have slipped.
    """
    remaining = iter(lines)
    head = list(itertools.islice(remaining, limits.TABLE_TITLE_LINES))
    start, separator, names = _header(head, required)
    wanted = [(at, name) for at, name in enumerate(names) if name in (*required, *optional)]
    if twice := [name for _, name in wanted if names.count(name) > 1]:
        raise BadRow(start, f"two columns are called `{twice[0]}`")
    rows = _cells(itertools.chain(head[start - 1 :], remaining), separator, start)
    key, key_name = wanted[0]
    for count, (line, cells) in enumerate(rows):
        if count > limits.TABLE_ROWS:
            raise BadRow(line, f"more than the limit of {limits.TABLE_ROWS:,} rows")
        if not ragged and any(cells[len(names) :]):
            raise BadRow(
                line, f"more cells than the header has: quote one that holds {separator!r}"
            )
        cells += [""] * (len(names) - len(cells))
        # The header comes again where files were joined.
        if _name(cells[key]) != key_name or any(_name(cells[at]) != name for at, name in wanted):
            yield Row(line, {name: cells[at] for at, name in wanted if cells[at]})


def _header(head: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(head, 1):
        for separator in _SEPARATORS:
            with contextlib.suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if set(required) <= set(names := [_name(cell) for cell in cells]):
                    return number, separator, names
    columns = f"{', '.join(required[:-1])} and {required[-1]}"
    raise NoHeader(1, f"expected a CSV header with {columns}")


def _name(cell: str) -> str:
    return "_".join(cell.lstrip("\ufeff").lower().replace("-", " ").split())


def _cells(lines: Iterable[str], separator: str, first: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise BadRow(line, f"not CSV: {error}. Look at its quotes") from None


def _lines(file: TextIO) -> Iterator[str]:
    most = limits.TABLE_LINE_CHARACTERS
    for number, line in enumerate(iter(lambda: file.readline(most + 1), ""), 1):
        if len(line) > most:
            raise BadRow(number, f"longer than the limit of {most:,} characters")
        if "\0" in line:  # UTF-16 without a mark decodes to this
            raise UnicodeError
        yield line
