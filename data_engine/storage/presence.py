"""Whether a table is still there."""

from pathlib import Path

from data_engine.storage.database import MissingError, transaction
from data_engine.storage.files import signature_of
from data_engine.storage.locks import database_lock
from data_engine.storage.stored_table import StoredTable, split_name, table_id

_known: dict[Path, tuple[object, set[str]]] = {}


def has_table(database: Path, table: str) -> bool:
    try:
        with transaction(database, write=False) as db:
            return bool(StoredTable(db, *split_name(table)).columns)
    except MissingError:
        return False


def seems_to_have_table(database: Path, table: str) -> bool:
    """For ticks: opens the database only if it has changed, and trusts a busy one rather than wait."""
    if (signature := signature_of(database)) is None:
        return False
    if database not in _known or _known[database][0] != signature:
        if (tables := _tables(database)) is None:
            return True
        _known[database] = signature, tables
    return table_id(table) in _known[database][1]


def _tables(database: Path) -> set[str] | None:
    import duckdb

    lock = database_lock(database)
    try:
        if not lock.try_acquire():
            return None
        try:
            with duckdb.connect(database, read_only=True) as connection:
                query = "SELECT schema_name || '.' || table_name FROM duckdb_tables()"
                return {name.lower() for (name,) in connection.execute(query).fetchall()}
        finally:
            lock.release()
    except (duckdb.Error, OSError):
        return None
