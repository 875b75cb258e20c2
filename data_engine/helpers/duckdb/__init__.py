"""DuckDB helpers. Each opens the file, does one transaction and closes it."""

from data_engine.helpers.duckdb.dimensions import (
    attach_dimension,
    build_dimension,
    denormalize_columns,
    normalize_columns,
)
from data_engine.helpers.duckdb.rows import (
    read_rows_by_values,
    read_sql,
    read_table,
    replace_rows_by_file,
    replace_rows_by_values,
    replace_table,
)
from data_engine.helpers.duckdb.upkeep import compact_database, ensure_index

__all__ = [
    "attach_dimension",
    "build_dimension",
    "compact_database",
    "denormalize_columns",
    "ensure_index",
    "normalize_columns",
    "read_rows_by_values",
    "read_sql",
    "read_table",
    "replace_rows_by_file",
    "replace_rows_by_values",
    "replace_table",
]
