"""Removes runs from history, by their subject or their id, and keeps them out."""

import time
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from forewarn.history.paging import among, literal, select
from forewarn.history.rows import Batch
from forewarn.history.store import History, HistoryUnavailable
from forewarn.history.tables import COPIES, RECORDS, SUMMARIES
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import DEFAULT_FLEET
from forewarn.schemas.tombstones import (
    NAMES,
    Tombstone,
    Tombstones,
    run_digest,
    subject_digest,
    their_run_digest,
)

DELETE_SECONDS = 50
_KEYS_AT_ONCE = 5_000
_PAGE_ROWS = 100_000
# Their runs are all in `private_attempts` too, so they are never searched by hash.
_LARGE = ("private_steps", "private_verdicts")
_SMALL = sorted(
    {*RECORDS, *COPIES, *SUMMARIES} - {*_LARGE, "private_dead_letters", "private_notices"}
)
_ERASED = "(SELECT digest FROM private_erasures)"


def _digest(*parts: str) -> str:
    return f"lower(left(hex(SHA256(concat({', '.join(parts)}))), 32))"


_RUN = _digest("'run/'", "fleet", "'/'", "run_id")
_REASONS = (
    _digest("'subject//'", "subject"),
    _digest("'subject/'", "fleet", "'/'", "subject"),
    _digest("'run/'", "fleet", "'/'", "parent_run_id"),
)


class Erased(Struct):
    """What history held until now."""

    runs: int = 0
    dead_letters: int = 0


class _Start(Struct):
    fleet: str
    run_id: str
    subject: str | None
    parent_run_id: str | None
    earliest: float


class _Letter(Struct):
    id: str
    time: datetime
    key: bytes
    names: bytes


class StoredTombstones(Tombstones):
    """The tombstones that a history holds."""

    def __init__(self, history: History) -> None:
        super().__init__()
        self._history = history
        self.count = 0
        """It grows with each erasure."""

    def refresh(self) -> None:
        sql = "SELECT count() AS n FROM private_erasures FINAL"
        if (count := select(self._history, dict[str, int], sql)[0]["n"]) == self.count:
            return
        times: dict[str, float] = {}
        while page := select(
            self._history,
            Tombstone,
            "SELECT digest, max(e.time) AS time FROM private_erasures AS e WHERE digest >"
            f" '{next(reversed(times), '')}' GROUP BY digest ORDER BY digest LIMIT {_PAGE_ROWS}",
        ):
            times.update((stone.digest, stone.time) for stone in page)
        self.times, self.count = times, count

    def add(self, stones: Iterable[Tombstone]) -> None:
        rows = [{"digest": stone.digest, "time": stone.time} for stone in stones]
        if rows:
            block = msgspec.json.Encoder().encode_lines(rows)
            with self._history.client(readonly=False) as client:
                client.raw_insert("private_erasures", insert_block=block, fmt="JSONEachRow")
            self.refresh()

    def follow(self, starts: Iterable[_Start]) -> int:
        """Gives a tombstone to each run that goes with one, and says how many are new."""
        stones, others = set[Tombstone](), set[Tombstone]()
        for start in starts:
            if (moment := self._of(start) or 0) > (self.of_run(start.fleet, start.run_id) or 0):
                stones.add(Tombstone(run_digest(start.fleet, start.run_id), moment))
                if start.subject and self.of_subject("", start.subject, start.earliest):
                    others.add(Tombstone(their_run_digest(start.subject, start.run_id), moment))
        self.add(stones | others)
        return len(stones)

    def screen(self, batch: Batch) -> int:
        """Takes what is erased out of a batch, and says how many rows that was."""
        self.refresh()
        if not self:
            return 0
        before, rows = len(batch), batch.rows.get("private_starts", [])
        starts = msgspec.convert(rows, list[_Start])
        while self.follow(self._firsts(starts)):
            pass
        rows[:] = [row for row, start in zip(rows, starts, strict=True) if not self._of(start)]
        for table, rows in batch.rows.items():
            if table == "private_dead_letters":
                rows[:] = [
                    row
                    for row in rows
                    if not self.covers(row["id"], row["time"], row["key"], row["value"])
                ]
            elif rows and "run_id" in rows[0]:
                runs = {(row["fleet"], row["run_id"]) for row in rows}
                if gone := {run for run in runs if self.of_run(*run)}:
                    rows[:] = [row for row in rows if (row["fleet"], row["run_id"]) not in gone]
        return before - len(batch)

    def covers(self, letter: str, made: datetime, key: bytes, value: bytes) -> bool:
        """The id of a dead letter ends in its record's time, or in the tombstones of a run that
        history never took."""
        parts, sent = letter.split("/"), made.timestamp()
        if parts[-1].isdecimal() and len(parts[-1]) < 20:
            sent = min(sent, int(parts[-1]) / 1000)
        is_named = any(self.times.get(part, -1) >= max(sent, 0) for part in parts)
        return is_named or self.cover_letter(key, value, sent)

    def _of(self, start: _Start) -> float | None:
        return self.of_start(*astuple(start))

    def _firsts(self, starts: list[_Start]) -> list[_Start]:
        """Those that begin a run. Or any agent could erase a run, by naming an erased subject."""
        firsts = {(start.fleet, start.run_id): start for start in reversed(starts)}
        doubted = [run for run, s in firsts.items() if self._of(s) and not self.of_run(*run)]
        for at in range(0, len(doubted), _KEYS_AT_ONCE):
            where = among("fleet, run_id", doubted[at : at + _KEYS_AT_ONCE])
            sql = f"SELECT DISTINCT fleet, run_id FROM private_starts WHERE {where}"
            for row in select(self._history, dict[str, str], sql):
                del firsts[row["fleet"], row["run_id"]]
        return list(firsts.values())


def erase(
    history: History,
    *,
    subject: str | None = None,
    run_id: str | None = None,
    fleets: Collection[str] | None = None,
) -> Erased:
    """Without `fleets`, a subject goes from every fleet, and a run from the default one."""
    if subject and run_id is None:
        within: Collection[str | None] = fleets or [None]
        digests = [subject_digest(fleet, subject) for fleet in within]
    elif run_id and subject is None:
        digests = [run_digest(fleet, run_id) for fleet in fleets or [DEFAULT_FLEET]]
    else:
        raise ForewarnError("name either a subject or a run to erase")
    if fleets is not None and (not fleets or any(not f or "/" in f for f in fleets)):
        raise ForewarnError("a fleet's name is not empty, and holds no slash")
    stored = StoredTombstones(history)
    stored.refresh()
    known = set(stored.times).difference(digests)
    stored.add(Tombstone(digest, time.time()) for digest in digests)
    _follow_all(history, stored)
    # Counted first, since a recorder may sweep at any moment.
    runs = [run for run in _runs(history) if run_digest(*run) not in known]
    letters = len(list(_letters(history, stored)))
    sweep(history)
    return Erased(len(runs), letters)


def sweep(history: History) -> None:
    """Deletes all that the tombstones cover. It is safe to repeat, and to cut short."""
    deadline, stored = time.monotonic() + DELETE_SECONDS, StoredTombstones(history)
    stored.refresh()
    if not stored:
        return
    _follow_all(history, stored)
    runs, letters = _runs(history), [(letter,) for letter in _letters(history, stored)]
    for tables, columns, keys in (
        (_LARGE, "fleet, run_id", runs),  # first, while the others still lead to them
        (_SMALL, "fleet, run_id", runs),
        (["private_dead_letters"], "id", letters),
    ):
        for at in range(0, len(keys), _KEYS_AT_ONCE):
            _delete(history, tables, among(columns, keys[at : at + _KEYS_AT_ONCE]), deadline)


def _follow_all(history: History, stored: StoredTombstones) -> None:
    covered = " OR ".join(f"{reason} IN {_ERASED}" for reason in _REASONS)
    sql = f"SELECT {', '.join(_Start.__struct_fields__)} FROM private_starts WHERE {covered}"
    while stored.follow(select(history, _Start, sql)):
        pass


def _runs(history: History) -> list[tuple[str, str]]:
    """The erased ones of which any row is left."""
    sources = " UNION ALL ".join(f"SELECT fleet, run_id FROM {table}" for table in _SMALL)
    sql = f"SELECT DISTINCT fleet, run_id FROM ({sources}) WHERE {_RUN} IN {_ERASED}"
    return [(row["fleet"], row["run_id"]) for row in select(history, dict[str, str], sql)]


def _letters(history: History, stored: StoredTombstones) -> Iterator[str]:
    names = f"arrayDistinct(extractAll(tryBase64Decode(value), {literal(NAMES)}))"
    after = ""
    while page := select(
        history,
        _Letter,
        f"SELECT id, time, key, base64Encode(arrayStringConcat({names})) AS names"
        f" FROM private_dead_letters WHERE id > {literal(after)} ORDER BY id LIMIT 1000",
    ):
        yield from (letter.id for letter in page if stored.covers(*astuple(letter)))
        after = page[-1].id


def _delete(history: History, tables: Iterable[str], where: str, deadline: float) -> None:
    """By a mutation, which writes the files anew. DELETE FROM would only hide the rows."""
    busy_sql = (
        "SELECT table FROM system.mutations WHERE database = currentDatabase() AND NOT is_done"
    )
    pause = 0.02
    while True:
        busy = {row["table"] for row in select(history, dict[str, str], busy_sql)}
        probe = "SELECT 1 AS found FROM {} WHERE {} LIMIT 1"
        if not (tables := [t for t in tables if select(history, dict, probe.format(t, where))]):
            return
        if time.monotonic() > deadline:
            raise HistoryUnavailable(
                "the erasure stands, and ClickHouse is still deleting its rows. A running recorder "
                "sees that through, and so does the same command again"
            )
        with history.client(readonly=False) as client:
            for table in set(tables) - busy:
                sql = f"ALTER TABLE {table} DELETE WHERE {where}"
                client.command(sql, settings={"max_query_size": 2 * len(sql) + 2**18})
        time.sleep(pause := min(1, 2 * pause))
