"""Dimension tables: a small integer that stands for a combination of values."""

from typing import Literal

import polars as pl

from data_engine.errors import DataError
from data_engine.helpers._arguments import AnyFrame, Names, StrPath, eager, names, select_columns, text
from data_engine.helpers.duckdb.rows import read_table, selection
from data_engine.storage.duckdb.session import transaction
from data_engine.storage.duckdb.table import DuckDBTable
from data_engine.storage.sql_table import quote, split_name
from data_engine.storage.widening import combine


def build_dimension(
    db_path: StrPath, table: str, *, df: AnyFrame, key_column: str = "dimension_key", return_df: bool = True
) -> pl.DataFrame | None:
    """Give each new row of `df` the next key, and return the keys of all its distinct rows."""
    mapping = _build(db_path, table, eager(df), key_column)
    return mapping if return_df else None


def attach_dimension(
    db_path: StrPath,
    table: str,
    *,
    df: AnyFrame,
    on: Names,
    key_column: str = "dimension_key",
    drop_key: bool = False,
) -> pl.DataFrame:
    """Add each row's key, null where the dimension lacks it. `drop_key` drops the `on` columns."""
    frame, on = eager(df), names(on, "on")
    _check_key_is_free(frame, key_column)
    natural = select_columns(frame, on)
    keys = _look_up(natural, read_table(db_path, table, select=[*on, key_column]), table)
    return _with_columns(frame, keys, on if drop_key else [])


def normalize_columns(
    db_path: StrPath,
    table: str,
    *,
    df: AnyFrame,
    on: Names,
    key_column: str = "dimension_key",
    drop_key: bool = True,
    returns: Literal["df", "map"] | None = "df",
) -> pl.DataFrame | None:
    """Build the dimension from the `on` columns, and put its key in their place."""
    if returns not in ("df", "map", None):
        raise ValueError(f'returns must be "df", "map" or None, not {returns!r}.')
    frame, on = eager(df), names(on, "on")
    if returns == "df":
        _check_key_is_free(frame, key_column)
    natural = select_columns(frame, on)
    mapping = _build(db_path, table, natural, key_column)
    if returns != "df":
        return mapping if returns else None
    return _with_columns(frame, _look_up(natural, mapping, table), on if drop_key else [])


def denormalize_columns(
    db_path: StrPath,
    table: str,
    *,
    df: AnyFrame,
    key_column: str = "dimension_key",
    select: Names = "*",
    drop_key: bool = False,
) -> pl.DataFrame:
    """Add the columns that each row's key stands for. `drop_key` drops the key."""
    name, frame = split_name(table), eager(df)
    keys = select_columns(frame, [text(key_column, "key_column")])
    with transaction(db_path, write=False) as db:
        stored = DuckDBTable(db, *name)
        key = stored.column(key_column)
        chosen = stored.columns if select == "*" else names(select, "select")
        wanted = [key_column, *(column for column in chosen if stored.column(column) != key)]
        dimension = db.frame(f"SELECT {selection(stored, wanted)} FROM {stored.sql}")
    natural = _look_up(keys, dimension, table)
    natural = natural.rename(
        {column: f"{column}_right" for column in natural.columns if column in frame.schema}
    )
    return _with_columns(frame, natural, [key_column] if drop_key else [])


def _build(db_path: StrPath, table: str, frame: pl.DataFrame, key_column: str) -> pl.DataFrame:
    name = split_name(table)
    _check_key_is_free(frame, key_column)
    if not frame.width:
        raise ValueError("df needs at least one column: its columns are the dimension's natural key.")
    natural = frame.unique().sort(pl.all(), nulls_last=True)
    with transaction(db_path, write=True, create=True) as db:
        stored = DuckDBTable(db, *name)
        keys, highest = pl.repeat(None, natural.height, dtype=pl.Int64, eager=True), 0
        if stored.columns:
            columns = [key_column, *natural.columns]
            if not stored.find(key_column) or not set(map(stored.find, columns)) >= set(stored.columns):
                raise DataError(
                    f"The columns of {stored} are {', '.join(stored.columns)}, not {', '.join(columns)}. "
                    "A dimension keeps one natural key: select those columns, or use another table."
                )
            # A column may be missing because `compact_database` dropped it when it had only nulls.
            present = [column for column in columns if stored.find(column)]
            dimension = db.frame(f"SELECT {selection(stored, present)} FROM {stored.sql}")
            dimension = dimension.with_columns(pl.lit(None).alias(c) for c in columns if c not in present)
            keys = _look_up(natural, dimension, table).to_series().cast(pl.Int64)
            highest = db.run(f"SELECT max({quote(stored.column(key_column))}) FROM {stored.sql}")[0][0] or 0
        is_new = keys.is_null()
        keys = keys.zip_with(~is_new, is_new.cast(pl.Int64).cum_sum() + highest)
        mapping = pl.DataFrame([keys.alias(key_column), *natural])
        stored.append(mapping.filter(is_new))
    return mapping.sort(pl.first())


def _check_key_is_free(frame: pl.DataFrame, key_column: str) -> None:
    if text(key_column, "key_column").lower() in map(str.lower, frame.columns):
        raise ValueError(f'df already has a column "{key_column}". Drop it, or choose another key_column.')


def _look_up(keys: pl.DataFrame, dimension: pl.DataFrame, table: str) -> pl.DataFrame:
    """For each row of `keys`, the dimension's other columns. Null matches null, and no type is coerced."""
    both = combine({f'table "{table}"': select_columns(dimension, keys.columns), "df": keys})
    both.columns = [f"key {place}" for place in range(both.width)]
    known, wanted = both.head(dimension.height), both.slice(dimension.height)
    rows = wanted.join(
        known.with_row_index(), on=both.columns, how="left", nulls_equal=True, maintain_order="left"
    )
    if rows.height > keys.height:
        raise DataError(
            f'Table "{table}" has several rows for one value of {", ".join(keys.columns)}, so the join would '
            "repeat rows. Join on all the columns of its natural key."
        )
    return pl.DataFrame(
        [column.gather(rows["index"]) for column in dimension if column.name not in keys.schema]
    )


def _with_columns(frame: pl.DataFrame, added: pl.DataFrame, dropped: list[str]) -> pl.DataFrame:
    return pl.DataFrame([*(column for column in frame if column.name not in dropped), *added])
