"""What history holds of an attempt, as far as that tells a copy from a different event."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from forewarn.history.paging import among, select
from forewarn.history.reading import json_lines
from forewarn.history.store import History, QueryError
from forewarn.schemas.digests import Digests, Novelty, call_digest, result_digest
from forewarn.schemas.events import End, Outcome, Start, Step
from forewarn.schemas.fields import to_moment
from forewarn.schemas.ids import RunKey
from forewarn.schemas.records import Verdict
from forewarn.schemas.tombstones import start_digests

KEYS_AT_ONCE = 5_000
_KEY = "fleet, run_id, attempt"
_canonical = msgspec.json.Encoder(order="sorted").encode

# Each list has the row that stands first.
_SQL = """
SELECT fleet, run_id, attempt, toBool(max(kind = 'end')) AS ended,
    arraySort(groupArrayIf((place, a, b), kind = 'start')) AS starts,
    arraySort(groupArrayIf((number, place, done, a, b, c), kind = 'step')) AS steps,
    groupUniqArrayIf(mark, kind = 'difference') AS differences,
    arraySort(groupArrayIf((place, at, sent, owners), kind = 'reuse')) AS reuses
FROM (
    SELECT fleet, run_id, attempt, 'start' AS kind, bitNot(precedence) AS place, time AS at,
        0 AS number, false AS done, if({task_counts}, CRC32(task), NULL) AS a,
        if({start_counts}, digest, NULL) AS b, NULL AS c, '' AS mark, NULL AS sent, [] AS owners
    FROM private_starts WHERE {where}
    UNION ALL
    SELECT fleet, run_id, attempt, 'step', bitNot(precedence), time, step, toBool(phase = 'done'),
        if({step_counts}, call_digest, NULL), result_digest, pending_digest, '', NULL, []
    FROM private_steps WHERE {where}
    UNION ALL
    SELECT fleet, run_id, attempt, 'end', 0, time, 0, false, NULL, NULL, NULL, '', NULL, []
    FROM private_ends WHERE {where}
    UNION ALL
    SELECT fleet, run_id, attempt, 'difference', 0, time, 0, false, NULL, NULL, NULL, fingerprint,
        NULL, []
    FROM private_differences WHERE {where}
    UNION ALL
    SELECT fleet, run_id, attempt, 'reuse', bitNot(precedence), time, 0, false, NULL, NULL, NULL,
        '', sent, owners
    FROM private_reuses WHERE {where}
)
GROUP BY fleet, run_id, attempt
"""


class _Key(Struct):
    fleet: str
    run_id: str
    attempt: int


class _Stored(_Key):
    ended: bool
    starts: list[tuple[int, int | None, int | None]]
    steps: list[tuple[int, int, bool, int | None, int | None, int | None]]
    differences: list[str]
    reuses: list[tuple[int, datetime, datetime | None, list[str]]]


class Difference(_Key):
    """A row of `private_differences`."""

    time: datetime
    fingerprint: str
    version: Literal[1] = 1


class Reuse(_Key):
    """A row of `private_reuses`."""

    time: datetime
    fingerprint: str
    sent: datetime | None
    owners: list[str]
    """The tombstones that would erase the new run, beside that of its id."""
    version: Literal[1] = 1


def fingerprint(event: Start | Step | End | Outcome) -> str:
    """Without the time or the usage, which a sender may renew when it tries again.

    Nor with the model and tools, which stored fingerprints were made without.
    """
    if isinstance(event, Start):
        event = replace(event, model=None, tools=[])
    elif isinstance(event, Step):
        event = replace(event, tokens_in=None, tokens_out=None, cost=None, seconds=None)
    return hashlib.sha256(_canonical(replace(event, time=None))).hexdigest()[:32]


class Seen(Struct, gc=False):
    """Judges an attempt's events alike, however often they are read."""

    digests: Digests = msgspec.field(default_factory=Digests)
    pending: dict[int, int] = {}
    """The calls' digests of the steps that are not done."""
    undigested: dict[int, bool] | None = None
    """Whether each step that has no digest is done. -1 is the `start`."""
    differences: set[str] | None = None
    """Met again after the `end`, one of these would be taken for another run's."""
    reuse: tuple[datetime, datetime | None] | None = None
    """When the other run's first event was received, and the time that it states."""
    owners: Sequence[str] = ()

    def take(self, event: Start | Step | End) -> tuple[Novelty, dict[str, int | None] | None]:
        """With the digests for the row of a new one."""
        digests, columns = self.digests, None
        was_reused = digests.reused
        if type(event) is Step:
            number, done, call = event.step, event.phase == "done", call_digest(event)
            if self.undigested and self._lacks_digest(number, done):
                return "copy", None
            novelty = digests.take_step(number, done, call, result := result_digest(event))
            if novelty == "new":
                before = self.pending.pop(number, None)
                columns = {"call_digest": call, "result_digest": result, "pending_digest": before}
                if not done:
                    self.pending[number] = call
            elif not done and (known := digests.find(number, True)) and known[0] == call:
                digests.reused = was_reused  # history keeps no pending row that came after its done
                return "copy", None
        elif type(event) is Start and self.undigested and -1 in self.undigested:
            return "copy", None
        elif (novelty := digests.take(event)) == "new" and type(event) is Start:
            columns = {"digest": digests.start}
        if novelty == "reused" and self.differences and fingerprint(event) in self.differences:
            digests.reused, novelty = was_reused, "different"
        return novelty, columns

    def note(
        self, event: Start | Step | End, novelty: Novelty, received: datetime
    ) -> Difference | Reuse | None:
        """For an event that is `different` or `reused`: the row by which history remembers that."""
        names = event.fleet, event.run_id, event.attempt
        if novelty == "different":
            self.differences = self.differences or set()
            self.differences.add(mark := fingerprint(event))
            return Difference(*names, received, mark)
        if type(event) is Start:
            self.owners = start_digests(event.fleet, event.subject, event.parent_run_id)
        elif self.reuse:
            return None
        sent = None if event.time is None else to_moment(event.time)
        self.reuse = self.reuse or (received, sent)
        return Reuse(*names, received, fingerprint(event), sent, list(self.owners))

    def is_others_outcome(self, outcome: Outcome, received: datetime) -> bool:
        """By its time and not by the order of reading, which no two topics share."""
        if self.reuse is None:
            return False
        since, sent = self.reuse
        stated_earlier = sent and outcome.time is not None and to_moment(outcome.time) < sent
        return received >= since and not stated_earlier

    def is_others_verdict(self, verdict: Verdict) -> bool:
        number, done = verdict.step, verdict.phase == "done"
        return self.reuse is not None and not (
            self._lacks_digest(number, done) or self.digests.find(number, done)
        )

    def _lacks_digest(self, number: int, done: bool) -> bool:
        stored_done = (self.undigested or {}).get(number)
        return stored_done is not None and stored_done >= done


def restore(history: History, keys: Sequence[RunKey]) -> dict[RunKey, Seen]:
    """Those that history has. Most are new, and one small table tells that."""
    found: dict[RunKey, Seen] = {}
    for at in range(0, len(keys), KEYS_AT_ONCE):
        where = among(_KEY, keys[at : at + KEYS_AT_ONCE])
        known = select(history, _Key, f"SELECT DISTINCT {_KEY} FROM private_attempts WHERE {where}")
        found |= _read(history, list(map(astuple, known))) if known else {}
    return found


def _read(history: History, keys: Sequence[RunKey]) -> dict[RunKey, Seen]:
    try:
        with history.client(readonly=True) as client:
            return read_rows(json_lines(client, seen_sql(among(_KEY, keys))))
    except QueryError:  # long runs may pass a query's limits
        if not (half := len(keys) // 2):
            raise
        return _read(history, keys[:half]) | _read(history, keys[half:])


def seen_sql(where: str, *, unmasked: bool = False) -> str:
    """For `read_rows`. To judge `unmasked` events, rows that may be masked go without digests."""

    def counts(*columns: str) -> str:
        texts = ", ".join(f"ifNull(toString({column}), '')" for column in columns)
        marks = r"'\\*|\\[(secret|email|card|masked)\\]'"
        return f"NOT match(concat('', {texts}), {marks})" if unmasked else "1"

    return _SQL.format(
        where=where,
        task_counts=counts("task"),
        start_counts=counts("instructions", "tags", "agent_version"),
        step_counts=counts("agent", "thought", "message", "tool", "arguments", "result", "error"),
    )


def read_rows(rows: bytes) -> dict[RunKey, Seen]:
    stored = msgspec.json.Decoder(_Stored).decode_lines(rows)
    return {(one.fleet, one.run_id, one.attempt): _restored(one) for one in stored}


def _restored(stored: _Stored) -> Seen:
    seen, undigested, last = Seen(differences=set(stored.differences) or None), {}, None
    digests = seen.digests
    if stored.starts:
        _, digests.task, digests.start = stored.starts[0]
        if digests.task is None:
            undigested[-1] = True
    for number, _, done, call, result, pending in stored.steps:
        if number == last:
            continue
        last = number
        if call is None or result is None:
            undigested[number] = done
            continue
        if pending is not None:
            digests.take_step(number, False, pending, 0)
        digests.take_step(number, done, call, result)
        if not done:
            seen.pending[number] = call
    seen.undigested, digests.ended = undigested or None, stored.ended
    if stored.reuses:
        digests.reused, seen.reuse, seen.owners = True, stored.reuses[0][1:3], stored.reuses[-1][3]
    return seen
