"""The runs of one partition of `steps`, as a function of its records. No socket is in here."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from forewarn.schemas.events import Decision, End, Enforcement, Event, LabelEvent, Step
from forewarn.schemas.ids import RunKey, alarm_origin
from forewarn.schemas.topics import run_key
from forewarn.serving.bundle import Bundle
from forewarn.streams.acting.policy import Policies
from forewarn.streams.asks import Ask, Reply, read_ask
from forewarn.streams.kafka.record import Record
from forewarn.streams.roles import CONTROLLER
from forewarn.streams.spans.fold import Spans
from forewarn.streams.spans.records import KEY as SPANS_KEY
from forewarn.streams.spans.records import Passage
from forewarn.streams.worker import ordering
from forewarn.streams.worker.orders import Orders
from forewarn.streams.worker.pins import Pins
from forewarn.streams.worker.progress import Marks, Pointer, Progress
from forewarn.streams.worker.run import Answered, Expired, Inherit, Question, Run, Work
from forewarn.streams.worker.screen import Screen, is_blank
from forewarn.streams.worker.seats import Seats
from forewarn.streams.worker.timers import Patience, Timer, read_timers

EXPIRY = "deadline"
"""Who decides about a pause that nobody has answered."""

_OF_A_STEP = (ordering.Audit, ordering.Refuse)


class Taken(NamedTuple):
    """What is to be done about one record."""

    work: list[tuple[Run, Work]]
    misplaced: list[Event]
    """Events that belong in another partition or topic, or that spans gave."""
    refused: list[str]
    passages: Sequence[Passage] = ()
    """What spans show of runs, for the partitions of those runs' transcripts."""


class Partition:
    def __init__(
        self,
        number: int,
        home: Callable[[bytes], int],
        patience: Patience,
        start: Marks,
        pins: Pins,
        screen: Screen,
    ) -> None:
        """`home` gives a key's partition."""
        self.number = number
        self.position = start.steps
        """The offset of the next record."""
        self.runs: dict[RunKey, Run] = {}
        """Open runs and remembered ones, oldest first."""
        self._seats = Seats(patience.open_runs)
        self.paused: dict[Run, None] = {}
        self._ordered: dict[tuple[str, str], dict[Run, None]] = {}
        """By fleet and run id, the attempts that were ever paused or stopped."""
        self.progress = Progress(start, start)
        self.pins = pins
        self.spans = Spans(patience)
        self._home = home
        self._screen = screen
        self.checkpoint: Pointer | None = None
        self.bytes = self.floor = 0
        """Of the log so far, and of those the ones that the checkpoint spares a rebuild."""
        self._bytes_before = 0
        self._holding: OrderedDict[Run, int] = OrderedDict()
        """The runs that hold steps, each with `bytes` when its gap opened. Oldest first."""
        self._heirs: set[Run] = set()
        """The runs that need the log from before their own start."""
        self._patience = patience

    @property
    def open_runs(self) -> int:
        return self._seats.taken

    def take(self, record: Record, now: float) -> Taken:
        """Folds the next record. `now` sets when timers fall due, and decides nothing else."""
        self.position = record.offset + 1
        self.floor += record.passed
        self._bytes_before = self.bytes + record.passed
        self.bytes = self._bytes_before + len(record.value)
        taken = Taken([], [], [])
        while self._holding:
            run, since = next(iter(self._holding.items()))
            if self.bytes - since <= self._patience.gap_bytes:
                break
            self._move(run, ordering.give_up(run.order), now, taken)
        if (timers := read_timers(record)) is not None:
            for timer in timers:
                self._take_timer(timer, now, taken)
            return taken
        if record.key.startswith(SPANS_KEY):
            passages, steps, refused = self.spans.take(record, now)
            if self._screen.tombstones:
                erases, time = self._screen.erases, record.timestamp
                passages = [p for p in passages if not erases(p.fleet, p.run_id, time)]
                steps = [e for e in steps if not erases(e.fleet, e.run_id, time)]
            return Taken(taken.work, steps, refused, passages)
        events, refusals = self._screen.read(record)
        taken.refused.extend(map(str, refusals))
        ask = read_ask(record.ask) if record.ask and not refusals else None
        for event in events:
            self._take_event(event, record, ask if event is events[-1] else None, now, taken)
            if (owner := self.runs.get((event.fleet, event.run_id, event.attempt))) is not None:
                owner.size += len(record.value) // len(events)
        return taken

    def forget_erased(self) -> None:
        for run in self.runs.values() if self._screen.tombstones else ():
            if self._screen.erases(*run.key[:2], run.began):
                run.forget_text()

    def rebuild_from(self) -> Marks:
        marks = Marks(self.position, self.progress.verdicts_end)
        if (run := next(iter(self.runs.values()), None)) is not None:
            steps = min((heir.opened.steps for heir in self._heirs), default=run.opened.steps)
            marks = Marks(min(steps, run.opened.steps), run.opened.verdicts)
        marks = Marks(self.spans.oldest(marks.steps), marks.verdicts)
        return self.pins.keeping(marks, self.position)

    def bundle_for(self, key: RunKey) -> Bundle:
        earlier = self.runs.get((key[0], key[1], key[2] - 1)) if key[2] else None
        return self.pins.of(key, earlier.bundle if earlier else None)

    def due_timers(self, now: float, *, hurry: bool = False) -> list[Timer]:
        """With `hurry`, every gap is due. A timer that goes missing is given again later."""
        timers = []
        surplus = len(self.runs) - self.open_runs - self._patience.open_runs
        for run in self.runs.values():
            order = run.order
            if run.orders is not None and run.orders.pauses and not order.waiting:
                continue  # it waits for its pauses' own deadline
            if surplus > 0 and order.closed:
                surplus -= 1
            elif run.due > now and not (hurry and order.waiting):
                continue
            run.due = now + self._patience.gap_seconds
            if order.waiting:
                timers.append(Timer(type="gap", run=run.key, mark=order.next))
            else:
                timers.append(Timer(type="expire", run=run.key, mark=run.last))
        return timers

    def due_pauses(self, unix_time: float, policies: Policies) -> list[Timer]:
        """Past the limit on open runs, the fleet with most pauses loses its oldest early."""
        timers, surplus, fullest = [], len(self.paused) - self._patience.open_runs, None
        if surplus > 0:
            ((fullest, _),) = Counter(run.key[0] for run in self.paused).most_common(1)
        for run in self.paused:
            policy, early = policies.of(run.key[0]), surplus > 0 and run.key[0] == fullest
            surplus -= early
            for alarm, pause in run.orders.pauses.items() if run.orders else ():
                due = early or unix_time >= pause.since + policy.pause_seconds
                if due and unix_time >= pause.timed_at + self._patience.gap_seconds:
                    pause.timed_at, action = unix_time, policy.on_expiry
                    timers.append(
                        Timer(type="pause", run=run.key, mark=None, alarm_id=alarm, action=action)
                    )
        return timers

    def _take_event(
        self, event: Event, record: Record, ask: Ask | None, now: float, taken: Taken
    ) -> None:
        key, offset = (event.fleet, event.run_id, event.attempt), record.offset
        run = self.runs.get(key)
        if isinstance(event, LabelEvent) or (
            run is None and self._home(run_key(event.fleet, event.run_id)) != self.number
        ):
            taken.misplaced.append(event)
        elif isinstance(event, Decision | Enforcement):
            self._take_answer(event, record, ask, now, taken)
        elif run is None and not self._seats.has_room(event.fleet):
            if isinstance(event, Step):
                cause = f"its partition has {self._patience.open_runs:,} open runs, the limit"
                run = self._new_run(key, offset)
                taken.work.append((run, ordering.Refuse(event, cause)))
            elif not isinstance(event, End):
                taken.refused.append(f"the limit of {self._patience.open_runs:,} open runs is met")
        else:
            if run is None:
                run = self.runs[key] = self._new_run(key, offset)
                run.began, run.bytes_before = record.timestamp, self._bytes_before
                self._seats.take(event.fleet)
                if earlier := self.runs.get((event.fleet, event.run_id, event.attempt - 1)):
                    run.offsets = earlier.offsets
                    self._pass_on_stop(earlier.key)
            run.last = offset
            self._concerns(run)
            self._move(run, ordering.fold(run.order, event), now, taken)
        if isinstance(event, Step) and event.phase == "pending" and run is not None:
            reused = run.reuses_number(event)
            if ask is not None:
                ordered = self._ordered.get(key[:2], ()) if ask.bound else ()
                question = Question(ask, event.step, reused, key in self.runs, ordered)
                taken.work.append((run, question))

    def _take_answer(
        self,
        answer: Decision | Enforcement,
        record: Record,
        ask: Ask | None,
        now: float,
        taken: Taken,
    ) -> None:
        origin = alarm_origin(answer.alarm_id or "")
        if origin is None or (origin.fleet, origin.run_id) != (answer.fleet, answer.run_id):
            taken.refused.append("`alarm_id` is not the id of an alarm of this fleet and run")
            return
        key = (origin.fleet, origin.run_id, origin.attempt)
        if (run := self.runs.get(key)) is None:
            # An event is passed on even so, without tags. A person is told that it moves nothing.
            forgotten = Reply(refusal="its run is over and forgotten, or was never seen")
            if isinstance(answer, Decision) and (answer.by, answer.action) == (CONTROLLER, "pause"):
                reason = "no pause can hold a run that its worker does not keep"
                answer = replace(answer, action="none", reason=reason)
            work = Answered(ask, forgotten) if ask else answer
            taken.work.append((self._new_run(key, record.offset), work))
            return
        self._concerns(run)
        if isinstance(answer, Enforcement):
            if run.orders is not None:
                run.orders.note(answer)
            taken.work.append((run, answer))
        else:
            if answer.action == "pause":  # so that a timer which would forget the run lapses
                run.last = record.offset
            self._decide(run, answer, record.time.timestamp(), ask, now, taken)

    def _decide(
        self, run: Run, decision: Decision, time: float, ask: Ask | None, now: float, taken: Taken
    ) -> None:
        run.orders = run.orders or Orders()
        recorded, refusal, copy = run.orders.decide(decision, time)
        if recorded is not None and not (ask and refusal):
            taken.work.append((run, recorded))
        if ask is not None:
            taken.work.append((run, Answered(ask, Reply(refusal=refusal))))
        elif recorded is None and not copy:
            taken.refused.append(refusal or "")
        self._pass_on_stop(run.key)
        if run.is_held:
            self._ordered.setdefault(run.key[:2], {})[run] = None
            if run.order.closed:
                self._remember(run, now)
        if run.is_paused:
            self.paused[run] = None
        elif run in self.paused:
            del self.paused[run]
            if not run.order.waiting:  # the agent needs time to hear of it
                run.due = now + self._patience.idle_seconds

    def _pass_on_stop(self, key: RunKey) -> None:
        """The agent may have rolled back before the stop that overrules that."""
        while (earlier := self.runs.get(key)) and earlier.orders and earlier.orders.overruled:
            if (later := self.runs.get(key := (*key[:2], key[2] + 1))) is not None:
                later.orders = later.orders or Orders()
                later.orders.follow(earlier.orders)
                self.paused.pop(later, None)

    def _take_timer(self, timer: Timer, now: float, taken: Taken) -> None:
        run = self.runs.get(timer.run)
        if run is None:
            return
        self._concerns(run)
        if timer.type == "gap" and timer.mark == run.order.next:
            self._move(run, ordering.give_up(run.order), now, taken)
        elif timer.type == "expire" and timer.mark == run.last:
            self._move(run, ordering.expire(run.order), now, taken)
            del self.runs[run.key]
            self.paused.pop(run, None)
            self._heirs.discard(run)
            if (ordered := self._ordered.get(run.key[:2])) is not None:
                ordered.pop(run, None)
                if not ordered:
                    del self._ordered[run.key[:2]]
        elif timer.type == "pause" and run.orders and timer.alarm_id in run.orders.pauses:
            pause = run.orders.pauses[timer.alarm_id].decision
            reason = "nobody answered the pause before its deadline"
            taken.work.append((run, Expired(replace(pause, by=EXPIRY, reason=reason))))
            answer = replace(pause, action=timer.action, by=EXPIRY, reason=reason)
            self._decide(run, answer, 0, None, now, taken)

    def _inheriting(self, run: Run, begin: ordering.Begin) -> Work:
        fleet, run_id, attempt = run.key
        parent = self.runs.get((fleet, run_id, attempt - 1))
        if begin.start is None or not begin.start.from_step or parent is None:
            return begin
        run.opened = run.opened._replace(steps=min(run.opened.steps, parent.opened.steps))
        run.bytes_before, run.size = min(run.bytes_before, parent.bytes_before), parent.size
        self._heirs.add(run)
        offsets = range(run.opened.steps, self.position)
        return Inherit(begin.start, self.number, offsets, self.checkpoint)

    def _remember(self, run: Run, now: float) -> None:
        """An agent cannot shorten its own stop by sending `end`."""
        held_seconds = self._patience.idle_seconds * run.is_held
        run.due = now + max(self._patience.closed_seconds, held_seconds)

    def _concerns(self, run: Run) -> None:
        if not run.offsets or run.offsets[-1] != self.position - 1:
            run.offsets.append(self.position - 1)

    def _new_run(self, key: RunKey, offset: int) -> Run:
        return Run(key, Marks(offset, self.progress.verdicts_end), self.bundle_for(key))

    def _move(self, run: Run, folded: ordering.Folded, now: float, taken: Taken) -> None:
        before, (after, effects) = run.order, folded
        run.order = after
        for effect in effects:
            if isinstance(effect, _OF_A_STEP) and is_blank(effect.step):
                continue
            work = self._inheriting(run, effect) if type(effect) is ordering.Begin else effect
            taken.work.append((run, work))
        if before.held and (not after.held or before.next != after.next):
            del self._holding[run]
        if after.held:
            self._holding.setdefault(run, self.bytes)
        if after.closed:
            if not before.closed:
                self._seats.leave(run.key[0])
            self._remember(run, now)
        elif not after.waiting:
            run.due = now + self._patience.idle_seconds
        elif not before.waiting or before.next != after.next:
            run.due = now + self._patience.gap_seconds
