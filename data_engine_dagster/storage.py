"""A faster form of Dagster's SQLite storage. The files and their contents stay Dagster's own.

The stock classes build a SQLAlchemy engine for every query, and make two transactions for every event. The
classes here keep their connections open, can store many files' events in one transaction, and add two
indexes. They override private methods, so they are used only with a version of Dagster that they were tested
with.
"""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage import sqlite
from dagster._core.storage.event_log import SqlEventLogStorageTable, SqliteEventLogStorage
from dagster._core.storage.runs import SqliteRunStorage
from dagster._core.storage.schedules import SqliteScheduleStorage
from dagster._core.storage.sqlite_storage import DagsterSqliteStorage

from data_engine.storage.atomic import flush
from data_engine_dagster.internals import TESTED_WITH

_MOST_RUN_LOGS_OPEN = 8
_FILE_EVENTS = (dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION)


class SqliteStorage(DagsterSqliteStorage):
    """Name this class in `dagster.yaml`, under `storage: custom:`. It takes the stock `base_dir`."""

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        runs = sqlite.create_db_conn_string(str(Path(base_dir, "history")), "runs")
        schedules = sqlite.create_db_conn_string(str(Path(base_dir, "schedules")), "schedules")
        is_tested = dg.__version__ in TESTED_WITH
        if is_tested and _has_its_tables(runs) and _has_its_tables(schedules):
            super(DagsterSqliteStorage, self).__init__()  # type: ignore[no-untyped-call]
            self.base_dir, self._inst_data = base_dir, inst_data
            self._schedule_storage = SqliteScheduleStorage(schedules)
        else:
            super().__init__(base_dir, inst_data)
        if is_tested:
            self._run_storage = _Runs(runs)
            self._event_log_storage = EventLog(str(Path(base_dir, "history", "runs")))
            _add_index(self._run_storage.connect, "runs", "pipeline_name, status, update_timestamp")
            _add_index(
                self._event_log_storage.index_connection, "asset_check_executions", "asset_key, check_name"
            )

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Mapping[str, Any]) -> Self:
        return cls.from_local(config_value["base_dir"], inst_data)


class _Runs(SqliteRunStorage):
    @cached_property
    def _engine(self) -> sa.Engine:
        # The engine is kept for its cache of compiled SQL. Its connections are not, as threads share it.
        return sa.create_engine(self._conn_string, poolclass=sa.NullPool)

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            yield connection


class EventLog(SqliteEventLogStorage):
    def __init__(self, base_dir: str) -> None:
        self._engines: dict[tuple[int, str], sa.Engine] = {}
        self._tables: set[str] = set()
        self._has_index_columns = False
        self._this_thread = threading.local()
        super().__init__(base_dir)

    @contextmanager
    def in_bulk(self) -> Iterator[None]:
        """Put off the materializations and observations that this thread stores, until the block ends.

        They are written sooner if the thread reads the log or stores another event, so their order holds.
        """
        self._this_thread.waiting = []
        try:
            yield
        finally:
            try:
                self._write_waiting()
            finally:
                self._this_thread.waiting = None

    def store_event(self, event: dg.EventLogEntry) -> None:
        waiting = getattr(self._this_thread, "waiting", None)
        if waiting is not None and event.dagster_event_type in _FILE_EVENTS:
            waiting.append(event)
            return
        super().store_event(event)
        self._wake_followers(event.run_id)

    def _write_waiting(self) -> None:
        if not (waiting := getattr(self._this_thread, "waiting", None)):
            return
        self._this_thread.waiting = []
        for run_id, events in groupby(waiting, key=lambda event: event.run_id):
            self._store_together(run_id, list(events))
            self._wake_followers(run_id)

    def _store_together(self, run_id: str, events: list[dg.EventLogEntry]) -> None:
        """Leave the same rows as the stock `store_event` would for each of these events in turn."""
        table, rows = SqlEventLogStorageTable, [self._event_to_row(event) for event in events]
        with self.run_connection(run_id) as connection:
            connection.execute(table.insert(), rows)
        with self.index_connection() as connection:
            connection.execute(table.insert(), rows)
            # The transaction is SQLite's only writer, so the new rows have consecutive ids.
            last_id = connection.execute(sa.select(sa.func.max(table.c.id))).scalar_one()
            ids = range(last_id - len(rows) + 1, last_id + 1)
            self._store_asset_event_tags(connection, events, ids)
            # An asset's own row describes only its latest event of each kind.
            latest = {(row["asset_key"], row["dagster_event_type"]): at for at, row in enumerate(rows)}
            for at in sorted(latest.values()):
                self._store_asset_event(connection, events[at], ids[at])

    def _wake_followers(self, run_id: str) -> None:
        # The UI follows a run by watching its file, which a write to the write-ahead log leaves unchanged.
        with suppress(OSError):
            os.utime(self.path_for_shard(run_id))

    def has_table(self, table_name: str) -> bool:
        """A migration only ever adds tables, so each is looked for only until it is found."""
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def dispose(self) -> None:
        super().dispose()
        with self._db_lock:
            while self._engines:
                self._engines.popitem()[1].dispose()

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sa.Connection]:
        self._write_waiting()
        with self._db_lock:
            # A forked process must not use its parent's connections.
            engine = self._engines.pop((os.getpid(), shard), None) or self._open(shard)
            self._engines[os.getpid(), shard] = engine
            oldest = next(iter(self._engines))
            if len(self._engines) > _MOST_RUN_LOGS_OPEN and oldest[0] == os.getpid():
                self._engines.pop(oldest).dispose()
            with engine.begin() as connection:
                yield connection

    def _open(self, shard: str) -> sa.Engine:
        url, path = self.conn_string_for_shard(shard), Path(self.path_for_shard(shard))
        options = {"timeout": sqlite.SQLITE_BUSY_TIMEOUT_SECONDS, "check_same_thread": False}
        if not (shard in self._initialized_dbs or self._copy_empty_log(path) or _has_its_tables(url)):
            self._initdb(sa.create_engine(url, poolclass=sa.NullPool, connect_args=options))
        self._initialized_dbs.add(shard)
        engine = sa.create_engine(url, poolclass=sa.StaticPool, connect_args=options)
        with engine.connect() as connection:
            # A power cut may then lose the last events, but damages nothing, and the ledger has the facts.
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
        return engine

    def _copy_empty_log(self, path: Path) -> bool:
        """Start a run's log as a copy of an empty one, as making its tables takes ten times as long."""
        empty = path.with_name(f"empty-{dg.__version__}.template")
        if path.exists():
            return False
        with suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            draft = Path(folder, "draft")
            if not (empty.exists() and empty.stat().st_size):
                self._initdb(
                    sa.create_engine(sa.URL.create("sqlite", database=str(draft)), poolclass=sa.NullPool)
                )
                flush([draft])  # Otherwise a power cut could spoil the log of every later run.
                draft.replace(empty)
            shutil.copyfile(empty, draft)
            path.hardlink_to(draft)  # Unlike a rename, this fails if another process has made the log.
            return True
        return False

    def _has_asset_key_index_cols_on_connection(self, conn: sa.Connection) -> bool:
        """A migration only ever adds these columns, so they are looked for only until they are found."""
        if not self._has_index_columns:
            self._has_index_columns = super()._has_asset_key_index_cols_on_connection(conn)
        return self._has_index_columns


def _add_index(
    connect: Callable[[], AbstractContextManager[sa.Connection]], table: str, columns: str
) -> None:
    """Without these, a tick would pass over all of a job's runs, and all of a check's results."""
    # The file may be busy, or still to be migrated. The next process tries again.
    with suppress(sa.exc.OperationalError), connect() as connection:
        connection.exec_driver_sql(f"CREATE INDEX IF NOT EXISTS data_engine_{table} ON {table} ({columns})")


def _has_its_tables(url: str) -> bool:
    """Whether a file has its version, which Dagster writes last. Dagster's own test loads every migration."""
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with suppress(sa.exc.DatabaseError), engine.connect() as connection:
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").first() is not None
    return False
