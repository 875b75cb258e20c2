"""Expressions and atomic writers for Polars frames."""

from data_engine.helpers.polars.business_days import networkdays, workday
from data_engine.helpers.polars.frames import (
    remove_null_columns,
    sink_parquet_atomic,
    write_excel_atomic,
    write_parquet_atomic,
)
from data_engine.helpers.polars.windows import (
    propagate_first_value,
    propagate_last_value,
    propagate_value,
    visit_counter,
)

__all__ = [
    "networkdays",
    "propagate_first_value",
    "propagate_last_value",
    "propagate_value",
    "remove_null_columns",
    "sink_parquet_atomic",
    "visit_counter",
    "workday",
    "write_excel_atomic",
    "write_parquet_atomic",
]
