"""Which of Delta's types holds each Polars type."""

import polars as pl

from data_engine.errors import DataError
from data_engine.storage.widening import cast_exactly, common_type

_KNOWN = (
    *(pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Float32, pl.Float64, pl.Decimal),
    *(pl.String, pl.Binary, pl.Date, pl.Datetime),
)


def nearest_type(dtype: pl.DataType) -> pl.DataType:
    """The type in which Delta gives such values back. A column with no type is text until it gets a value."""
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(nearest_type(pl.Series(dtype=dtype.inner).dtype))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({name: nearest_type(inner) for name, inner in pl.Schema(dtype.to_schema()).items()})
    if isinstance(dtype, pl.Datetime):
        return pl.Datetime("us", dtype.time_zone and "UTC")
    return pl.String() if dtype == pl.Null else common_type(dtype)


def storable(column: pl.Series) -> pl.Series:
    """The column in a type that Delta has. Raises `DataError` rather than change a value."""
    if not _is_known(dtype := nearest_type(column.dtype)):
        problem = "Delta has no such type. Cast it to a number or to text"
    elif (cast := cast_exactly(column, dtype)) is None:
        problem = "Delta cannot hold its values exactly. Round them, or cast the column to another type"
    else:
        return column if column.dtype == pl.Null else cast
    raise DataError(f'Column "{column.name}" is {column.dtype}, and {problem}.')


def _is_known(dtype: object) -> bool:
    if isinstance(dtype, pl.Struct):
        names = {field.name.lower() for field in dtype.fields}
        return 0 < len(names) == len(dtype.fields) and all(_is_known(field.dtype) for field in dtype.fields)
    return _is_known(dtype.inner) if isinstance(dtype, pl.List) else isinstance(dtype, _KNOWN)
