"""The JSON values in a file: one a line, in a document, or as the rows of a Parquet table."""

import codecs
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from forewarn.schemas import limits, shape
from forewarn.schemas.formats.messages import is_message
from forewarn.schemas.payloads import Malformed, json_faults, parse_json, shortened

SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
# AFTraj-2K keeps its list of test runs beside the runs.
_NOT_RUNS = ("splits_test.json",)
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
_SPACE = re.compile(r"[\s\ufeff]*")
_PARQUET_ROWS = 64


class Record(NamedTuple):
    place: str
    """Where in its file, for a message: "line 3", or nothing for the whole file."""
    value: Any
    """A Malformed where a line is not JSON."""
    alone: bool = False
    """The file holds no other."""


def files_in(folder: Path, on_fault: Callable[[OSError], None]) -> Iterator[Path]:
    """At any depth and in order of name, without the hidden ones."""
    for parent, folders, names in os.walk(folder, onerror=on_fault):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and name[0] != "." and name not in _NOT_RUNS:
                yield Path(parent, name)


def read_records(path: Path) -> Iterator[Record]:
    """One for each run. Raises Malformed or OSError where the rest of the file is unreadable."""
    with path.open("rb") as file:
        start = file.peek(4)[:4]
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start:
            raise Malformed("it is UTF-16: save it as UTF-8")
        yield from _rows(file) if start == b"PAR1" else _runs(_values(file))


def _runs(values: Iterator[Record]) -> Iterator[Record]:
    head = list(itertools.islice(values, 2))
    if head and is_message(head[0].value):
        yield _conversation(itertools.chain(head, values))
        return
    alone = len(head) == 1
    for place, value, _ in itertools.chain(head, values):
        if isinstance(value, list) and not (value and is_message(value[0])):
            for number, item in enumerate(value, 1):
                yield Record(f"item {number}" if alone else f"{place}, item {number}", item)
        else:
            yield Record(place, value, alone)


def _conversation(records: Iterable[Record]) -> Record:
    """One message a line."""
    messages: list[Any] = []
    size = values = 0
    for record in records:
        if isinstance(record.value, Malformed):
            return record
        with json_faults():
            text = json.dumps(record.value).encode()
        if (size := size + len(text)) > limits.RUN_LINE_BYTES:
            raise Malformed(f"its conversation is longer than {limits.RUN_LINE_BYTES:,} bytes")
        if (values := values + shape.count_values(text)) > limits.RUN_VALUES:
            raise Malformed(f"its conversation has more than {limits.RUN_VALUES:,} JSON values")
        if len(messages) == limits.TURNS_PER_RUN:
            raise Malformed(f"its conversation has more than {limits.TURNS_PER_RUN:,} turns")
        messages.append(record.value)
    return Record("", messages, alone=True)


def _values(file: io.BufferedReader) -> Iterator[Record]:
    lines = _lines(file)
    head = list(itertools.islice(lines, 2))
    if head and _is_document([line for _, line in head]):
        # Blank lines keep their places, so that a fault names the right line.
        text = b"\n" * (head[0][0] - 1) + head[0][1]
        for number, line in head[1:]:
            text += b"\n" * (number - head[0][0]) + line + b"\n"
        yield from _documents(text + file.read(limits.RUN_LINE_BYTES + 1))
        return
    for number, line in itertools.chain(head, lines):
        try:
            value = parse_json(line, limits.RUN_VALUES)
        except Malformed as cause:
            value = cause
        yield Record(f"line {number}", value)


def _lines(file: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    for number, raw in enumerate(iter(lambda: file.readline(limits.RUN_LINE_BYTES + 1), b""), 1):
        if len(raw) > limits.RUN_LINE_BYTES:
            raise Malformed(f"line {number} is longer than {limits.RUN_LINE_BYTES:,} bytes")
        if line := raw.removeprefix(codecs.BOM_UTF8).strip():
            yield number, line


def _is_document(head: list[bytes]) -> bool:
    """Whether the first line only opens a value, and is not a broken line among good ones."""
    first, second = head[0], head[-1]
    if first.startswith(b"["):
        return not first.endswith(b"]")
    if not first.startswith(b"{") or len(head) == 1:
        return False
    return second.startswith((b'"', b"}")) or (first.endswith(b"[") and b'"run_id"' not in second)


def _documents(content: bytes) -> Iterator[Record]:
    """Several may follow each other, as `cat` and `jq` leave them."""
    too_long = len(content) > limits.RUN_LINE_BYTES
    if too_long or shape.holds_more(content, limits.RUN_VALUES):
        most = f"{limits.RUN_LINE_BYTES:,} bytes" if too_long else f"{limits.RUN_VALUES:,} values"
        raise Malformed(
            f"it is a JSON document of more than {most}: "
            "put one run on a line, as `jq -c '.[]'` does"
        )
    with json_faults():
        text = content.decode()
    at, counted, line = 0, 0, 1
    while (space := _SPACE.match(text, at)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        with json_faults():
            value, at = _DECODER.raw_decode(text, start)
        yield Record(f"line {line}", value)


def _rows(file: io.BufferedReader) -> Iterator[Record]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        table = ParquetFile(file)
        batches = table.iter_batches(_rows_at_once(table.metadata), use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield Record(f"row {number}", msgspec.to_builtins(row))
    except (pyarrow.ArrowException, OSError, ValueError, TypeError, OverflowError) as error:
        raise Malformed(f"not a readable Parquet file: {shortened(str(error))}") from None


def _rows_at_once(metadata: Any) -> int:
    """As many as fit a line's limit together, going by each group's mean.

    Asking for a damaged column's own metadata would abort the process.
    """
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    size = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
    if size > limits.RUN_LINE_BYTES:
        raise Malformed(f"its rows are longer than {limits.RUN_LINE_BYTES:,} bytes")
    return min(_PARQUET_ROWS, limits.RUN_LINE_BYTES // max(int(size), 1))
