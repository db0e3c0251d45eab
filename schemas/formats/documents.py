"""JSON that is not a value a line. A long array is read an item at a time."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from forewarn.schemas import json_values, limits
from forewarn.schemas.payloads import Malformed, json_faults, well_formed

CHUNK_BYTES = 2**20

_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
_SPACE = re.compile(r"[\s\ufeff]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_TOKEN = 32
"""A fault or a number this near the end of what is read may only be cut short."""


class Scanner:
    """Holds one value and a little more of a file."""

    def __init__(self, file: io.TextIOWrapper, start: bytes = b"") -> None:
        self._file, self._decoder = file, codecs.getincrementaldecoder("utf-8")()
        self._text, self._at, self._ended = "", 0, False
        self._line, self._counted = 1, 0
        self._read(start)

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def ahead(self, characters: int = 1) -> str:
        """What follows the blanks, or nothing at the file's end."""
        while True:
            self._at = space.end() if (space := _SPACE.match(self._text, self._at)) else self._at
            if self._ended or self._at + characters <= len(self._text):
                return self._text[self._at : self._at + characters]
            self._read()

    def value(self) -> Any:
        self.ahead()
        value, self._at = self._decode(0)
        return value

    def first_item(self) -> Any:
        """Of the array that is ahead, which stays there."""
        rest = self.ahead(1_000)[1:]
        return (
            self._decode(1 + len(rest) - len(rest.lstrip()))[0]
            if rest.lstrip()[:1] == "{"
            else None
        )

    def items(self) -> Iterator[Any]:
        """Of the array that is ahead."""
        return (self.value() for _ in self._places("[", "]"))

    def names(self) -> Iterator[Any]:
        """Of the object that is ahead. After each, the caller reads its value."""
        for _ in self._places("{", "}"):
            name = self.value()
            self._expect(":")
            yield name

    def _places(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self.ahead() != closing:
            yield
            while self.ahead() != closing:
                self._expect(",")
                yield
        self._at += 1

    def _expect(self, mark: str) -> None:
        if self.ahead() != mark:
            raise Malformed(f"not JSON: Expecting {mark!r}: line {self.line}")
        self._at += 1

    def _decode(self, skip: int) -> tuple[Any, int]:
        while True:
            sure = len(self._text) - (-1 if self._ended else _LONGEST_TOKEN)
            with json_faults():
                try:
                    value, end = _DECODER.raw_decode(self._text, self._at + skip)
                except json.JSONDecodeError as error:
                    if self._ended or (error.pos < sure and "Unterminated" not in error.msg):
                        line = self.line + self._text.count("\n", self._at, error.pos)
                        raise ValueError(f"{error.msg}: line {line}") from None
                else:
                    if end < sure:
                        is_odd = _SURROGATE.search(self._text, self._at, end)
                        return well_formed(value) if is_odd else value, end
            self._read()

    def _read(self, start: bytes = b"") -> None:
        """Half as much again each time, so that a long value costs time in proportion."""
        self._line, kept = self.line, self._text[self._at :]
        if (room := limits.RUN_LINE_BYTES - len(kept) - len(start)) <= 0:
            raise _too_large(f"{limits.RUN_LINE_BYTES:,} bytes")
        more = self._file.read(min(room, max(CHUNK_BYTES, len(kept) // 2))).encode("latin-1")
        with json_faults():
            self._text = kept + self._decoder.decode(start + more, final=not more)
        self._at, self._counted, self._ended = 0, 0, not more
        is_long = len(self._text) > limits.RUN_VALUES
        if is_long and json_values.holds_more(self._text.encode(), limits.RUN_VALUES):
            raise _too_large(f"{limits.RUN_VALUES:,} values")


def _too_large(most: str) -> Malformed:
    return Malformed(
        f"it is a JSON document of more than {most}: put one run on a line, as `jq -c '.[]'` does"
    )
