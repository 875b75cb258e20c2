"""Turning a frame into a result, and giving a result's rows the types that their columns have now."""

from collections.abc import Iterator, Sequence
from typing import cast

import polars as pl

from data_engine.errors import DataError
from data_engine.model.facts import RESPELT, Column, Result
from data_engine.storage.batches import AnyRows, Rows, Spool, as_parquet, batches_of
from data_engine.storage.contents import Content, stream_of
from data_engine.storage.fingerprints import digest_of_stream
from data_engine.storage.widening import EXACT_IN_FLOAT, cast_exactly
from data_engine.store.store import object_name

_TEXT_MAY_BE = {str(dtype): dtype for dtype in (pl.Int64(), pl.Float64(), pl.Date())}


def result_of(frame: Rows, flow_id: str, file: Content | None = None) -> tuple[Result, Content]:
    """A frame as a result, and the bytes to store for it. The same rows give the same bytes.

    A frame that was read from a Parquet `file` is stored as that file.
    """
    if objects := [name for name, dtype in frame.schema.items() if dtype == pl.Object]:
        raise DataError(f'Column "{objects[0]}" holds Python objects, which cannot be stored. Cast it.')
    try:
        stored = file or as_parquet(frame, compression="lz4", statistics=False)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"The frame cannot be stored: {error}") from error
    content = digest_of_stream(stream_of(stored))
    columns = _described_in_batches(frame) if isinstance(frame, Spool) else tuple(map(_described, frame))
    result = Result(content=content, stored=object_name(flow_id, content), rows=frame.height, columns=columns)
    return result, stored


def with_casts(frame: pl.DataFrame, casts: Sequence[Column]) -> pl.DataFrame:
    """The frame with some columns respelt, as text, or no longer as text. No value is lost."""
    if not casts:
        return frame
    types = {one.name: one.type for one in casts if one.type != RESPELT}
    names = {one.name: one.trait for one in casts if one.type == RESPELT}
    columns = (_cast(one, types[one.name]) if one.name in types else one for one in frame)
    return pl.DataFrame([one.alias(names.get(one.name, one.name)) for one in columns])


def shown_rows(rows: AnyRows, casts: Sequence[Column], shown: pl.Series | None) -> Iterator[pl.DataFrame]:
    """A result's batches with their casts. `shown` has the numbers of the rows to keep, in order."""
    start = 0
    for batch in batches_of(rows):
        frame, stop = with_casts(batch, casts), start + batch.height
        own = None if shown is None else shown[shown.search_sorted(start) : shown.search_sorted(stop)]
        yield frame if own is None or len(own) == frame.height else frame[own - start]
        start = stop


def _cast(column: pl.Series, dtype: str) -> pl.Series:
    if dtype in _TEXT_MAY_BE:
        return column.cast(_TEXT_MAY_BE[dtype])
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text  # As `read_file` gives it.


def _described(column: pl.Series) -> Column:
    dtype = column.dtype
    if column.null_count() == len(column):
        return Column(column.name, "Null")
    trait = ""
    if dtype == pl.String and (column[0] or "0").lstrip("-")[:1].isdigit():  # Most text is ruled out at once.
        trait = next((name for name, other in _TEXT_MAY_BE.items() if _reads_as(column, other)), "")
    elif dtype.is_integer() and _largest(column) > EXACT_IN_FLOAT:
        trait = "large"
    return Column(column.name, str(dtype), trait)


def _described_in_batches(rows: Spool) -> tuple[Column, ...]:
    """What `_described` would say of each whole column."""
    by_column = zip(*(list(map(_described, batch)) for batch in rows.batches()), strict=True)
    columns = []
    for (name, dtype), parts in zip(rows.schema.items(), by_column, strict=True):
        traits = {one.trait for one in parts if one.type != "Null"}
        if "large" in traits:
            traits = {"large"}
        elif traits == {"Int64", "Float64"}:
            are_floats = all(_reads_as(batch[name], pl.Float64()) for batch in rows.batches([name]))
            traits = {"Float64" if are_floats else ""}
        trait = min(traits) if len(traits) == 1 else ""
        columns.append(Column(name, str(dtype) if traits else "Null", trait))
    return tuple(columns)


def _largest(column: pl.Series) -> int:
    return max(abs(cast(int, column.min())), abs(cast(int, column.max())))


def _reads_as(text: pl.Series, dtype: pl.DataType) -> bool:
    if not dtype.is_float():
        return cast_exactly(text, dtype) is not None
    return _cast(text.cast(dtype, strict=False), "String").equals(text.str.strip_suffix(".0"))
