"""The database that holds a ledger: SQLite in `.state/`, or the one that `DATA_ENGINE_LEDGER` names."""

import os
import re
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import sqlalchemy as sa

from data_engine.errors import DataEngineError, RefusedLoginError, UnavailableError, outage_class
from data_engine.filesystems.backoff import backing_off
from data_engine.ledger import schema
from data_engine.ledger.rows import put_rows
from data_engine.model.address import without_secrets
from data_engine.model.extras import require_extra
from data_engine.model.facts import FORMAT
from data_engine.redaction import redact, remember_secrets
from data_engine.storage.locks import BaseLock, Lock, lock_timeout
from data_engine.storage.names import short_hash

URL_VARIABLE = "DATA_ENGINE_LEDGER"

_HOLDERS = """
SELECT pid, classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND granted
AND objsubid = 1 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


class LedgerDatabase:
    """Transactions and locks that behave alike in SQLite and Postgres. Opening creates the tables."""

    def __init__(self, url: str, locks: Path) -> None:
        remember_secrets(url)
        self.name, self._locks = without_secrets(url), locks
        if not (scheme := re.match(r"(sqlite|postgres|postgresql)(\+\w+)?://", url)):
            raise DataEngineError(f"{URL_VARIABLE} must be a URL, such as postgresql://host/database.")
        self.is_sqlite = scheme[1] == "sqlite"
        self.file = Path(sa.make_url(url).database or "") if self.is_sqlite else None
        self._engine = self._sqlite_engine(sa.make_url(url)) if self.is_sqlite else self._postgres_engine(url)
        self._taken: WeakSet[_AdvisoryLock] = WeakSet()
        self._taking = threading.Lock()
        # SQLite makes a second writer sleep and try again. Threads of one process can simply queue.
        self._writing = threading.RLock()
        self._writer: sa.Connection | None = None
        self.id = self._prepare()
        self._inode = self.file.stat().st_ino if self.file else 0

    def is_current(self) -> bool:
        """False once the ledger has been deleted or replaced under this process."""
        try:
            if self.file and self.file.stat().st_ino != self._inode:
                return False
            with self._engine.connect() as connection:
                return self._about(connection).get("id") == self.id
        except (OSError, sa.exc.DBAPIError, UnavailableError):
            return False

    def close(self) -> None:
        with self._writing:
            if writer := self._writer:
                self._writer = None
                writer.close()
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A connection on which every query sees the same moment."""
        with self._errors(), self._engine.connect() as connection:
            begin = "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql(begin)
            yield connection

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[sa.Connection]:
        """One transaction, during which no other writer runs.

        One that is not `durable` is faster. It survives a crash, but may be lost in a power cut.
        """
        with self._errors(), self._writing:
            if self.is_sqlite:
                with (connection := self._sqlite_writer(durable)).begin():
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                    yield connection
                return
            with self._engine.begin() as connection:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_lock_number('writing')})")
                self._require_locks(connection)
                if not durable:
                    connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
                yield connection

    def _sqlite_writer(self, durable: bool) -> sa.Connection:
        """One connection does all the writing, since a run notes each file that it starts."""
        writer = self._writer = self._writer or self._engine.connect()
        if writer.info.get("durable") != durable:
            with writer.begin():
                writer.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                writer.exec_driver_sql("PRAGMA fullfsync = ON")  # Only macOS heeds it.
            writer.info["durable"] = durable
        return writer

    def lock(self, name: str, subject: str) -> BaseLock:
        """A lock that every user of this ledger sees, and that dies with its process."""
        if self.is_sqlite:
            return Lock(self._locks / f"{short_hash(name)}.lock", subject)
        return _AdvisoryLock(self, name, subject)

    def has_restarted_within(self, seconds: float) -> bool:
        """Whether the server has restarted so lately. That frees the locks of runs that are alive."""
        if self.is_sqlite:
            return False
        with self.reading() as connection:
            uptime = "SELECT extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())"
            return bool(connection.exec_driver_sql(uptime).scalar_one() < seconds)

    def connect(self) -> sa.Connection:
        with self._errors():
            return self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")

    def _require_locks(self, connection: sa.Connection) -> None:
        """Refuse to write if a dropped connection has freed a lock, as another run may have taken over."""
        with self._taking:
            taken = {lock.holder for lock in self._taken}
            if taken and not taken <= set(map(tuple, connection.exec_driver_sql(_HOLDERS))):
                raise UnavailableError(f"The connection to the ledger {self.name} was lost for a while.")

    def _sqlite_engine(self, address: sa.URL) -> sa.Engine:
        assert self.file
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UnavailableError(
                f"The ledger cannot be made in {self.file.parent} ({error.strerror}). "
                "Set DATA_ENGINE_STATE to a folder that can be written to."
            ) from None
        options = {"isolation_level": None, "timeout": max(30, lock_timeout()), "check_same_thread": False}
        return sa.create_engine(address, connect_args=options, max_overflow=-1)

    def _postgres_engine(self, url: str) -> sa.Engine:
        require_extra("postgres", "A ledger in Postgres")
        return sa.create_engine(
            "postgresql+psycopg://",
            creator=partial(self._signed_in, url),
            pool_size=4,
            max_overflow=-1,
            pool_pre_ping=True,
        )

    def _signed_in(self, url: str) -> Any:
        """A new connection. A refused login is not tried again for a while, so that no account is locked."""
        with backing_off(self._locks.parent, url, os.environ.get("PGPASSWORD")):
            try:
                return _connect(url)
            except Exception as error:
                if outage_class(said := " ".join(str(error).split())) is not RefusedLoginError:
                    raise
                raise RefusedLoginError(f"The ledger {self.name} cannot be used: {said}.") from None

    def _prepare(self) -> str:
        """Create the tables if they are missing, check the format, and give the ledger's id."""
        with self.reading() as connection:
            found = self._about(connection) if sa.inspect(connection).has_table(schema.about.name) else {}
        require_known_format(found.get("format", FORMAT), f"The ledger {self.name}")
        if found.get("format") != str(FORMAT):
            if self.file:
                with self.lock("create", "The ledger"), self._errors(), self._engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.writing() as connection:
                schema.metadata.create_all(connection)
                found = {"id": secrets.token_hex(8), **self._about(connection), "format": str(FORMAT)}
                self._set_about(connection, found)
        return found["id"]

    def about(self) -> dict[str, str]:
        with self.reading() as connection:
            return self._about(connection)

    def set_about(self, values: dict[str, str]) -> None:
        with self.writing() as connection:
            self._set_about(connection, values)

    def _set_about(self, connection: sa.Connection, values: dict[str, str]) -> None:
        put_rows(connection, schema.about.c.name, [{"name": n, "value": v} for n, v in values.items()])

    def _about(self, connection: sa.Connection) -> dict[str, str]:
        return {row.name: row.value for row in connection.execute(schema.about.select())}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Turn the driver's errors into ours, which say what to do and hold no secret."""
        try:
            yield
        except sa.exc.DBAPIError as error:
            if type(error.orig) is sqlite3.DatabaseError:
                raise DataEngineError(
                    f"The ledger {self.file} is damaged ({error.orig}). Put a backup in its place, or delete "
                    "it: it is then rebuilt from the store and the outputs' receipts."
                ) from None
            if isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError):
                cause = redact(" ".join(str(error.orig).split()))
                raise UnavailableError(f"The ledger {self.name} cannot be used: {cause}") from None
            if getattr(error.orig, "sqlstate", "") == "42501":
                from data_engine.storage.postgres.connection import WHAT_TO_GRANT, what_the_server_said

                said = what_the_server_said(error.orig or error)
                raise UnavailableError(
                    f"The ledger {self.name} cannot be used: {said}. {WHAT_TO_GRANT}"
                ) from None
            raise


class _AdvisoryLock(BaseLock):
    """A lock in Postgres, which frees it when the connection that holds it closes."""

    POLL_SECONDS = 0.05

    def __init__(self, database: LedgerDatabase, name: str, subject: str) -> None:
        super().__init__(subject)
        self._database, self._number = database, _lock_number(name)

    def try_acquire(self) -> bool:
        database = self._database
        with ExitStack() as unless_taken, database._errors():
            connection = unless_taken.enter_context(database.connect())
            query = f"SELECT pg_backend_pid(), pg_try_advisory_lock({self._number})"
            process, is_taken = connection.exec_driver_sql(query).one()
            if is_taken:
                unless_taken.pop_all()
                self._connection, self.holder = connection, (process, self._number)
                with database._taking:
                    database._taken.add(self)
        return bool(is_taken)

    def is_taken(self) -> bool:
        with self._database._errors(), self._database.connect() as connection:
            return any(number == self._number for _, number in connection.exec_driver_sql(_HOLDERS))

    def release(self) -> None:
        with self._database._taking:
            self._database._taken.discard(self)
        with suppress(sa.exc.DBAPIError):  # A connection that was lost has freed the lock already.
            self._connection.exec_driver_sql(f"SELECT pg_advisory_unlock({self._number})")
        self._connection.close()


def _connect(url: str) -> Any:
    """Connect with keep-alives, so that the server frees the locks of a machine that has died."""
    from data_engine.storage.postgres.connection import connect

    connection = connect(url, autocommit=True)
    connection.execute(
        "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3; "
        "SET default_transaction_isolation = 'read committed'; SET extra_float_digits = 1; "
        # A connection that holds a lock is idle for as long as a step takes. Postgres 13 has no such limit.
        "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
    )
    connection.autocommit = False
    return connection


def _lock_number(name: str) -> int:
    return int(short_hash("data_engine", "ledger", name)[:15], 16)


def require_known_format(found: object, what: str) -> None:
    """Raise if `what` was stored by a later release than this one."""
    if str(found) not in map(str, range(1, FORMAT + 1)):
        raise DataEngineError(
            f"{what} has format {found} and this release reads formats up to {FORMAT}. "
            "Upgrade data-engine-dagster."
        )
