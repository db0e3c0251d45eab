"""Connections to history: a ClickHouse server, or chDB in a folder."""

import contextlib
import copy
import functools
import queue
import re
import ssl
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

import clickhouse_connect
import filelock
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError

from forewarn.history import replication, settings
from forewarn.history.address import DATABASE, Address
from forewarn.history.migrate import is_up_to_date, migrate
from forewarn.history.reading import QueryError as QueryError
from forewarn.history.settings import QUERY_BYTES, Settings
from forewarn.history.settings import QUERY_SECONDS as QUERY_SECONDS
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.files import make_private_folder

OLDEST_SERVER = "26.3"

_CHDB_CONFIG = Path(__file__).with_name("chdb.xml")
_NOISE = re.compile(r" Expected one of:| ?: while executing| \(version | \(for url ")

# Too many parts, or no Keeper, a read-only replica, or no quorum.
_PASSING_FAULTS = {252, 225, 999, 242, 285, 286, 289, 319}
_LOGIN_FAULTS = {192, 193, 194, 516}

_Connect = Callable[[str | None], Client]


class HistoryUnavailable(ForewarnError):
    """ClickHouse cannot be reached. Trying again may help."""


class NoHistory(ForewarnError):
    def __init__(self, lack: str) -> None:
        super().__init__(f"{lack}: pass --url, --data or --clickhouse")
        self.lack = lack


class FolderInUse(ForewarnError):
    """Another process has the data folder open."""


class Share(NamedTuple):
    """What one query may take."""

    seconds: float
    memory: int = QUERY_BYTES
    threads: int | None = None

    @property
    def settings(self) -> Settings:
        threads = {"max_threads": self.threads} if self.threads else {}
        limits = {"max_execution_time": self.seconds, "max_memory_usage": self.memory}
        return Settings(threads | limits)


class History:
    """An open history. Calls block, and any thread may make them."""

    def __init__(self, name: str, database: str, connect: _Connect) -> None:
        self.name = name
        self.identity: str | None = None
        """Tells one folder from another, also after a move. None for a server."""
        self.database = database
        self.comment = ""
        """It begins each of Forewarn's own queries."""
        self._connect = connect
        self._reading, self._writing = settings.READING, settings.WRITING
        self._extra: dict[str, str] = {}
        self._idle: dict[tuple[object, ...], queue.SimpleQueue[Client]] = {}
        self._plain: Client
        self._resources = contextlib.ExitStack()

    @classmethod
    def on_server(cls, url: str, *, create: bool = True) -> Self:
        """`url` is http[s]://[USER:PASSWORD@]HOST[:PORT][/DATABASE][?ca=&cert=&key=&cluster=].

        Without `create`, nothing is written to the server, not even a migration.
        """
        address = Address.of(url)

        def connect(database: str | None) -> Client:
            return clickhouse_connect.get_client(
                **address.arguments,
                database=database,
                connect_timeout=5,
                send_receive_timeout=QUERY_SECONDS + 10,
                autogenerate_session_id=False,
            )

        return cls(str(address), address.database, connect)._opened(create, address.cluster)

    @classmethod
    def in_folder(cls, folder: Path, *, create: bool = True) -> Self:
        """One process at a time may open a folder, and a process one folder at a time."""
        engine = folder / "clickhouse"
        if not create and not engine.is_dir():
            raise NoHistory(f"there is no history in {folder}")
        if "?" in str(engine.resolve()):  # chDB would take what follows for options
            raise ForewarnError(f"the data folder's path cannot hold a question mark: {folder}")

        def connect(database: str | None) -> Client:
            options = dict.fromkeys(("config-file", "users_config"), f"/dev/fd/{config.fileno()}")
            return clickhouse_connect.get_client(
                interface="chdb", path=str(engine), database=database, chdb_options=options
            )

        history = cls(str(folder), DATABASE, connect)
        try:
            make_private_folder(engine)
            lock = filelock.FileLock(folder / "lock", timeout=0, mode=0o600, thread_local=False)
            history._resources.enter_context(lock)
            # By its descriptor, since chDB would end a path at an ampersand.
            config = history._resources.enter_context(_CHDB_CONFIG.open("rb"))
            if not (identity := engine / "forewarn-id").exists():
                identity.write_text(uuid.uuid4().hex[:12], encoding="ascii")
            identity.chmod(0o600)
            history.identity = identity.read_text(encoding="ascii")
        except filelock.Timeout:
            raise FolderInUse(
                f"the data folder {folder} is in use by another process: "
                "reach that one with --url, or choose another --data"
            ) from None
        except OSError as error:
            raise ForewarnError(f"cannot use the data folder {folder}: {error.strerror}") from None
        return history._opened(migrating=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def reading_with(self, needed: Mapping[str, str]) -> Self:
        """The same history, whose reads also carry these ClickHouse settings. Never close it."""
        other = copy.copy(self)
        other._extra = dict(needed)
        return other

    def named(self, name: str) -> Self:
        """The same history, whose queries `query.cancel` finds by this word. Never close it."""
        other = copy.copy(self)
        other.comment = f"/* {name} */ "
        return other

    def about_user(self, sql: str) -> str:
        """Asks with no settings, since `readonly` hides the grants that it makes useless."""
        with self._translated_errors():
            return self._plain.raw_query(sql).decode()

    def share(self, seconds: float, among: int) -> Share:
        """For each of so many queries at once. In a folder they run in this process, and so get
        half of its cores and a quarter of its memory together."""
        if self.identity is None:
            return Share(seconds)
        cores, memory = self._capacity
        return Share(seconds, min(QUERY_BYTES, memory // 4 // among), max(1, cores // 2 // among))

    @functools.cached_property
    def _capacity(self) -> tuple[int, int]:
        """ClickHouse's figures, which heed a container's limits."""
        with self.client(readonly=True) as client:
            cores, memory = client.query(
                "SELECT getSetting('max_threads'), getServerSetting('max_server_memory_usage')"
            ).result_rows[0]
        return int(cores), int(memory) or 8 * QUERY_BYTES

    @contextlib.contextmanager
    def client(
        self, *, readonly: bool, share: Share | None = None, role: str | None = None
    ) -> Iterator[Client]:
        """Lends a client, and translates its errors. A `role` is one of chdb.xml."""
        kind = (readonly, share, role, *self._extra.items())
        idle = self._idle.setdefault(kind, queue.SimpleQueue())
        with self._translated_errors():
            try:
                client = idle.get_nowait()
            except queue.Empty:
                reading = self._reading.plus(Settings(needed=self._extra))
                reading = reading.plus(share.settings) if share else reading
                client = self._new_client(
                    self.database, reading if readonly else self._writing, role
                )
            try:
                yield client
            finally:
                idle.put(client)

    def _new_client(self, database: str | None, own: Settings, role: str | None = None) -> Client:
        with contextlib.ExitStack() as stack:
            client = stack.enter_context(self._connect(database))
            if role:
                client.command(f"SET ROLE {role}")
            settings.apply(client, own)
            self._resources.push(stack.pop_all())
        return client

    def _opened(self, migrating: bool, cluster: str | None = None) -> Self:
        try:
            with self._translated_errors():
                client = self._plain = self._new_client(None, Settings())
                self._check_version(client)
                if not client.command(f"EXISTS DATABASE `{self.database}`"):
                    if not migrating:
                        raise NoHistory(f"{self.name} has no database `{self.database}`")
                    if cluster:
                        replication.create_database(client, self.database, cluster)
                    else:
                        client.command(f"CREATE DATABASE IF NOT EXISTS `{self.database}`")
                engine = replication.engine_of(client, self.database)
            if engine in replication.SETTINGS:
                reading, writing = replication.SETTINGS[engine]
                self._reading = self._reading.plus(reading)
                self._writing = self._writing.plus(writing)
            elif cluster:
                raise ForewarnError(
                    f"the database `{self.database}` at {self.name} is not replicated: back it "
                    "up, and restore it into a new one with ?cluster="
                )
            if migrating:
                with self.client(readonly=True) as client:
                    is_current = is_up_to_date(client)
                if not is_current:
                    with self.client(readonly=False) as client:
                        migrate(client, replicated=engine == replication.ENGINE)
        except BaseException as error:
            self._resources.close()
            if isinstance(error, QueryError):
                raise ForewarnError(f"cannot open the history at {self.name}: {error}") from None
            raise
        return self

    def _check_version(self, client: Client) -> None:
        if not client.min_version(OLDEST_SERVER):
            raise ForewarnError(
                f"ClickHouse at {self.name} is version {client.server_version}, "
                f"and Forewarn needs {OLDEST_SERVER} or later"
            )

    @contextlib.contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except OperationalError as error:
            raise HistoryUnavailable(
                f"cannot reach ClickHouse at {self.name}{_tls_fault(error)}"
            ) from error
        except ClickHouseError as error:
            message = str(error).rpartition("DB::Exception: ")[2]
            message = _NOISE.split(" ".join(message.split()))[0]
            if (code := getattr(error, "code", None)) in _PASSING_FAULTS:
                raise HistoryUnavailable(f"ClickHouse at {self.name}: {message[:600]}") from error
            if code in _LOGIN_FAULTS:  # its own words are a page of advice
                message = "ClickHouse refused the URL's user, password or certificate"
            raise QueryError(message[:600]) from error


def _tls_fault(error: BaseException | None) -> str:
    while error is not None:
        for one in (error, *error.args):
            if isinstance(one, ssl.SSLCertVerificationError):
                return f": its certificate is not trusted ({one.verify_message}): check ?ca="
            if isinstance(one, ssl.SSLError):
                return f": TLS failed ({one.reason or 'the server hung up'})"
        error = error.__cause__ or error.__context__
    return ""
