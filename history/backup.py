"""History as a ZIP file: `TABLE.jsonl` for each table of records, and `manifest.json`.

Rows name their columns, so a later release can take them into tables that have more. What
materialized views derive is left out, since a restore derives it again.
"""

import contextlib
import hashlib
import os
import zipfile
import zlib
from collections.abc import Generator, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Self, cast

import msgspec
import urllib3
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import StreamFailureError
from msgspec import Struct

from forewarn.history import erasure, migrate
from forewarn.history.store import History, HistoryUnavailable, NoHistory
from forewarn.history.tables import ERASURES, RECORDS, SIGN_OUTS
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.files import replacing

FORMAT = 1
TABLES = (ERASURES, SIGN_OUTS, *RECORDS)
"""In the order of a restore."""

_MANIFEST = "manifest.json"
_BLOCK_BYTES = 16 * 2**20
# In the statement, since chDB's client holds the whole answer in memory if they come beside it.
_READING = (
    "SETTINGS max_block_size = 2048, max_threads = 1, date_time_output_format = 'iso',"
    " output_format_json_quote_64bit_integers = 0, output_format_json_escape_forward_slashes = 0"
)
_RESTORING = {"input_format_skip_unknown_fields": 0}


class Table(Struct, frozen=True):
    rows: int
    sha256: str


class Manifest(Struct):
    format: int
    migration: int
    time: datetime
    tables: dict[str, Table]


class _Version(Struct):
    format: int
    migration: int = 0


def back_up(history: History, path: Path) -> Manifest:
    """The file appears whole or not at all, and only its owner can read it."""
    with history.client(readonly=False) as client, replacing(path) as file:
        os.fchmod(file.fileno(), 0o600)
        present = {row[0] for row in client.query("SHOW TABLES").result_rows}
        if "private_migrations" not in present:
            raise NoHistory(f"there is no history at {history.name}")
        manifest = Manifest(FORMAT, max(migrate.applied(client), default=0), datetime.now(UTC), {})
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            # While a recorder writes, this order still gives each verdict its step.
            for table in (table for table in reversed(TABLES) if table in present):
                with archive.open(f"{table}.jsonl", "w", force_zip64=True) as member:
                    manifest.tables[table] = _summed(_copied(_rows(client, table), member))
            archive.writestr(_MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
        file.flush()
        os.fsync(file.fileno())
    return manifest


class Backup:
    """Opening one reads all of it, and refuses it if it is damaged or from a later release."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._faults(), contextlib.ExitStack() as opened:
            self._archive = opened.enter_context(zipfile.ZipFile(path))
            self.manifest = self._read_manifest()
            for name, table in self.manifest.tables.items():
                if _summed(self._blocks(name)) != table:
                    raise ValueError(f"{name} does not have its checksum")
            opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._archive.close()

    def restore(self, history: History) -> None:
        """Adds to what is there. It is safe to repeat, and what either has erased stays so."""
        with history.client(readonly=False) as client:
            for table in (table for table in TABLES if table in self.manifest.tables):
                for block in self._blocks(table):
                    client.raw_insert(table, None, block, _RESTORING, "JSONEachRow")
        erasure.sweep(history)

    def _read_manifest(self) -> Manifest:
        with self._archive.open(_MANIFEST) as member:
            text = member.read(_BLOCK_BYTES)
        version = msgspec.json.decode(text, type=_Version)
        if version.format > FORMAT or version.migration > max(migrate.numbered()):
            raise ForewarnError(f"{self._path} is from a later release: upgrade Forewarn")
        manifest = msgspec.json.decode(text, type=Manifest)
        listed = {_MANIFEST, *(f"{table}.jsonl" for table in manifest.tables if table in TABLES)}
        if manifest.tables.keys() - set(TABLES) or listed != set(self._archive.namelist()):
            raise ValueError("its manifest does not list its tables")
        return manifest

    def _blocks(self, table: str) -> Iterator[bytes]:
        """Of whole rows."""
        with self._faults(), self._archive.open(f"{table}.jsonl") as member:
            while block := member.read(_BLOCK_BYTES) + member.readline(_BLOCK_BYTES):
                if not block.endswith(b"\n"):
                    raise ValueError(f"a row of {table} is cut short")
                yield block

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ForewarnError(f"cannot read {self._path}: {error.strerror or error}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as e:
            raise ForewarnError(f"{self._path} is damaged, or no backup: {e!s:.200}") from None


def _rows(client: Client, table: str) -> Generator[bytes]:
    """One query, and so one moment of the table. A server tells a late fault in its last line."""
    sql, end = f"SELECT * FROM {table} FINAL {_READING}", b"\n"
    try:
        with client.raw_stream(sql, fmt="JSONEachRow") as stream:
            while block := cast(IO[bytes], stream).read(_BLOCK_BYTES):
                end = end[end.rfind(b"\n", 0, -1) + 1 :] + block
                yield block
    except (urllib3.exceptions.HTTPError, StreamFailureError):
        end = b"broken"
    last = end[end.rfind(b"\n", 0, -1) + 1 :]
    if last != b"\n" and (last[:2] + last[-2:] != b'{"}\n' or last.startswith(b'{"exception"')):
        raise HistoryUnavailable(f"ClickHouse broke off while it sent {table}: no backup was made")


def _copied(blocks: Generator[bytes], file: IO[bytes]) -> Iterator[bytes]:
    with contextlib.closing(blocks):
        for block in blocks:
            file.write(block)
            yield block


def _summed(blocks: Iterator[bytes]) -> Table:
    digest, rows = hashlib.sha256(), 0
    for block in blocks:
        digest.update(block)
        rows += block.count(b"\n")
    return Table(rows, digest.hexdigest())
