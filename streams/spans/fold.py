"""The traces and runs of one partition, as a function of its span records."""

from collections import deque
from typing import NamedTuple

from forewarn.schemas import limits
from forewarn.schemas.events import Event
from forewarn.schemas.spans import Span
from forewarn.streams.kafka.record import Record
from forewarn.streams.spans.records import PARCELS, RECORD_BYTES, Passage, SpanTimer
from forewarn.streams.spans.trace import Arrival, Trace
from forewarn.streams.spans.transcript import Transcript
from forewarn.streams.worker.seats import Seats
from forewarn.streams.worker.timers import Patience

SETTLE_HOLDS = 3
"""A run ends so many times `span_seconds` after its root and its last span."""


class Folded(NamedTuple):
    passages: list[Passage]
    events: list[Event]
    refused: list[str]


def _fence(trace_key: str) -> str:
    """A trace's fleet is known this early only under a token for some fleets."""
    return trace_key.partition("/")[2]


class Spans:
    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._traces: dict[str, Trace] = {}
        self._runs: dict[str, Transcript] = {}
        self._trace_seats, self._run_seats = Seats(patience.open_runs), Seats(patience.open_runs)
        self._bytes = 0
        self._arrivals: deque[tuple[int, SpanTimer]] = deque()
        """For each record of spans, `_bytes` and the timer that would release it."""

    @property
    def holds(self) -> bool:
        return any(trace.held for trace in self._traces.values())

    def oldest(self, otherwise: int) -> int:
        """The offset from which a rebuild must read."""
        traces = (trace.opened for trace in self._traces.values())
        runs = (run.opened for run in self._runs.values())
        return min(otherwise, next(traces, otherwise), next(runs, otherwise))

    def take(self, record: Record, now: float) -> Folded:
        """`now` sets when timers fall due, and decides nothing else."""
        folded = Folded([], [], [])
        try:
            items = PARCELS.decode(record.value).items
        except (ValueError, RecursionError) as error:
            return Folded([], [], [f"not a record of spans: {str(error)[:200]}"])
        self._bytes += len(record.value)
        # In a backlog the timers land far ahead, so the log's own progress bounds what is held.
        while self._arrivals and self._bytes - self._arrivals[0][0] > self._patience.gap_bytes:
            self._take_timer(self._arrivals.popleft()[1], now, folded)
        for item in items:
            if isinstance(item, Span):
                due = now + self._patience.span_seconds
                arrival = Arrival(record.offset, due, len(record.value) // len(items))
                self._take_span(item, arrival, folded)
            elif isinstance(item, Passage):
                self._take_passage(item, record.offset, now, folded)
            else:
                self._take_timer(item, now, folded)
        return folded

    def due_timers(self, now: float, room: float, hurry: bool, *, may_end: bool) -> list[SpanTimer]:
        """They release about `room` bytes at most. One that goes missing is given again later.

        Past half the limit on open runs, the oldest finished ones are forgotten early.
        """
        timers, again = [], now + self._patience.gap_seconds
        surplus = len(self._traces) - self._patience.open_runs // 2
        for place, (name, trace) in enumerate(self._traces.items()):
            if trace.held and room > 0 and (trace.due <= now or (hurry and not trace.releasing)):
                ripe = [held for held in trace.held.values() if hurry or held.arrival.due <= now]
                size = int(min(room, RECORD_BYTES, sum(held.size for held in ripe)))
                mark = ripe[-1].arrival.offset if ripe else -1
                whole = size < min(room, RECORD_BYTES)
                timers.append(SpanTimer("release", name, mark, RECORD_BYTES if whole else size))
                room, trace.releasing = room - size, True
            elif not trace.held and (trace.due <= now or (place < surplus and trace.rooted)):
                timers.append(SpanTimer("forget trace", name, trace.last))
            else:
                continue
            trace.due = again
        surplus = len(self._runs) - self._patience.open_runs // 2
        for place, (name, run) in enumerate(self._runs.items()):
            early = run.settled and place < surplus
            if run.due <= now or early or (may_end and run.ended and not run.settled):
                timers.append(SpanTimer("forget run" if run.settled else "settle", name, run.last))
                run.due = again
        return timers

    def _take_span(self, span: Span, arrival: Arrival, folded: Folded) -> None:
        offset = arrival.offset
        if (trace := self._traces.get(span.trace_key)) is None:
            if not self._trace_seats.has_room(fleet := _fence(span.trace_key)):
                folded.refused.append(f"the limit of {len(self._traces):,} open traces is met")
                return
            trace = self._traces[span.trace_key] = Trace(offset)
            self._trace_seats.take(fleet)
        if not trace.held:
            trace.due = arrival.due
        trace.add(span, arrival)
        release = SpanTimer("release", span.trace_key, offset, RECORD_BYTES, RECORD_BYTES)
        if not self._arrivals or self._arrivals[-1][1] != release:
            self._arrivals.append((self._bytes, release))

    def _take_passage(self, passage: Passage, offset: int, now: float, folded: Folded) -> None:
        patience, name = self._patience, f"{passage.fleet}/{passage.run_id}"
        if (run := self._runs.get(name)) is None:
            if not self._run_seats.has_room(passage.fleet):
                folded.refused.append(f"the limit of {len(self._runs):,} open runs is met")
                return
            run = self._runs[name] = Transcript(passage.fleet, passage.run_id, offset)
            self._run_seats.take(passage.fleet)
        folded.events.extend(run.take(passage))
        if run.overflowed:
            folded.refused.append(f"its run has {limits.STEPS_PER_RUN:,} steps, the limit")
        run.last, run.settled = offset, False
        # It ends well before the worker would take it for idle.
        over = run.ended and not run.named
        run.due = now + (
            SETTLE_HOLDS * patience.span_seconds if over else patience.idle_seconds / 2
        )

    def _take_timer(self, timer: SpanTimer, now: float, folded: Folded) -> None:
        patience = self._patience
        trace, run = self._traces.get(timer.name), self._runs.get(timer.name)
        if trace and trace.held and timer.action == "release":
            folded.passages.extend(trace.release(timer.mark, timer.room, timer.most))
            trace.releasing = False
            kept = patience.closed_seconds if trace.rooted else patience.idle_seconds
            trace.due = next((held.arrival.due for held in trace.held.values()), now + kept)
        elif trace and timer.action == "forget trace" and timer.mark == trace.last:
            del self._traces[timer.name]
            self._trace_seats.leave(_fence(timer.name))
        elif run and timer.mark == run.last and timer.action == "forget run":
            del self._runs[timer.name]
            self._run_seats.leave(timer.name.partition("/")[0])
        elif run and timer.mark == run.last and timer.action == "settle" and not run.settled:
            folded.events.extend(run.settle())
            run.due = now + (patience.closed_seconds if run.ended else patience.idle_seconds)
