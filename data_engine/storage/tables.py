"""Writing, reading and deleting a table's rows, each in one transaction."""

from contextlib import suppress
from pathlib import Path

import polars as pl

from data_engine.errors import DataError
from data_engine.storage import scope
from data_engine.storage.database import Connect, Database, MissingError, quote, transaction
from data_engine.storage.stored_table import BOOKKEEPING, StoredTable, Where, split_name, table_id

__all__ = [
    "Connect",
    "delete_rows",
    "distinct_values",
    "read_rows",
    "release_rows",
    "write_file_rows",
    "write_rows",
]


def write_rows(
    database: Path,
    table: str,
    frame: pl.DataFrame,
    *,
    replacing: Where | None = None,
    keep_columns: bool = False,
    connect: Connect | None = None,
) -> None:
    """Put `frame` in place of all rows, or of those where every `replacing` column holds one of its texts.

    In place of all rows it also replaces the columns, unless `keep_columns`.
    """
    name = split_name(table)
    with transaction(database, write=True, create=True, connect=connect) as db:
        stored = StoredTable(db, *name)
        dropped = stored.columns.keys() - set(map(stored.find, frame.columns))
        if dropped and frame.width and replacing is None and not keep_columns:
            db.run(f"DROP TABLE {stored.sql}")
            stored = StoredTable(db, *name)
        stored.delete(replacing)
        stored.append(frame)


def delete_rows(database: Path, table: str, where: Where, *, connect: Connect | None = None) -> None:
    """Delete the matching rows, if there are any."""
    name = split_name(table)
    with suppress(MissingError), transaction(database, write=True, connect=connect) as db:
        StoredTable(db, *name).delete(where)


def read_rows(
    database: Path, table: str, where: Where | None = None, *, connect: Connect | None = None
) -> pl.DataFrame:
    """The matching rows. A column that the table lacks matches none."""
    name = split_name(table)
    with transaction(database, write=False, connect=connect) as db:
        stored = StoredTable(db, *name).require()
        condition, values = stored.condition(where)
        return db.frame(f"FROM {stored.sql} WHERE {condition}", *values)


def distinct_values(
    database: Path, table: str, column: str, where: Where | None = None, *, connect: Connect | None = None
) -> list[str]:
    """A column's texts in the matching rows, sorted; none if anything is missing."""
    name = split_name(table)
    with suppress(MissingError), transaction(database, write=False, connect=connect) as db:
        stored = StoredTable(db, *name)
        text = f"CAST({quote(stored.column(column))} AS VARCHAR)"
        condition, values = stored.condition(where)
        query = f"SELECT DISTINCT {text} FROM {stored.sql} WHERE {condition} AND {text} IS NOT NULL"
        return sorted(value for (value,) in db.run(query, *values))
    return []


def write_file_rows(rows: scope.Rows, frame: pl.DataFrame) -> None:
    """Put `frame` in place of one file's rows, which the running flow then owns."""
    name = split_name(rows.table)
    unit = scope.active_unit.get()
    if unit:
        unit.note_rows(rows)
    with transaction(rows.database, write=True, create=True) as db:
        stored, claim = StoredTable(db, *name), _Claim(db, rows)
        where = {rows.column: [rows.value]}
        if unit and (owner := claim.owner()) != unit.flow_id:
            condition, values = stored.condition(where)
            in_use = owner and stored.columns and stored.has_rows(condition, *values)
            if owner and in_use and not unit.is_retired(owner, rows.database):
                raise DataError(
                    f"{unit.flow_id} would replace the rows that {owner} wrote to {stored} with "
                    f"{rows.column} = {rows.value!r}: both flows have a source file of that name. Use "
                    "write_table(), which keeps both, or give each flow its own table or file_hash."
                )
            claim.give_to(unit.flow_id)
        stored.delete(where)
        stored.append(frame)


def release_rows(rows: scope.Rows, flow_id: str) -> None:
    """Delete what `write_file_rows` wrote, unless another flow has taken it over."""
    name = split_name(rows.table)
    with suppress(MissingError), transaction(rows.database, write=True) as db:
        claim = _Claim(db, rows)
        if claim.owner() in (None, flow_id):
            StoredTable(db, *name).delete({rows.column: [rows.value]})
            claim.drop()


class _Claim:
    """The entry in the bookkeeping table that says which flow owns one file's rows."""

    def __init__(self, database: Database, rows: scope.Rows) -> None:
        self._owners = StoredTable(database, BOOKKEEPING, "file_owners")
        self._key = {
            "table_name": [table_id(rows.table)],
            "column_name": [rows.column.lower()],
            "file_hash": [rows.value],
        }

    def owner(self) -> str | None:
        if not self._owners.columns:
            return None
        condition, values = self._owners.condition(self._key)
        found = self._owners.database.run(
            f"SELECT flow_id FROM {self._owners.sql} WHERE {condition}", *values
        )
        return found[0][0] if found else None

    def drop(self) -> None:
        self._owners.delete(self._key)

    def give_to(self, flow_id: str) -> None:
        self.drop()
        self._owners.append(pl.DataFrame({**self._key, "flow_id": [flow_id]}))
