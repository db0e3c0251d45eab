"""Record batches and groups' commits in one SQLite file. A write is committed when it returns.

Topics and groups go by their names without the prefix, so that a new prefix leaves nothing behind.
"""

import bisect
import sqlite3
import struct
import time
from pathlib import Path
from typing import NamedTuple

from forewarn.schemas.topics import Topics

LOCK_SECONDS = 3
"""How long a start waits for the folder's last broker to exit."""
_PAGE_BYTES = 4096
_SPARE_PAGES = 4096
_VACUUM_PAGES = 256
_PARTITIONED = ("steps", "verdicts", "checkpoints")
_SETUP = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA page_size = {page};
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON;
    PRAGMA max_page_count = {pages};
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS partitions (topic, number, start, PRIMARY KEY (topic, number));
    CREATE TABLE IF NOT EXISTS flags (name PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS commits (
        reader, topic, number, offset, metadata, PRIMARY KEY (reader, topic, number));
"""

Place = tuple[str, int]


class Commit(NamedTuple):
    offset: int
    metadata: str


class Batch(NamedTuple):
    first: int
    position: int
    """A running count of the partition's bytes, up to this batch."""
    written: float
    """By the broker's clock."""


class Partition:
    """It holds the offsets from `start` up to `end`, in a table with a row for each batch."""

    def __init__(self, db: sqlite3.Connection, topic: str, number: int, start: int) -> None:
        self.place = (topic, number)
        self.start = start
        self._db, self._table = db, f"{topic}_{number}"
        db.execute(
            f"CREATE TABLE IF NOT EXISTS {self._table}"
            " (last INTEGER PRIMARY KEY, first, position, written, timestamp, data)"
        )
        newest = self._select("last + 1, position + length(data), written", "1", "DESC").fetchone()
        self.end: int = newest[0] if newest else start
        self._position: int = newest[1] if newest else 0
        self.written: float = newest[2] if newest else 0
        """When the newest batch was."""

    def append(self, data: bytes, count: int, timestamp: int) -> int:
        """Returns the offset of the batch's first record, which it writes into the header."""
        first, now = self.end, time.time()
        data = struct.pack(">q", first) + data[8:]
        row = (first + count - 1, first, self._position, now, timestamp, data)
        self._db.execute(f"INSERT INTO {self._table} VALUES (?, ?, ?, ?, ?, ?)", row)
        self.end, self._position, self.written = first + count, self._position + len(data), now
        return first

    def read(self, offset: int, size: int) -> bytes:
        """Whole batches, from the one that holds `offset`, until they come to `size` bytes."""
        batches = []
        for (data,) in self._select("data", "last >= ?", "ASC", offset):
            batches.append(data)
            if (size := size - len(data)) <= 0:
                break
        return b"".join(batches)

    def at(self, offset: int) -> Batch:
        """The batch that holds an offset, or at the end the one to come."""
        row = self._select("first, position, written", "last >= ?", "ASC", offset).fetchone()
        return Batch(*row) if row else Batch(self.end, self._position, time.time())

    def size(self, start: int, end: int) -> int:
        return self.at(end).position - self.at(start).position if start < end else 0

    def written_since(self, moment: float) -> int:
        """The first offset that the broker took at or after a moment, or the end."""
        if moment > self.written:
            return self.end
        if moment <= self.at(self.start).written:
            return self.start
        held = range(self.start, self.end)
        return self.start + bisect.bisect_left(held, moment, key=lambda at: self.at(at).written)

    def stamped_since(self, milliseconds: int) -> tuple[int, int]:
        """The latest timestamp and first offset of the first batch that has so late a record."""
        row = self._select("timestamp, first", "timestamp >= ?", "ASC", milliseconds).fetchone()
        return row or (-1, -1)

    def drop(self, end: int, size: int) -> None:
        """Deletes the oldest batches, about `size` bytes of them, and none from `end` on."""
        beyond = self.at(self.start).position + size
        row = self._select("first", "position >= ?", "ASC", beyond).fetchone()
        start = min(end, row[0] if row else self.end)
        with self._db:
            self._db.execute("BEGIN")
            self._db.execute(f"DELETE FROM {self._table} WHERE last < ?", (start,))
            update = "UPDATE partitions SET start = ? WHERE topic = ? AND number = ?"
            self._db.execute(update, (start, *self.place))
        self.start = start

    def _select(self, columns: str, where: str, order: str, *values: int) -> sqlite3.Cursor:
        sql = f"SELECT {columns} FROM {self._table} WHERE {where} ORDER BY last {order}"
        return self._db.execute(sql, values)


class Log:
    """One process at a time may open a folder. Its calls raise sqlite3.Error."""

    def __init__(self, folder: Path, partitions: int, file_bytes: int) -> None:
        """A folder keeps the number of partitions that it was made with."""
        self.folder = folder
        db = self._db = sqlite3.connect(folder / "log.db", LOCK_SECONDS, isolation_level=None)
        db.executescript(_SETUP.format(page=_PAGE_BYTES, pages=file_bytes // _PAGE_BYTES))
        known = {topic for (topic,) in db.execute("SELECT topic FROM partitions")}
        for topic in set(Topics._fields) - known:
            numbers = range(partitions if topic in _PARTITIONED else 1)
            db.executemany("INSERT INTO partitions VALUES (?, ?, 0)", [(topic, n) for n in numbers])
        rows = db.execute("SELECT * FROM partitions ORDER BY topic, number").fetchall()
        self.partitions: dict[Place, Partition] = {row[:2]: Partition(db, *row) for row in rows}
        self.commits: dict[str, dict[Place, Commit]] = {}
        for group, topic, number, *commit in db.execute("SELECT * FROM commits"):
            self.commits.setdefault(group, {})[topic, number] = Commit(*commit)
        self.rewrite_is_due = bool(
            db.execute("SELECT * FROM flags WHERE name = 'rewrite'").fetchall()
        )
        db.commit()

    def commit(self, group: str, commits: dict[Place, Commit]) -> None:
        rows = [(group, *place, *commit) for place, commit in commits.items()]
        with self._db:
            self._db.execute("BEGIN")
            self._db.executemany("REPLACE INTO commits VALUES (?, ?, ?, ?, ?)", rows)
        self.commits.setdefault(group, {}).update(commits)

    def shrink(self, *, fully: bool) -> bool:
        """Gives some free pages back to the file system, and says whether it did."""
        (free,) = self._db.execute("PRAGMA freelist_count").fetchone()
        if due := bool(free > (0 if fully else _SPARE_PAGES)):
            self._db.executescript(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})")
        return due

    def plan_rewrite(self) -> None:
        """Comes before the deletion that calls for it, and outlasts a crash."""
        if not self.rewrite_is_due:
            self._db.execute("REPLACE INTO flags VALUES ('rewrite')")
            self.rewrite_is_due = True

    def rewrite(self) -> None:
        """`secure_delete` misses the copy that a row leaves behind when it moves between pages."""
        self._db.execute("VACUUM")
        self.empty_wal()
        self._db.execute("DELETE FROM flags WHERE name = 'rewrite'")
        self.rewrite_is_due = False

    def empty_wal(self) -> None:
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()

    def close(self) -> None:
        self._db.close()
