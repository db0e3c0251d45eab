"""Keeps an event out of history when its id stands for another, and reports it."""

import logging
import time
from collections.abc import Iterable, Sequence

import msgspec

from forewarn.history.rows import Batch
from forewarn.history.seen import Seen, fingerprint, restore
from forewarn.history.store import History
from forewarn.schemas.events import End, Outcome, Start, Step
from forewarn.schemas.ids import RunKey
from forewarn.schemas.masking import SECRETS
from forewarn.schemas.records import DeadLetter, Verdict
from forewarn.schemas.topics import run_key
from forewarn.schemas.wording import counted
from forewarn.streams import metrics
from forewarn.streams.kafka.record import Record

log = logging.getLogger(__name__)

LETTER_ID = "conflict/"
"""Begins the id of each dead letter that is made here."""
CACHE_BYTES = 64 * 2**20
WARNING_SECONDS = 60
_ATTEMPT_BYTES = 700
_EVENT_BYTES = 16
_ENTRY_BYTES = 120  # of a dict or a set

_Refused = Start | Step | End | Outcome


class Conflicts:
    """It caches what history has seen of recent attempts, in two halves. The older is dropped."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._recent: dict[RunKey, Seen] = {}
        self._older: dict[RunKey, Seen] = {}
        self._bytes = 0
        self._untold, self._quiet_until = 0, 0.0

    def forget(self) -> None:
        """Only once history has all that was added."""
        self._recent, self._older, self._bytes = {}, {}, 0

    def begin(self) -> None:
        """Once a batch. The batch before, which may not be written yet, stays in the cache."""
        if self._bytes > CACHE_BYTES // 2:
            self._recent, self._older, self._bytes = {}, self._recent, 0

    def recall(self, keys: Iterable[RunKey]) -> None:
        """Before any of these attempts' events is added. Raises what a query does."""
        wanted = [key for key in keys if key not in self._recent]
        found = restore(self._history, [key for key in wanted if key not in self._older])
        for key in wanted:
            seen = self._older.pop(key) if key in self._older else found.get(key) or Seen()
            self._recent[key] = seen
            entries = len(seen.pending) + len(seen.undigested or ()) + len(seen.differences or ())
            self._bytes += _ATTEMPT_BYTES + len(seen.digests.entries) + _ENTRY_BYTES * entries

    def add_verdict(self, batch: Batch, verdict: Verdict) -> None:
        """One about a step that only another run has is left out."""
        seen = self._recent[verdict.fleet, verdict.run_id, verdict.attempt]
        if seen.is_others_verdict(verdict):
            metrics.CONFLICTS.labels("verdict").inc()
        else:
            batch.add(verdict, verdict.time)

    def add_outcome(self, batch: Batch, outcome: Outcome, record: Record) -> DeadLetter | None:
        seen, received = self._recent[outcome.fleet, outcome.run_id, outcome.attempt], record.time
        if seen.is_others_outcome(outcome, received):
            return self._refuse(batch, outcome, record, seen.owners)
        batch.add(outcome, received)
        return None

    def add_event(
        self, batch: Batch, event: Start | Step | End, record: Record
    ) -> DeadLetter | None:
        """Adds the event if it is new, and its dead letter if it conflicts. Returns that letter."""
        seen = self._recent[event.fleet, event.run_id, event.attempt]
        waiting = len(seen.pending)
        novelty, digests = seen.take(event)
        if novelty == "new":
            self._bytes += _EVENT_BYTES + _ENTRY_BYTES * (len(seen.pending) - waiting)
            batch.add(event, record.time, digests)
            return None
        if novelty == "copy":
            return None
        if row := seen.note(event, novelty, record.time):
            self._bytes += _ENTRY_BYTES
            batch.add(row, row.time)
        return self._refuse(batch, event, record, seen.owners if novelty == "reused" else None)

    def _refuse(
        self, batch: Batch, event: _Refused, record: Record, owners: Sequence[str] | None
    ) -> DeadLetter:
        batch.add(letter := _letter(event, record, owners), letter.time)
        metrics.CONFLICTS.labels("different" if owners is None else "reused").inc()
        self._untold += 1
        if (now := time.monotonic()) >= self._quiet_until:
            log.warning(
                "%s came under an id that stands for another, the last in the fleet %r: "
                "see `forewarn dead-letters list --cause 'used twice'`",
                counted(self._untold, "event"),
                event.fleet,
            )
            self._untold, self._quiet_until = 0, now + WARNING_SECONDS
        return letter


def _letter(event: _Refused, record: Record, owners: Sequence[str] | None) -> DeadLetter:
    """`owners` are those of a run that took another's id. In the id, an erasure finds them."""
    what = f"step {event.step}" if isinstance(event, Step) else f"`{event.__struct_config__.tag}`"
    run = f"{event.run_id!r} (fleet {event.fleet!r}, attempt {event.attempt})"
    if owners is not None:
        cause = (
            f"a run id was used twice: this {what} is not of the first run {run}, which stands. "
            "Give each run a new `run_id`, and post this one's events again under it"
        )
    else:
        remedy = (
            "under a number of its own" if isinstance(event, Step) else "as a new run or attempt"
        )
        cause = (
            f"an id was used twice: the run {run} has a different {what} already, which stands. "
            f"To keep this one too, post it {remedy}"
        )
    value = msgspec.json.encode(SECRETS.of(event))
    return DeadLetter(
        id=LETTER_ID + "/".join((fingerprint(event), *(owners or ()))),
        time=record.time,
        cause=cause,
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        key=run_key(event.fleet, event.run_id),
        value=value,
        size=len(value),
        masked=b"[secret]" in value,
    )
