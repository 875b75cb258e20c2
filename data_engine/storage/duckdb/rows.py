"""Writing and reading a DuckDB table with no receipts, as the helpers and the IO manager do."""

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
    """Put `frame` in place of the rows that `replacing` selects, or else in place of the whole table.

    When the whole table is replaced, the columns that `frame` lacks are dropped, unless `keep_columns`.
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
    """The rows that `where` selects. If it names a column that the table lacks, there are none."""
    name = split_name(table)
    with transaction(database, write=False, connect=connect) as db:
        stored = DuckDBTable(db, *name).require()
        condition, values = stored.condition(where)
        return db.frame(f"FROM {stored.sql} WHERE {condition}", *values)
