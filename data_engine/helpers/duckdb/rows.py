"""Replace and read the rows of a DuckDB table."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from data_engine.helpers._arguments import AnyFrame, Names, StrPath, eager, names, select_columns, text
from data_engine.storage import unit_hooks
from data_engine.storage.duckdb.rows import write_rows
from data_engine.storage.duckdb.session import transaction
from data_engine.storage.duckdb.table import DuckDBTable
from data_engine.storage.sql_table import quote, split_name
from data_engine.storage.widening import combine


def replace_table(
    db_path: StrPath, table: str, *, df: AnyFrame, return_df: bool = True
) -> pl.DataFrame | None:
    """Put `df` in place of all the table's rows."""
    frame = eager(df)
    if not frame.width:
        raise ValueError("df has no columns. To empty the table, give a frame with columns and no rows.")
    write_rows(Path(db_path), table, frame, keep_columns=True)
    return frame if return_df else None


def replace_rows_by_file(
    db_path: StrPath,
    table: str,
    *,
    df: AnyFrame,
    file_hash: str,
    file_hash_column: str = "file_key",
    return_df: bool = True,
) -> pl.DataFrame | None:
    """Put `df`, marked with `file_hash`, in place of the rows that carry that hash."""
    column, value = text(file_hash_column, "file_hash_column"), text(file_hash, "file_hash")
    frame = eager(df)
    if column in frame.schema and not frame[column].cast(pl.String).eq_missing(value).all():
        raise ValueError(f'df has other values in "{column}". Drop it, or choose another file_hash_column.')
    frame = frame.with_columns(pl.repeat(value, frame.height, eager=True).alias(column))
    database = Path(db_path).expanduser().resolve()
    if unit := unit_hooks.active_unit.get():
        unit.replace_rows(database, table, column, value, frame)
    else:
        write_rows(database, table, frame, replacing={column: [value]})
    return frame if return_df else None


def replace_rows_by_values(
    db_path: StrPath, table: str, *, df: AnyFrame, column: str, return_df: bool = True
) -> pl.DataFrame | None:
    """Put `df` in place of the rows that share one of its values of `column`, null included."""
    name, frame = split_name(table), eager(df)
    values = select_columns(frame, [text(column, "column")]).to_series().unique()
    if values.is_empty():
        raise ValueError("df needs at least one row, since its values say which rows to replace.")
    with transaction(db_path, write=True, create=True) as db:
        stored = DuckDBTable(db, *name)
        if found := stored.find(column):
            db.run(
                f"DELETE FROM {stored.sql} AS stored USING ({stored.lookup(found, values)}) AS wanted "
                f"WHERE stored.{quote(found)} IS NOT DISTINCT FROM wanted.value"
            )
        elif stored.columns and stored.has_rows("true"):
            stored.column(column)  # This raises. Adding the column would keep the rows to be replaced.
        stored.append(frame)
    return frame if return_df else None


def read_table(
    db_path: StrPath, table: str, *, select: Names = "*", where: str | None = None, limit: int | None = None
) -> pl.DataFrame:
    """A table's rows. `where` is SQL, so build it from nothing that a file supplied."""
    if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int)):
        raise TypeError(f"limit must be an integer, not {limit!r}.")
    if limit is not None and limit < 0:
        raise ValueError(f"limit must not be negative, and is {limit}.")
    name, condition = split_name(table), "true" if where is None else text(where, "where")
    with transaction(db_path, write=False) as db:
        stored = DuckDBTable(db, *name)
        query = f"SELECT {selection(stored, select)} FROM {stored.sql} WHERE ({condition}\n)"
        return db.frame(query if limit is None else f"{query} LIMIT {limit}")


def read_sql(db_path: StrPath, *, sql: str) -> pl.DataFrame:
    """The result of a query, run in a read-only transaction."""
    text(sql, "sql")
    with transaction(db_path, write=False) as db:
        return db.frame(sql)


def read_rows_by_values(
    db_path: StrPath, table: str, *, column: str, is_in: Iterable[object], select: Names
) -> pl.DataFrame:
    """The rows whose `column` is one of `is_in`, in that order. `None` matches null."""
    name, values = split_name(table), _series(is_in).unique(maintain_order=True)
    with transaction(db_path, write=False) as db:
        stored = DuckDBTable(db, *name)
        found = stored.column(text(column, "column"))
        return db.frame(
            f"SELECT {selection(stored, select, 'stored')} "
            f"FROM (SELECT *, row_number() OVER () AS _data_engine_row FROM {stored.sql}) AS stored "
            f"JOIN ({stored.lookup(found, values)}) AS wanted "
            f"ON stored.{quote(found)} IS NOT DISTINCT FROM wanted.value "
            "ORDER BY wanted.place, stored._data_engine_row"
        )


def selection(stored: DuckDBTable, select: Names, *alias: str) -> str:
    """A SELECT list for `"*"`, a name or several, spelt as the caller spelt them."""
    chosen = stored.require().columns if select == "*" else names(select, "select")
    return ", ".join(f"{quote(*alias, stored.column(name))} AS {quote(name)}" for name in chosen)


def _series(values: Iterable[object]) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if isinstance(values, str | bytes):
        raise TypeError(f"is_in must be a list of values. For one value, write [{values!r}].")
    by_type: dict[type, list[tuple[int, object]]] = {}
    for place, value in enumerate(values):
        by_type.setdefault(type(value), []).append((place, value))
    # One series would coerce [7, "007"] or [date, datetime]; combine() widens exactly or refuses.
    parts = {
        f"is_in's {kind.__name__} values": pl.DataFrame(
            {"place": [place for place, _ in pairs], "is_in": [value for _, value in pairs]}
        )
        for kind, pairs in by_type.items()
    }
    return combine(parts).sort("place")["is_in"] if parts else pl.Series()
