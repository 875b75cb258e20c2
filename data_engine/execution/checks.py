"""`expect`: what is wrong with a frame. Messages go into the history, so they quote no values."""

from collections.abc import Iterator

import polars as pl

from data_engine.authoring.steps import Expect

ROWS_NAMED = 5


def breaches(frame: pl.DataFrame, step: Expect) -> Iterator[str]:
    wanted = dict.fromkeys([*step.columns, *step.not_null, *(name for key in step.unique for name in key)])
    if missing := [name for name in wanted if name not in frame.schema]:
        yield f"There is no column {quoted(missing)}. The frame has {quoted(frame.columns) or 'no columns'}."
        return
    for name, dtype in step.columns.items():
        column = frame[name]
        if dtype is not None and column.dtype != dtype and column.null_count() < len(column):
            yield f'Column "{name}" is {column.dtype}, not {dtype}. Declare it in read(), or cast it.'
    for name in step.not_null:
        if frame[name].has_nulls():
            yield f'Column "{name}" is empty in {rows_where(frame[name].is_null())}.'
    for key in step.unique:
        repeated = (
            frame.select(key).is_duplicated()
            & frame.select(pl.any_horizontal(pl.col(list(key)).is_not_null())).to_series()
        )
        if repeated.any():
            yield f"Column {quoted(key)} has repeated values in {rows_where(repeated)}."


def rows_where(mask: pl.Series) -> str:
    numbers = mask.arg_true() + 1
    first = ", ".join(map(str, numbers.head(ROWS_NAMED))) + (", ..." if len(numbers) > ROWS_NAMED else "")
    return f"1 row (data row {first})" if len(numbers) == 1 else f"{len(numbers)} rows (data rows {first})"


def quoted(names: "list[str] | tuple[str, ...]") -> str:
    return ", ".join(f'"{name}"' for name in names)
