"""The runs of one partition of `steps`, as a function of its records. No socket is in here."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from forewarn.schemas.events import Decision, End, Enforcement, Event, LabelEvent, Step
from forewarn.schemas.ids import RunKey, alarm_origin
from forewarn.schemas.payloads import read_events
from forewarn.schemas.topics import run_key
from forewarn.streams.kafka.record import Record
from forewarn.streams.worker import ordering
from forewarn.streams.worker.progress import Marks, Progress
from forewarn.streams.worker.run import Run, Work
from forewarn.streams.worker.timers import TIMER_KEY, TIMERS, Patience, Timer


class Taken(NamedTuple):
    """What is to be done about one record."""

    work: list[tuple[Run, Work]]
    misplaced: list[Event]
    """Events that belong in another partition or topic."""
    refused: list[str]


class Partition:
    def __init__(
        self, number: int, home: Callable[[bytes], int], patience: Patience, start: Marks
    ) -> None:
        """`home` gives a key's partition."""
        self.number = number
        self.position = start.steps
        """The offset of the next record."""
        self.runs: dict[RunKey, Run] = {}
        """Open runs and remembered ones, oldest first."""
        self.open_runs = 0
        self.progress = Progress(start, start)
        self._home = home
        self._bytes = 0
        self._holding: OrderedDict[Run, int] = OrderedDict()
        """The runs that hold steps, each with `_bytes` when its gap opened. Oldest first."""
        self._patience = patience

    def take(self, record: Record, now: float) -> Taken:
        """Folds the next record. `now` sets when timers fall due, and decides nothing else."""
        self.position = record.offset + 1
        self._bytes += len(record.value)
        taken = Taken([], [], [])
        while self._holding:
            run, since = next(iter(self._holding.items()))
            if self._bytes - since <= self._patience.gap_bytes:
                break
            self._move(run, ordering.give_up(run.order), now, taken)
        if record.key == TIMER_KEY:
            try:
                timers = TIMERS.decode(record.value)
            except (ValueError, RecursionError):
                pass  # anyone may have used the key, so the value is read as events
            else:
                for timer in timers:
                    self._take_timer(timer, now, taken)
                return taken
        events, refusals = read_events(record.value)
        taken.refused.extend(map(str, refusals))
        for event in events:
            self._take_event(event, record.offset, now, taken)
        return taken

    def rebuild_from(self) -> Marks:
        for run in self.runs.values():
            return run.opened
        return Marks(self.position, self.progress.verdicts_end)

    def due_timers(self, now: float, *, hurry: bool = False) -> list[Timer]:
        """With `hurry`, every gap is due. A timer that goes missing is given again later."""
        timers = []
        surplus = len(self.runs) - self.open_runs - self._patience.open_runs
        for run in self.runs.values():
            order = run.order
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

    def _take_event(self, event: Event, offset: int, now: float, taken: Taken) -> None:
        key = (event.fleet, event.run_id, event.attempt)
        run = self.runs.get(key)
        if isinstance(event, LabelEvent) or (
            run is None and self._home(run_key(event.fleet, event.run_id)) != self.number
        ):
            taken.misplaced.append(event)
        elif isinstance(event, Decision | Enforcement):
            self._take_answer(event, offset, taken)
        elif run is None and self.open_runs >= self._patience.open_runs:
            if isinstance(event, Step):
                cause = f"its partition has {self._patience.open_runs:,} open runs, the limit"
                taken.work.append((self._new_run(key, offset), ordering.Refuse(event, cause)))
            elif not isinstance(event, End):
                taken.refused.append(f"the limit of {self._patience.open_runs:,} open runs is met")
        else:
            if run is None:
                run = self.runs[key] = self._new_run(key, offset)
                self.open_runs += 1
            run.last = offset
            self._move(run, ordering.fold(run.order, event), now, taken)

    def _take_answer(self, answer: Decision | Enforcement, offset: int, taken: Taken) -> None:
        origin = alarm_origin(answer.alarm_id or "")
        if origin is None or (origin.fleet, origin.run_id) != (answer.fleet, answer.run_id):
            taken.refused.append("`alarm_id` is not the id of an alarm of this fleet and run")
            return
        # An answer counts even when its run is forgotten, and only the tags are then lost.
        key = (origin.fleet, origin.run_id, origin.attempt)
        taken.work.append((self.runs.get(key) or self._new_run(key, offset), answer))

    def _take_timer(self, timer: Timer, now: float, taken: Taken) -> None:
        run = self.runs.get(timer.run)
        if run is None:
            return
        if timer.type == "gap" and timer.mark == run.order.next:
            self._move(run, ordering.give_up(run.order), now, taken)
        elif timer.type == "expire" and timer.mark == run.last:
            self._move(run, ordering.expire(run.order), now, taken)
            del self.runs[run.key]

    def _new_run(self, key: RunKey, offset: int) -> Run:
        return Run(key, Marks(offset, self.progress.verdicts_end))

    def _move(self, run: Run, folded: ordering.Folded, now: float, taken: Taken) -> None:
        before, (after, effects) = run.order, folded
        run.order = after
        for effect in effects:
            taken.work.append((run, effect))
        if before.held and (not after.held or before.next != after.next):
            del self._holding[run]
        if after.held:
            self._holding.setdefault(run, self._bytes)
        if after.closed:
            self.open_runs -= not before.closed
            run.due = now + self._patience.closed_seconds
        elif not after.waiting:
            run.due = now + self._patience.idle_seconds
        elif not before.waiting or before.next != after.next:
            run.due = now + self._patience.gap_seconds
