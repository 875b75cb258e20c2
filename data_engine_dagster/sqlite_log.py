"""Making thousands of events cheaper to write when the event log is SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import dagster as dg


@contextmanager
def kept_open(instance: dg.DagsterInstance) -> Iterator[None]:
    """Hold an idle connection to the log's index.

    Dagster connects anew for each event, and whoever closes a SQLite file last must flush and delete its
    write-ahead log. The run's own file is left alone: the UI follows a run by watching for that flush.
    """
    path_for = getattr(instance.event_log_storage, "path_for_shard", None)
    with closing(sqlite3.connect(path_for("index") if path_for else ":memory:")) as connection:
        with suppress(sqlite3.Error):
            connection.execute("PRAGMA schema_version").fetchall()
        yield
