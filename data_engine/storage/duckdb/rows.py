"""Writing and reading a table's rows, each in one transaction."""

from pathlib import Path

import polars as pl

from data_engine.storage.duckdb.session import Connect, transaction
from data_engine.storage.duckdb.table import DuckDBTable, Where
from data_engine.storage.sql_table import split_name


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
        stored = DuckDBTable(db, *name)
        if replacing is None and not keep_columns:
            stored.empty_for(frame)
        else:
            stored.delete(replacing)
        stored.append(frame)


def read_rows(
    database: Path, table: str, where: Where | None = None, *, connect: Connect | None = None
) -> pl.DataFrame:
    """The matching rows. A column that the table lacks matches none."""
    name = split_name(table)
    with transaction(database, write=False, connect=connect) as db:
        stored = DuckDBTable(db, *name).require()
        condition, values = stored.condition(where)
        return db.frame(f"FROM {stored.sql} WHERE {condition}", *values)
