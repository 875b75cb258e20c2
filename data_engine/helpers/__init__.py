"""Helpers for the steps of a flow. Importing them also registers `.de` on Polars frames."""

from data_engine.helpers import namespace as namespace
from data_engine.helpers.duckdb import (
    attach_dimension,
    build_dimension,
    compact_database,
    denormalize_columns,
    ensure_index,
    normalize_columns,
    read_rows_by_values,
    read_sql,
    read_table,
    replace_rows_by_file,
    replace_rows_by_values,
    replace_table,
)
from data_engine.helpers.excel import ExcelSheet, compose_excel, write_rejects
from data_engine.helpers.polars import (
    networkdays,
    propagate_first_value,
    propagate_last_value,
    propagate_value,
    remove_null_columns,
    sink_parquet_atomic,
    visit_counter,
    workday,
    write_excel_atomic,
    write_parquet_atomic,
)
from data_engine.helpers.schema import (
    TableSchema,
    normalize_column_name,
    normalize_column_names,
    normalized_column_renames,
)
from data_engine.reading import read_file

__all__ = [
    "ExcelSheet",
    "TableSchema",
    "attach_dimension",
    "build_dimension",
    "compact_database",
    "compose_excel",
    "denormalize_columns",
    "ensure_index",
    "networkdays",
    "normalize_column_name",
    "normalize_column_names",
    "normalize_columns",
    "normalized_column_renames",
    "propagate_first_value",
    "propagate_last_value",
    "propagate_value",
    "read_file",
    "read_rows_by_values",
    "read_sql",
    "read_table",
    "remove_null_columns",
    "replace_rows_by_file",
    "replace_rows_by_values",
    "replace_table",
    "sink_parquet_atomic",
    "visit_counter",
    "workday",
    "write_excel_atomic",
    "write_parquet_atomic",
    "write_rejects",
]
