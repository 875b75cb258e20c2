"""Polars types as dlt's, and rows from a database driver as frames."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Any

import polars as pl
from dlt.common.destination import DestinationCapabilitiesContext
from dlt.common.schema.typing import TColumnSchema
from dlt.destinations.impl.bigquery.factory import BigQueryTypeMapper

from data_engine.errors import DataError
from data_engine.storage.widening import cast_exactly, common_type

_PLAIN: dict[Any, pl.DataType] = {
    "bool": pl.Boolean(),
    "bigint": pl.Int64(),
    "double": pl.Float64(),
    "text": pl.String(),
    "binary": pl.Binary(),
    "date": pl.Date(),
    "time": pl.Time(),
}


class BigQueryTypes(BigQueryTypeMapper):
    def to_db_decimal_type(self, column: TColumnSchema) -> str:
        """dlt would ask for NUMERIC(38,2), although that type has at most 29 digits before the point."""
        precision, scale = column.get("precision") or 38, column.get("scale") or 0
        return f"{'BIG' if precision - scale > 29 or scale > 9 else ''}NUMERIC({precision},{scale})"


def nearest_type(dtype: pl.DataType) -> pl.DataType:
    """Numbers get their widest type at once, since not every warehouse can widen a column."""
    dtype = common_type(dtype)
    if isinstance(dtype, pl.Datetime):
        return pl.Datetime("us", dtype.time_zone and "UTC")
    if dtype.is_integer() or dtype.is_float():
        return pl.Int64() if dtype.is_integer() else pl.Float64()
    return pl.String() if dtype == pl.Null else dtype


def storable(column: pl.Series, can: DestinationCapabilitiesContext) -> pl.Series:
    """The column in a type that dlt loads. Raises `DataError` rather than change a value."""
    dtype, nanoseconds = nearest_type(column.dtype), 10 ** (9 - min(can.timestamp_precision, 6))
    if "\n" in column.name:
        problem = "its name has a line break, which not every warehouse allows. Rename it"
    elif dtype not in _PLAIN.values() and not isinstance(dtype, pl.Decimal | pl.Datetime):
        problem = "a warehouse takes no such type. Unnest it, or cast it to a number or to text"
    elif (cast := cast_exactly(column, dtype)) is None:
        problem = "the warehouse cannot hold its values exactly. Round them, or cast them to another type"
    elif dtype in (pl.Time, pl.Datetime) and (cast.dt.nanosecond() % nanoseconds != 0).any():
        problem = "the warehouse cannot hold its times exactly. Round them, as with dt.round()"
    elif dtype.is_float() and not cast.is_finite().all():
        problem = "it holds NaN or infinity, which not every warehouse has. Replace those, as with fill_nan()"
    elif dtype == pl.String and cast.str.contains("\0", literal=True).any():
        problem = "it holds the NUL character. Remove that, or cast the column to Binary"
    elif dtype == pl.String and (cast.str.len_bytes() > can.max_text_data_type_length).any():
        problem = f"the warehouse takes at most {can.max_text_data_type_length} bytes in a value. Shorten it"
    elif dtype in (pl.Date, pl.Datetime) and not cast.cast(pl.Date).is_between(date.min, date.max).all():
        problem = "it has a date outside the years 1 to 9999. Correct that"
    else:
        return column if column.dtype == pl.Null else cast
    raise DataError(f'Column "{column.name}" is {column.dtype}, and {problem}.')


def dlt_column(name: str, dtype: pl.DataType) -> TColumnSchema:
    column: TColumnSchema = {"name": name, "nullable": True}
    if isinstance(dtype, pl.Decimal):
        return column | {"data_type": "decimal", "precision": dtype.precision, "scale": dtype.scale}
    if isinstance(dtype, pl.Datetime):
        return column | {"data_type": "timestamp", "timezone": dtype.time_zone is not None}
    column["data_type"] = next(kind for kind, one in _PLAIN.items() if one == dtype)
    return column


def polars_type(found: TColumnSchema, declared: TColumnSchema) -> pl.DataType:
    """`found` is from the database's catalog. `declared` adds what that may lack, such as a time's zone."""
    kind, either = found["data_type"], declared | found
    if kind == "timestamp":
        return pl.Datetime("us", "UTC" if (found | declared).get("timezone") else None)
    if kind in ("decimal", "wei"):
        return pl.Decimal(min(either.get("precision") or 38, 38), either.get("scale", 9) or 0)
    is_bool = kind == "bigint" and declared.get("data_type") == "bool"
    return pl.Boolean() if is_bool else _PLAIN.get(kind, pl.String())


def from_driver(name: str, cells: Sequence[Any], dtype: pl.DataType) -> pl.Series:
    if isinstance(dtype, pl.Datetime):
        return pl.Series(name, cells, pl.Datetime("us", "UTC")).dt.replace_time_zone(dtype.time_zone)
    if dtype == pl.Time:  # Some drivers give a time of day as the time since midnight.
        cells = [(datetime.min + cell).time() if isinstance(cell, timedelta) else cell for cell in cells]
    elif convert := {pl.String: str, pl.Binary: bytes, pl.Boolean: bool, pl.Float64: float}.get(type(dtype)):
        cells = [None if cell is None else convert(cell) for cell in cells]
    return pl.Series(name, cells, dtype, strict=False)
