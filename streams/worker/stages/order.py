"""The second stage: a partition's events and timers become each run's next work.

It is a function of the log. `now` sets when timers fall due, and decides nothing else.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from forewarn.schemas.events import Decision, End, Enforcement, Start, Step, is_unsettled
from forewarn.schemas.ids import STOP, AlarmOrigin, alarm_id, alarm_origin
from forewarn.serving.stages import order as ordering
from forewarn.serving.stages.decode import ERASED, Decoder
from forewarn.serving.stages.numbering import start_or_step
from forewarn.serving.stages.run import KINDS, Order, Run
from forewarn.serving.stages.tasks import PLACE_BITS
from forewarn.streams.asks import Ask, Reply, read_ask
from forewarn.streams.deadlines import Deadlines
from forewarn.streams.kafka.record import Record
from forewarn.streams.spans.fold import Spans
from forewarn.streams.spans.records import SpanBatch
from forewarn.streams.worker.limits import RunLimits, RunQuota
from forewarn.streams.worker.runs import Runs
from forewarn.streams.worker.stages.decode import Item
from forewarn.streams.worker.stages.messages import (
    Answer,
    Expiry,
    Numbered,
    Output,
    Question,
    Refusal,
    Replied,
)
from forewarn.streams.worker.timers import Timer

Ordered = tuple[dict[Run, list[Any]], list[Output]]
"""Each run that the record is about with its `Work`, if any, and what goes straight out."""

_OF_AN_ATTEMPT = frozenset((Start, Step, End))
_AGES = 20
"""In so many parts of `closed_seconds`, it is noted where the log stood."""


class OrderStage:
    def __init__(
        self, runs: Runs, limits: RunLimits, decoder: Decoder, is_home: Callable[[str], bool]
    ) -> None:
        """`is_home` says whether a run's key belongs in this partition."""
        self.position = 0
        """The offset of the next record."""
        self.bytes = 0
        self.quota = RunQuota(limits.open_runs)
        self.spans = Spans(limits, runs, decoder)
        self._runs, self._limits, self._is_home = runs, limits, is_home
        self._full = f"its partition is at the limit of {limits.open_runs:,} open runs"
        self._waiting: dict[tuple[str, int], Order] = {}
        """Oldest first."""
        self._waiting_ends = 0
        self._gaps: Deadlines[tuple[Any, ...]] = Deadlines()
        self._idle: Deadlines[str] = Deadlines()
        self._ages: deque[tuple[float, int]] = deque()
        self._forgetting = dict.fromkeys(KINDS, -1)

    def take(self, record: Record, items: Sequence[Item], now: float) -> Ordered:
        self.position = record.offset + 1
        self.bytes += len(record.value)
        work: dict[Run, list[Any]] = {}
        outputs: list[Output] = []
        if self._waiting and self.bytes > self._waiting_ends:
            self._give_up_oldest(now, work)
        index, count = 0, len(items)
        # An ask is about the record's last event, and so is void where any was refused.
        ask = read_ask(record.ask) if record.ask else None
        ask = ask if ask and ask.fleet is None else None
        while index < count:
            if type(item := items[index]) in _OF_AN_ATTEMPT:
                index = self._take_events(items, index, record, ask, now, work, outputs)
                continue
            index += 1
            if isinstance(item, Decision | Enforcement):
                self._take_answer(item, record, ask if index == count else None, now, work, outputs)
            elif isinstance(item, Timer):
                self._take_timer(item, record, now, work)
            elif isinstance(item, SpanBatch):
                released, refused = self.spans.take(item, record, now)
                outputs += (*released, *map(Refusal, refused))
            else:  # a refusal, or a label, which belongs on another topic
                outputs.append(item)
        return work, outputs

    def adopt(self, now: float) -> None:
        """Starts the clocks of the runs that a checkpoint had."""
        waiting = []
        for key, run in self._runs.live.items():
            for attempt, order in run.orders.items():
                if order.status == "open":
                    self.quota.add(run.names[0], 1)
                    self._idle.set(key, now + self._limits.idle_seconds)
                if order.waiting:
                    waiting.append(((key, attempt), order))
                    self._gaps.set((key, attempt), now + self._limits.gap_seconds)
        self._waiting = dict(sorted(waiting, key=lambda pair: pair[1].held_since))

    def due_timers(self, now: float, log_start: int) -> list[Timer]:
        """A stop is forgotten only past the limit, and once the log has lost its events too."""
        timers, live, limits = [], self._runs.live, self._limits
        for key, attempt in self._gaps.pop_due(now):
            mark = live[key].orders[attempt].next
            timers.append(Timer(type="gap", run=(*live[key].names, attempt), mark=mark))
        for key in self._idle.pop_due(now):
            run = live[key]
            opened = (attempt for attempt, order in run.orders.items() if order.status == "open")
            timers += [Timer(type="expire", run=(*run.names, n), mark=run.last) for n in opened]
        ages, aged = self._ages, 0
        if not ages or now - ages[-1][0] >= limits.closed_seconds / _AGES:
            ages.append((now, self.position))
        while ages and now - ages[0][0] >= limits.closed_seconds:
            aged = ages.popleft()[1]
        for kind in KINDS:
            before = aged if kind == "closed" else 0
            room = limits.summary_bytes // (4 if kind in ("closed", "unsure") else 1)
            mark = self._runs.summaries.to_forget(kind, before, room) or 0
            mark = min(mark, log_start) if kind == "stopped" else mark
            if mark > max(0, self._forgetting[kind]):
                self._forgetting[kind] = mark
                timers.append(Timer(type="forget", kind=kind, mark=mark))
        return timers

    def _take_events(
        self,
        items: Sequence[Any],
        index: int,
        record: Record,
        ask: Ask | None,
        now: float,
        work: dict[Run, list[Any]],
        outputs: list[Output],
    ) -> int:
        """Takes the events of one attempt that follow each other, and returns the next index."""
        event = items[index]
        fleet, run_id, attempt = event.fleet, event.run_id, event.attempt
        key = f"{fleet}/{run_id}"
        if (run := self._runs.live.get(key) or self._find_or_begin(key)) is None:
            outputs.append(event)
            return index + 1
        if (tasks := work.get(run)) is None:
            tasks = work[run] = []
        order = run.orders.get(attempt) or ordering.begin(run, attempt)
        was_open, due, place = order.status == "open", order.next, record.offset << PLACE_BITS
        full = None if was_open or self.quota.has_room(fleet) else self._full
        while True:
            unsettled, novelty = is_unsettled(event), None
            erased = unsettled and _is_erased(event)
            if unsettled and type(event) is Start:
                event = start_or_step(order, event)
            asked = ask is not None and index + 1 == len(items) and _can_ask(event)
            try:
                novelty = ordering.take(order, event, place + index, tasks, full, asked)
            except ordering.Refused as refusal:
                outputs.append(Refusal(str(refusal)))
            if unsettled and novelty not in (None, "copy") and not erased:
                outputs.append(Numbered(event))
            if (index := index + 1) == len(items) or type(items[index]) not in _OF_AN_ATTEMPT:
                break
            later = items[index]
            if later.run_id != run_id or later.attempt != attempt or later.fleet != fleet:
                break
            event = later
        if not was_open or order.status != "open" or self._waiting or order.waiting:
            self._moved(run, attempt, was_open, due, now)
        self._touch(run, record, now)
        if ask is not None and asked:
            conflict = order.digests.reused or novelty not in ("new", "copy")
            unchecked = order.digests.find(event.step, False) is None
            tasks.append(Question(ask, attempt, event.step, conflict, now + ask.seconds, unchecked))
        return index

    def _take_answer(
        self,
        event: Decision | Enforcement,
        record: Record,
        ask: Ask | None,
        now: float,
        work: dict[Run, list[Any]],
        outputs: list[Output],
    ) -> None:
        key, origin = f"{event.fleet}/{event.run_id}", alarm_origin(event.alarm_id or "")
        is_stop = isinstance(event, Decision) and event.action == "stop" and not event.alarm_id
        if not is_stop and (origin is None or origin[:2] != (event.fleet, event.run_id)):
            outputs.append(Refusal("`alarm_id` is not the id of an alarm of this fleet and run"))
            return
        # An event stands even for a run that is yet to come. A person is told of a wrong name.
        if (run := self._runs.find(key) if ask else self._find_or_begin(key)) is None:
            unknown = Reply(
                refusal="its run is over and forgotten, or was never seen", unknown_run=True
            )
            outputs.append(Replied(ask, unknown) if ask else event)
            return
        ended = False
        if origin is None:
            origin = AlarmOrigin(*run.names, max(run.orders, default=event.attempt), 0, STOP)
            event.alarm_id = alarm_id(origin, STOP)
            ended = bool(ask and run.orders) and all(o.digests.ended for o in run.orders.values())
        tasks = work.setdefault(run, [])
        if isinstance(event, Decision) and event.action == "resume":
            self._give_up_held(run, origin.attempt, now, tasks)
        self._touch(run, record, now)
        tasks.append(Answer(event, origin, record.time, ask, ended))

    def _take_timer(
        self, timer: Timer, record: Record, now: float, work: dict[Run, list[Any]]
    ) -> None:
        if timer.type == "forget":
            self._runs.summaries.forget(timer.kind, min(timer.mark or 0, record.offset))
            return
        fleet, run_id, attempt = timer.run
        if (run := self._runs.find(f"{fleet}/{run_id}")) is None:
            return
        tasks = work.setdefault(run, [])
        if timer.type == "pause":
            self._give_up_held(run, attempt, now, tasks)
            self._touch(run, record, now)
            tasks.append(Expiry(timer.alarm_id, timer.action, record.time))
        elif (order := run.orders.get(attempt)) is not None:
            was_open, due = order.status == "open", order.next
            if timer.type == "gap" and timer.mark == due:
                ordering.give_up(order, attempt, tasks)
            elif timer.type == "expire" and run.last <= (timer.mark or 0):
                ordering.rest(order, attempt, tasks)
            self._moved(run, attempt, was_open, due, now)
            self._rearm(run, now)

    def _give_up_held(self, run: Run, attempt: int, now: float, tasks: list[Any]) -> None:
        """A call that waits is about to go on, so the rules must see what came meanwhile."""
        if (order := run.orders.get(attempt)) is not None and order.held:
            due = order.next
            ordering.give_up(order, attempt, tasks)
            self._moved(run, attempt, True, due, now)

    def _find_or_begin(self, key: str) -> Run | None:
        """None for a run of another partition."""
        if (run := self._runs.find(key)) is None and self._is_home(key):
            run = self._runs.live[key] = Run(key)
        return run

    def _touch(self, run: Run, record: Record, now: float) -> None:
        run.last = record.offset
        if run.began is None:
            run.began = record.timestamp
        self._rearm(run, now)

    def _rearm(self, run: Run, now: float) -> None:
        for order in run.orders.values():
            if order.status == "open":
                return self._idle.set(run.key, now + self._limits.idle_seconds)
        return self._idle.clear(run.key)

    def _moved(self, run: Run, attempt: int, was_open: bool, due: int | None, now: float) -> None:
        order, name = run.orders[attempt], (run.key, attempt)
        if (order.status == "open") != was_open:
            self.quota.add(run.names[0], -1 if was_open else 1)
        if name in self._waiting and (not order.waiting or order.next != due):
            del self._waiting[name]
            self._gaps.clear(name)
        if order.waiting and name not in self._waiting:
            order.held_since, self._waiting[name] = self.bytes, order
            self._gaps.set(name, now + self._limits.gap_seconds)

    def _give_up_oldest(self, now: float, work: dict[Run, list[Any]]) -> None:
        while self._waiting:
            (key, attempt), order = next(iter(self._waiting.items()))
            self._waiting_ends = order.held_since + self._limits.gap_bytes
            if self.bytes <= self._waiting_ends:
                return
            run, due = self._runs.live[key], order.next
            ordering.give_up(order, attempt, work.setdefault(run, []))
            self._moved(run, attempt, True, due, now)
            self._rearm(run, now)


def _can_ask(event: Start | Step | End) -> bool:
    return type(event) is Step and event.call_id is not ERASED


def _is_erased(event: Start | Step) -> bool:
    return (event.task if isinstance(event, Start) else event.call_id) is ERASED
