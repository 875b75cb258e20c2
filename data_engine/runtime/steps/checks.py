"""Checking a frame's key columns. The messages go into Dagster's history, so they quote no values."""

from collections.abc import Sequence

import polars as pl

from data_engine.errors import DataError

ROWS_NAMED = 5


def require_keys(frame: pl.DataFrame, key: Sequence[str]) -> None:
    """Raise unless every row has a key of its own."""
    if missing := [name for name in key if name not in frame.schema]:
        raise DataError(
            f"The key column {quoted(missing)} is missing. The frame has {quoted(frame.columns)}."
        )
    keys = frame.select(key)
    for column in keys:
        if column.has_nulls():
            raise DataError(
                f'The key "{column.name}" is null in {rows_where(column.is_null())}. Fill or drop them.'
            )
    if keys.n_unique() < keys.height:
        raise DataError(
            f"The key {quoted(keys.columns)} has duplicates in {rows_where(keys.is_duplicated())}. "
            "Remove them, or add a column to the key."
        )


def require_ranges(frame: pl.DataFrame, replace_by: Sequence[str]) -> None:
    """Raise unless it is clear which earlier rows the frame replaces."""
    if missing := [name for name in replace_by if name not in frame.schema]:
        raise DataError(
            f"replace_by names {quoted(missing)}, and the frame has only {quoted(frame.columns)}."
        )
    for column in frame.select(replace_by):
        if column.has_nulls():
            raise DataError(
                f'"{column.name}", which replace_by names, is null in {rows_where(column.is_null())}. '
                "Fill or drop them."
            )
    along = frame[replace_by[-1]]
    if frame.height and not (along.dtype.is_temporal() or along.dtype.is_numeric()):
        raise DataError(
            f'replace_by ends with "{along.name}", which holds neither dates nor numbers, so it has no first '
            f'and last value. Name the date last, and declare it: read(columns={{"{along.name}": pl.Date}}).'
        )


def rows_where(mask: pl.Series) -> str:
    """Words for the rows in which `mask` is true, such as `2 rows (data rows 3, 7)`."""
    numbers = mask.arg_true() + 1
    first = ", ".join(map(str, numbers.head(ROWS_NAMED))) + (", ..." if len(numbers) > ROWS_NAMED else "")
    return f"1 row (data row {first})" if len(numbers) == 1 else f"{len(numbers)} rows (data rows {first})"


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
