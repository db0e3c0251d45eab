"""What must hold for any input. Each target raises when it does not, and needs no atheris.

Inputs are small, so their length also picks lower limits, which bring the code past each in reach.
"""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.fuzz.seeds import JSON, LOGS
from forewarn.history.rows import Batch
from forewarn.schemas import limits
from forewarn.schemas.events import Decision, Enforcement, Event
from forewarn.schemas.masking import NO_MASK, Mask
from forewarn.schemas.otlp import counting, wire
from forewarn.schemas.otlp.reader import read_spans
from forewarn.schemas.payloads import Malformed, pack_events, read_events
from forewarn.schemas.runs import read_runs
from forewarn.schemas.sensitive import KINDS
from forewarn.schemas.spans import Span

_MASK = Mask(KINDS)
_RECEIVED = datetime(2026, 1, 1, tzinfo=UTC)
_CAUSE_CHARACTERS = 1_000


def events(data: bytes) -> None:
    """An input of odd length is read as the gate reads it."""
    with _lowered(limits, "EVENT_BYTES", 150, len(data) % 3 == 0):
        _events(data)


def _events(data: bytes) -> None:
    accepted, refusals = read_events(data, last_is_step=len(data) % 2 == 1)
    for refusal in refusals:
        assert isinstance(refusal.cause, Malformed)
        _check_cause(str(refusal))
    assert not accepted or all(refusal.position is not None for refusal in refusals)
    _check_events(accepted)


def runs(data: bytes) -> None:
    path = Path(_scratch().name, "runs.json")
    path.write_bytes(data)
    faults: list[str] = []
    for run in read_runs([path], faults.append, faults.append):
        first = run.start.from_step
        assert [step.step for step in run.steps] == list(range(first, first + len(run.steps)))
        assert all((step.fleet, step.run_id, step.attempt) == run.key for step in run.steps)
        _check_events(list(run.events()))
    for fault in faults:
        _check_cause(fault)


def otlp(data: bytes) -> None:
    """The first byte has the flags JSON and LOGS, and the rest is the request."""
    flags, body = data[0] if data else 0, data[1:]
    with (
        _lowered(limits, "SPAN_BYTES", 600, len(data) % 3 == 0),
        _lowered(counting, "_UNCOUNTED_BYTES", 0, len(data) % 2 == 0),
    ):
        _request(flags, body)


def _request(flags: int, body: bytes) -> None:
    as_json = bool(flags & JSON)
    try:
        if flags & LOGS:
            raws = [*wire.events_of(wire.decode(body, ExportLogsServiceRequest(), as_json=as_json))]
        else:
            raws = [*wire.spans_of(wire.decode(body, ExportTraceServiceRequest(), as_json=as_json))]
    except Malformed as cause:
        _check_cause(str(cause))
        return
    for mask in (NO_MASK, _MASK):
        reading = read_spans(raws, mask)
        for refusal in reading.refused:
            _check_cause(refusal)
        for span in reading.spans:
            written = msgspec.json.encode(span)
            assert len(written) <= limits.SPAN_BYTES
            assert msgspec.json.decode(written, type=Span).trace_id == span.trace_id


TARGETS: dict[str, Callable[[bytes], None]] = {"events": events, "runs": runs, "otlp": otlp}


def _check_events(accepted: Sequence[Event]) -> None:
    """A worker reads them unchanged and history takes them, and so too once they are masked."""
    masked = [*map(_MASK.of, accepted)]
    for version in (accepted, masked):
        again: list[Event] = []
        for payload in pack_events(version, 2_000):
            read, refusals = read_events(payload)
            assert not refusals, refusals
            again += read
        assert again == list(version)
        batch = Batch()
        for event in again:
            if not isinstance(event, Decision | Enforcement):
                batch.add(event, _RECEIVED)


def _check_cause(cause: str) -> None:
    """One short line, which can be sent as UTF-8."""
    assert 0 < len(cause) < _CAUSE_CHARACTERS, len(cause)
    assert "\n" not in cause and "\r" not in cause, cause
    cause.encode()


@contextlib.contextmanager
def _lowered(module: object, name: str, value: int, wanted: bool) -> Iterator[None]:
    usual = getattr(module, name)
    setattr(module, name, value if wanted else usual)
    try:
        yield
    finally:
        setattr(module, name, usual)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()
