"""From files in any known format to the fields of a run file's lines."""

import contextlib
import io
import itertools
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

import msgspec

from forewarn.schemas import limits
from forewarn.schemas.cuts import cut_to, json_size
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.formats.folders import Log
from forewarn.schemas.formats.names import Origin
from forewarn.schemas.formats.recognise import RUN_FILE, Format, Formats, OfEntries, OfRuns, OfSpans
from forewarn.schemas.formats.records import Record, open_file, read_records
from forewarn.schemas.formats.transcript import Fields
from forewarn.schemas.messages.reader import is_message
from forewarn.schemas.messages.values import fields_of
from forewarn.schemas.payloads import Malformed, shortened
from forewarn.schemas.wording import counted

if TYPE_CHECKING:
    from forewarn.schemas.formats.spans import SpanFiles

RECORDS_TO_TELL = 1_000
"""A file's format must show within so many of its first records."""
_KINDS_UNREAD = 1_000
_STEP_BYTES = limits.EVENT_BYTES - 4_096
_CUT = f"a step or a task of over {_STEP_BYTES:,} bytes, whose middle is cut"
_NO_RUN = "a run needs `steps`, an array, or `messages`"
_NO_FORMAT = "no known format fits"

Found = tuple[str, Fields]
"""A run, after where it is, for a message."""


class Reading:
    """Of one command's files. A bad run or file is skipped if `on_fault` returns."""

    def __init__(self, on_fault: Callable[[str], None], on_bytes: Callable[[int], None]) -> None:
        self.unread: dict[str, tuple[int, str]] = {}
        """By what was not understood, its count and the first file with it."""
        self._on_fault, self._on_bytes = on_fault, on_bytes
        self._formats = Formats()
        self._spans: SpanFiles | None = None
        self._agent_spans = 0

    def close(self) -> None:
        if self._spans:
            self._spans.close()

    def runs(self, logs: Iterable[Log]) -> Iterator[Found]:
        """Those that are made of spans come last."""
        for log in logs:
            yield from self._runs_of_log(log)
        yield from self._runs_of_spans()

    def _runs_of_log(self, log: Log) -> Iterator[Found]:
        unread: Counter[str] = Counter()
        try:
            yield from self._runs_in(log, Origin(log.name, "", unread))
        except Malformed as cause:
            self._on_fault(f"{log.path}: {cause}")
        except OSError as error:
            self._on_fault(f"cannot read {error.filename or log.path}: {error.strerror}")
        self._note(unread, str(log.path))

    def _runs_of_spans(self) -> Iterator[Found]:
        with _disk_faults():
            for path, run in self._spans.runs() if self._spans else ():
                if isinstance(run, str):
                    self._note(Counter([run]), path)
                elif isinstance(run, Malformed):
                    self._on_fault(f"{path}: {run}")
                else:
                    yield f"{path}, the run {run['run_id']}", dict(run)

    def _runs_in(self, log: Log, origin: Origin) -> Iterator[Found]:
        records = self._records(log)
        before: list[Record] = []
        for record in itertools.islice(records, RECORDS_TO_TELL):
            if found := self._formats.of(record.value):
                break
            before.append(record._replace(value=_outline(record.value)))
        else:
            return self._refuse(log, before, origin)
        records = self._objects(log, itertools.chain(before, [record], records))
        if isinstance(found, OfEntries):
            with _faults(found):
                for run in found.read((record.value for record in records), origin):
                    yield str(log.path), _fitted(run, origin)
            return None
        spans_before = self._agent_spans
        for place, value, alone in records:
            where = f"{log.path}, {place}" if place else str(log.path)
            try:
                for run in self._read(value, log, origin._replace(place="" if alone else place)):
                    yield where, run
            except Malformed as cause:
                self._on_fault(f"{where}: {cause}")
        if isinstance(found, OfSpans) and self._agent_spans == spans_before:
            origin.unread["a file of spans, none of which is an agent's"] += 1
        return None

    def _records(self, log: Log) -> Iterator[Record]:
        for path in log.files:
            with open_file(path) as file:
                done, raw = 0, cast(io.BufferedReader, file.buffer)
                for place, value, alone in read_records(file):
                    if isinstance(value, list) and value and is_message(value[0]):
                        value = {"messages": value}
                    if file.seekable():
                        self._on_bytes(max(0, raw.tell() - done))
                        done = max(done, raw.tell())
                    yield (
                        Record(place, value, alone)
                        if path == log.path
                        else Record(path.name, value)
                    )

    def _refuse(self, log: Log, records: list[Record], origin: Origin) -> None:
        """With one message, however many lines the file has."""
        values = (record.value for record in records if not isinstance(record.value, Malformed))
        if (value := next(values, records)) is records and records:
            place, cause, _ = records[0]
            more = f", and so for {counted(len(records) - 1, 'more line')}" if records[1:] else ""
            self._on_fault(f"{log.path}{f', {place}' if place else ''}: {cause}{more}")
        elif log.is_found:
            origin.unread["a file that is empty or of no known format, and is skipped"] += 1
        elif records:
            self._on_fault(f"{log.path}: {_NO_FORMAT}: it opens with {fields_of(value)}")
        else:
            self._on_fault(f"{log.path} holds no runs")

    def _objects(self, log: Log, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if isinstance(record.value, dict):
                yield record
            else:
                is_broken = isinstance(record.value, Malformed)
                cause = record.value if is_broken else "it is no JSON object, or array of messages"
                self._on_fault(f"{log.path}, {record.place}: {cause}")

    def _read(self, record: Fields, log: Log, origin: Origin) -> Iterator[Fields]:
        found = self._formats.of(record)
        if found is RUN_FILE:
            yield record
        elif isinstance(found, OfRuns):
            if any(isinstance(v, list) and len(v) > limits.TURNS_PER_RUN for v in record.values()):
                raise Malformed(f"more than the limit of {limits.TURNS_PER_RUN:,} turns")
            with _faults(found):
                runs = found.read(record, origin)
                yield from (
                    _fitted(r, origin) for r in ([runs] if isinstance(runs, dict) else runs)
                )
        elif isinstance(found, OfSpans):
            from forewarn.schemas.formats.spans import SpanFiles

            with _faults(found), _disk_faults():
                self._spans = self._spans or SpanFiles()
                self._agent_spans += self._spans.add(
                    found.read(record), str(log.path), origin.unread
                )
        elif "resourceMetrics" not in record:  # a collector writes all its signals to one file
            raise Malformed(f"{_NO_RUN}: {_NO_FORMAT} this")

    def _note(self, unread: Counter[str], path: str) -> None:
        for what, count in (+unread).items():
            what = what if what in self.unread or len(self.unread) < _KINDS_UNREAD else "more"
            before, first = self.unread.get(what, (0, path))
            self.unread[what] = before + count, first


def _outline(value: Any) -> Any:
    """As much as a message about it needs, since many such may have to be held."""
    if not isinstance(value, dict):
        return value if isinstance(value, Malformed) else None
    kind = {name: cut_to(value[name], 200) for name in ("type", "kind") if name in value}
    return {name[:100]: None for name in itertools.islice(value, 7)} | kind


def _fitted(run: Fields, origin: Origin) -> Fields:
    """A log cannot be written again, so a long output must not cost its run."""
    steps = run["steps"]
    for place, step in enumerate(steps):
        if json_size(step) > _STEP_BYTES:
            steps[place] = cut_to(step, _STEP_BYTES)
            origin.unread[_CUT] += 1
    if json_size(texts := {name: run.get(name) for name in ("task", "instructions")}) > _STEP_BYTES:
        run |= cut_to(texts, _STEP_BYTES - limits.TAGS_BYTES)
        origin.unread[_CUT] += 1
    return run


@contextlib.contextmanager
def _faults(found: Format) -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as cause:
        raise Malformed(f"read as {found.name}: {shortened(str(cause))}") from None
    except RecursionError:
        raise Malformed(f"read as {found.name}: it is nested too deeply") from None


@contextlib.contextmanager
def _disk_faults() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise ForewarnError(f"cannot keep the spans in a temporary file: {error}") from None
