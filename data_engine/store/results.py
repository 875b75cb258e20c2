"""Turning a frame into a result, and giving a result's rows the types that their columns have now."""

import io
from collections.abc import Sequence
from typing import cast

import polars as pl

from data_engine.errors import DataError
from data_engine.model.facts import RESPELT, Column, Result
from data_engine.storage.fingerprints import digest_of_stream
from data_engine.storage.widening import EXACT_IN_FLOAT, cast_exactly
from data_engine.store.store import object_name

_TEXT_MAY_BE = {str(dtype): dtype for dtype in (pl.Int64(), pl.Float64(), pl.Date())}


def result_of(frame: pl.DataFrame, flow_id: str) -> tuple[Result, bytes]:
    """A frame as a result, and the bytes to store for it. The same rows give the same bytes."""
    if objects := [name for name, dtype in frame.schema.items() if dtype == pl.Object]:
        raise DataError(f'Column "{objects[0]}" holds Python objects, which cannot be stored. Cast it.')
    try:
        frame.rechunk().write_parquet(buffer := io.BytesIO(), compression="lz4", statistics=False)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"The frame cannot be stored: {error}") from error
    content, columns = digest_of_stream(buffer), tuple(map(_described, frame))
    result = Result(content=content, stored=object_name(flow_id, content), rows=frame.height, columns=columns)
    return result, buffer.getvalue()


def with_casts(frame: pl.DataFrame, casts: Sequence[Column]) -> pl.DataFrame:
    """The frame with some columns respelt, as text, or no longer as text. No value is lost."""
    if not casts:
        return frame
    types = {one.name: one.type for one in casts if one.type != RESPELT}
    names = {one.name: one.trait for one in casts if one.type == RESPELT}
    columns = (_cast(one, types[one.name]) if one.name in types else one for one in frame)
    return pl.DataFrame([one.alias(names.get(one.name, one.name)) for one in columns])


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


def _largest(column: pl.Series) -> int:
    return max(abs(cast(int, column.min())), abs(cast(int, column.max())))


def _reads_as(text: pl.Series, dtype: pl.DataType) -> bool:
    if not dtype.is_float():
        return cast_exactly(text, dtype) is not None
    return _cast(text.cast(dtype, strict=False), "String").equals(text.str.strip_suffix(".0"))
