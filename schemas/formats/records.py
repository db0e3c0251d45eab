"""The JSON values in a file: one a line, in documents, in Parquet or in Inspect's archive."""

import codecs
import io
import itertools
import json
import re
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec

from forewarn.schemas import json_values, limits
from forewarn.schemas.formats.documents import CHUNK_BYTES, Scanner
from forewarn.schemas.messages.reader import is_message
from forewarn.schemas.messages.values import first
from forewarn.schemas.payloads import Malformed, json_faults, parse_json, shortened, well_formed

_PARQUET_ROWS = 64
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")
_INSPECT = re.compile(r'\{\s*"version":\s*\d+,\s*"status":\s*"\w+",\s*"eval":')
_INSPECT_OPENING = 200


class Record(NamedTuple):
    place: str
    """Where in its file, for a message: "line 3", or nothing for the whole file."""
    value: Any
    """A Malformed where a line is not JSON."""
    alone: bool = False
    """The file holds no other."""


def open_file(path: Path) -> io.TextIOWrapper:
    """Lines may end in any way. Latin-1 keeps each byte, so a badly encoded one costs no other."""
    return path.open(buffering=CHUNK_BYTES, encoding="latin-1")


def read_records(text: io.TextIOWrapper) -> Iterator[Record]:
    """A list of messages is one, and another array one for each item.

    Raises Malformed or OSError where the rest of the file is unreadable.
    """
    start = (file := cast(io.BufferedReader, text.buffer)).peek()
    if start.startswith(b"PAR1"):
        return _rows(file)
    if start.startswith(b"PK\x03\x04"):
        return _samples(file)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:4]:
        raise Malformed("it is UTF-16, or no text: save it as UTF-8")
    return _runs(_values(text, start))


def _runs(values: Iterator[Record]) -> Iterator[Record]:
    head = list(itertools.islice(values, 2))
    if head and is_message(head[0].value):
        yield _conversation(itertools.chain(head, values))
        return
    alone = len(head) == 1 and head[0].place.startswith("line")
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
        if (values := values + json_values.count_values(text)) > limits.RUN_VALUES:
            raise Malformed(f"its conversation has more than {limits.RUN_VALUES:,} JSON values")
        if len(messages) == limits.TURNS_PER_RUN:
            raise Malformed(f"its conversation has more than {limits.TURNS_PER_RUN:,} turns")
        messages.append(record.value)
    return Record("", messages, alone=True)


def _values(file: io.TextIOWrapper, start: bytes) -> Iterator[Record]:
    opening = start.removeprefix(codecs.BOM_UTF8).lstrip()
    is_long_array = opening[:1] == b"[" and len(start) == CHUNK_BYTES and b"\n" not in opening
    if is_long_array or _INSPECT.match(opening[:_INSPECT_OPENING].decode(errors="replace")):
        yield from _documents(Scanner(file))
        return
    lines = _lines(file)
    head = list(itertools.islice(lines, 2))
    if head and _is_document([line for _, line in head]):
        # Blank lines keep their places, so that a fault names the right line.
        text = b"\n" * (head[0][0] - 1) + head[0][1]
        for number, line in head[1:]:
            text += b"\n" * (number - head[0][0]) + line + b"\n"
        yield from _documents(Scanner(file, text))
        return
    for number, line in itertools.chain(head, lines):
        try:
            value = _parse(line)
        except Malformed as cause:
            value = cause
        yield Record(f"line {number}", value)


def _parse(text: bytes) -> Any:
    value = parse_json(text, limits.RUN_VALUES)
    with json_faults():
        return well_formed(value) if _SURROGATE.search(text) else value


def _lines(file: io.TextIOWrapper) -> Iterator[tuple[int, bytes]]:
    for number, raw in enumerate(iter(lambda: file.readline(limits.RUN_LINE_BYTES + 1), ""), 1):
        if len(raw) > limits.RUN_LINE_BYTES:
            raise Malformed(f"line {number} is longer than {limits.RUN_LINE_BYTES:,} bytes")
        if line := raw.encode("latin-1").removeprefix(codecs.BOM_UTF8).strip():
            yield number, line


def _is_document(head: list[bytes]) -> bool:
    """Whether the first line only opens a value, and is not a broken line among good ones."""
    first, second = head[0], head[-1]
    if first.startswith(b"["):
        return not first.endswith(b"]")
    if not first.startswith(b"{") or len(head) == 1:
        return False
    return second.startswith((b'"', b"}")) or (first.endswith(b"[") and b'"run_id"' not in second)


def _documents(scanner: Scanner) -> Iterator[Record]:
    """Several may follow each other, as `cat` and `jq` leave them."""
    for count in itertools.count():
        if not (opening := scanner.ahead(_INSPECT_OPENING)):
            return
        place = f"line {scanner.line}"
        if _INSPECT.match(opening):
            yield from _inspect_log(scanner, place)
        elif opening[0] == "[" and not is_message(scanner.first_item()):
            for number, item in enumerate(scanner.items(), 1):
                yield Record(f"{place}, item {number}" if count else f"item {number}", item)
        else:
            yield Record(place, scanner.value())


def _inspect_log(scanner: Scanner, place: str) -> Iterator[Record]:
    """As a log for each sample, since all of them may not fit into memory."""
    log, number = {}, 0
    for name in scanner.names():
        if name == "eval":
            log = {"eval": scanner.value(), "plan": None}
        elif name == "samples" and scanner.ahead() == "[":
            for number, sample in enumerate(scanner.items(), 1):
                yield Record(f"sample {number}", log | {"samples": [sample]})
        elif scanner.ahead() == "[":
            deque(scanner.items(), maxlen=0)
        else:
            scanner.value()
    if not number:
        yield Record(place, log)


def _samples(file: io.BufferedReader) -> Iterator[Record]:
    """Of a `.eval` file. One that is still being written has a journal, and no header yet."""
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    def member(name: str) -> Any:
        with archive.open(name) as content:
            if len(text := content.read(limits.RUN_LINE_BYTES + 1)) > limits.RUN_LINE_BYTES:
                raise Malformed(f"its {name} is longer than {limits.RUN_LINE_BYTES:,} bytes")
        return _parse(text)

    try:
        with zipfile.ZipFile(file) as archive:
            names = dict.fromkeys(archive.namelist())
            header = next((n for n in ("header.json", "_journal/start.json") if n in names), None)
            if header is None:
                raise Malformed("it is a zip archive, and not Inspect's: unpack it")
            log = {"eval": first(member(header), "eval"), "plan": None}
            samples = [n for n in names if n.startswith("samples/") and n.endswith(".json")]
            for name in samples:
                yield Record(shortened(name), log | {"samples": [member(name)]})
            if not samples:
                yield Record("", log)
    except (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, RuntimeError, ValueError) as error:
        if isinstance(error, Malformed):
            raise
        raise Malformed(f"not a readable zip archive: {shortened(str(error))}") from None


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
