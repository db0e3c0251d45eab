"""The traces and transcripts of one partition, as a function of its span records."""

from typing import Any

import msgspec
from msgspec import Struct

from forewarn.schemas.events import Event
from forewarn.schemas.spans import Span
from forewarn.schemas.traces.passages import Passage
from forewarn.schemas.traces.trace import Arrival, Trace
from forewarn.schemas.traces.transcript import Transcript
from forewarn.serving.stages.decode import Decoder
from forewarn.streams.deadlines import Deadlines
from forewarn.streams.kafka.record import Record
from forewarn.streams.spans.records import SpanBatch, SpanTimer
from forewarn.streams.worker.limits import RunLimits, RunQuota
from forewarn.streams.worker.runs import Runs

SETTLE_HOLDS = 3
"""A run ends so many times `span_seconds` after its root and its last span."""

# The keys of their summaries. No run has such a key, since a fleet's name is not empty.
_TRACE, _TRANSCRIPT = "/trace/", "/transcript/"
_encode = msgspec.json.Encoder().encode
_read_trace = msgspec.json.Decoder(Trace).decode
_read_transcript = msgspec.json.Decoder(Transcript).decode


class _Open(Struct):
    traces: dict[str, Trace] = {}
    transcripts: dict[str, Transcript] = {}
    holding: dict[str, int] = {}
    """The traces that hold spans, each with `bytes` at its last release. Oldest first."""
    bytes: int = 0


def _fence(trace_key: str) -> str:
    """A trace's fleet is known this early only under a token for some fleets."""
    return trace_key.partition("/")[2]


class Spans:
    """`now` sets when timers fall due, and decides nothing else."""

    def __init__(self, limits: RunLimits, runs: Runs, decoder: Decoder) -> None:
        self._limits, self._runs, self._decoder = limits, runs, decoder
        self._open = _Open()
        self._trace_quota, self._run_quota = RunQuota(limits.open_runs), RunQuota(limits.open_runs)
        self._due: Deadlines[tuple[Any, ...]] = Deadlines()

    def take(
        self, batch: SpanBatch, record: Record, now: float
    ) -> tuple[list[Passage | Event], list[str]]:
        """What goes on to a run's partition, and the causes of a dead letter."""
        state, out, refused = self._open, list[Passage | Event](), list[str]()
        state.bytes += len(record.value)
        # In a backlog the timers land far ahead, so the log's own progress bounds what is held.
        while state.holding:
            name, since = next(iter(state.holding.items()))
            if state.bytes - since <= self._limits.gap_bytes:
                break
            out += self._release(name, SpanTimer("release", name, record.offset), now)
        due, size = now + self._limits.span_seconds, len(record.value) // (len(batch.items) or 1)
        for item in batch.items:
            if isinstance(item, Span):
                refused += self._take_span(
                    item, Arrival(record.offset, due, size), record.timestamp
                )
            elif isinstance(item, Passage):
                refused += self._take_passage(item, record, now, out)
            else:
                out += self._take_timer(item, record.offset, now)
        erases, time = self._decoder.erases, record.timestamp
        return [one for one in out if not erases(one.fleet, one.run_id, time)], refused

    def due_timers(self, now: float) -> list[SpanTimer]:
        timers = []
        for kind, name in self._due.pop_due(now):
            if kind == _TRANSCRIPT:
                timers.append(SpanTimer("settle", name, self._open.transcripts[name].last))
            elif (trace := self._open.traces[name]).held:
                ripe = [h.arrival.offset for h in trace.held.values() if h.arrival.due <= now]
                timers.append(SpanTimer("release", name, max(ripe, default=-1)))
            else:
                timers.append(SpanTimer("forget trace", name, trace.last))
        return timers

    def save(self) -> bytes:
        return _encode(self._open)

    def load(self, saved: bytes, now: float) -> None:
        self._open = msgspec.json.decode(saved, type=_Open)
        for name, trace in self._open.traces.items():
            self._trace_quota.add(_fence(name), 1)
            self._time_trace(name, trace, now)
        for name, transcript in self._open.transcripts.items():
            self._run_quota.add(transcript.fleet, 1)
            self._time_transcript(name, transcript, now)

    def erase(self) -> None:
        for name, trace in list(self._open.traces.items()):
            if self._erases(name, trace):
                self._close_trace(name)
        for name, transcript in list(self._open.transcripts.items()):
            if self._erases(name, transcript):
                self._close_transcript(name)

    def is_erased(self, key: str, summary: bytes) -> bool:
        if key.startswith(_TRACE):
            return self._erases(key.removeprefix(_TRACE), _read_trace(summary))
        return self._erases(key, _read_transcript(summary))

    def _erases(self, name: str, held: Trace | Transcript) -> bool:
        runs = held.runs(name) if isinstance(held, Trace) else [(held.fleet, held.run_id)]
        return any(self._decoder.erases(*run, held.began) for run in runs)

    def _take_span(self, span: Span, arrival: Arrival, time: float) -> list[str]:
        state, name = self._open, span.trace_key
        if (trace := state.traces.get(name)) is None:
            if not self._trace_quota.has_room(_fence(name)):
                return [f"the limit of {len(state.traces):,} open traces is met"]
            summary = self._runs.summaries.get(_TRACE + name)
            trace = state.traces[name] = _read_trace(summary) if summary else Trace(time)
            self._trace_quota.add(_fence(name), 1)
        if not trace.held:
            state.holding[name] = state.bytes
            self._due.set((_TRACE, name), arrival.due)
        trace.add(span, arrival)
        return []

    def _take_passage(
        self, passage: Passage, record: Record, now: float, out: list[Passage | Event]
    ) -> list[str]:
        state, runs, name = self._open, self._runs, f"{passage.fleet}/{passage.run_id}"
        if self._decoder.erases(passage.fleet, passage.run_id, record.timestamp):
            return []
        if (transcript := state.transcripts.get(name)) is None:
            if not self._run_quota.has_room(passage.fleet):
                return [f"the limit of {len(state.transcripts):,} open runs is met"]
            if summary := runs.summaries.get(_TRANSCRIPT + name):
                transcript = _read_transcript(summary)
            else:
                begun = runs.has_begun(name)
                transcript = Transcript(passage.fleet, passage.run_id, record.timestamp, begun)
            state.transcripts[name] = transcript
            self._run_quota.add(passage.fleet, 1)
        out += transcript.take(passage)
        transcript.last = record.offset
        self._time_transcript(name, transcript, now)
        return []

    def _take_timer(self, timer: SpanTimer, offset: int, now: float) -> list[Passage] | list[Event]:
        name, summaries = timer.name, self._runs.summaries
        trace, transcript = self._open.traces.get(name), self._open.transcripts.get(name)
        if trace and trace.held and timer.action == "release":
            return self._release(name, timer, now)
        if trace and timer.action == "forget trace" and timer.mark == trace.last and not trace.held:
            summaries.put(_TRACE + name, "closed", offset, _encode(self._close_trace(name)))
        elif transcript and timer.action == "settle" and timer.mark == transcript.last:
            events = self._close_transcript(name).settle()
            summaries.put(_TRANSCRIPT + name, "closed", offset, _encode(transcript))
            return events
        return []

    def _release(self, name: str, timer: SpanTimer, now: float) -> list[Passage]:
        state = self._open
        trace = state.traces[name]
        passages = trace.release(timer.mark)
        del state.holding[name]
        if trace.held:
            state.holding[name] = state.bytes
        self._time_trace(name, trace, now)
        if trace.rooted and not trace.held:
            summary = _encode(self._close_trace(name))
            self._runs.summaries.put(_TRACE + name, "closed", trace.last, summary)
        return passages

    def _time_trace(self, name: str, trace: Trace, now: float) -> None:
        held = (one.arrival.due for one in trace.held.values())
        self._due.set((_TRACE, name), min(held, default=now + self._limits.idle_seconds))

    def _time_transcript(self, name: str, transcript: Transcript, now: float) -> None:
        """It ends well before the worker would take its run for idle."""
        limits, over = self._limits, transcript.ended and not transcript.named
        wait = SETTLE_HOLDS * limits.span_seconds if over else limits.idle_seconds / 2
        self._due.set((_TRANSCRIPT, name), now + wait)

    def _close_trace(self, name: str) -> Trace:
        self._trace_quota.add(_fence(name), -1)
        self._due.clear((_TRACE, name))
        self._open.holding.pop(name, None)
        return self._open.traces.pop(name)

    def _close_transcript(self, name: str) -> Transcript:
        self._run_quota.add(name.partition("/")[0], -1)
        self._due.clear((_TRANSCRIPT, name))
        return self._open.transcripts.pop(name)
