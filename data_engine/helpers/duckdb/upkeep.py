"""Make indexes, and compact a database."""

import re
from hashlib import sha1

import polars as pl

from data_engine.helpers._arguments import Names, StrPath, names, text
from data_engine.storage.duckdb.session import transaction
from data_engine.storage.duckdb.table import DuckDBTable, list_tables
from data_engine.storage.sql_table import BOOKKEEPING, quote, split_name

_NAME_LISTS = ("dropped_columns", "indexes_dropped", "indexes_recreated", "indexes_skipped")
_SUMMARY = pl.Schema(
    {"db_path": pl.String(), "table": pl.String(), "dropped_column_count": pl.Int64()}
    | dict.fromkeys(_NAME_LISTS, pl.List(pl.String))
    | dict.fromkeys(("vacuum_requested", "vacuumed"), pl.Boolean())
    | dict.fromkeys(("size_before_bytes", "size_after_bytes"), pl.Int64())
)


def ensure_index(db_path: StrPath, table: str, *, columns: Names, name: str | None = None) -> str:
    """Make an index unless it is there, and return its name."""
    parts, columns = split_name(table), names(columns, "columns")
    with transaction(db_path, write=True) as db:
        stored = DuckDBTable(db, *parts)
        columns = [stored.column(column) for column in columns]
        if name is None:
            identity = "\0".join([stored.name, *columns]).lower()
            readable = re.sub(r"\W+", "_", identity)[:40]
            name = f"idx_de_{readable}_{sha1(identity.encode()).hexdigest()[:8]}"
        listed = ", ".join(map(quote, columns))
        db.run(f"CREATE INDEX IF NOT EXISTS {quote(text(name, 'name'))} ON {stored.sql} ({listed})")
        if not any(one.name.lower() == name.lower() and one.columns == columns for one in stored.indexes()):
            raise ValueError(f'{db.path} has an index "{name}" on other columns. Choose another name.')
    return name


def compact_database(
    db_path: StrPath, *, tables: Names | None = None, drop_all_null_columns: bool = True, vacuum: bool = True
) -> pl.DataFrame:
    """Drop the columns that hold no value, free unused blocks, and report on each table."""
    chosen = None if tables is None else [split_name(table) for table in names(tables, "tables")]
    with transaction(db_path, write=True) as db:
        size_before = db.file.stat().st_size
        reports = []
        for schema, name in chosen or list_tables(db):
            if schema.lower() == BOOKKEEPING:
                raise ValueError(f"{schema}.{name} is Data Engine's own table. Leave it out of tables.")
            stored = DuckDBTable(db, schema, name).require()
            reports.append(_drop(stored, _null_columns(stored) if drop_all_null_columns else []))
        vacuumed = vacuum and db.checkpoint()
    common = {
        "db_path": str(db.path),
        "vacuum_requested": vacuum,
        "vacuumed": vacuumed,
        "size_before_bytes": size_before,
        "size_after_bytes": db.file.stat().st_size,
    }
    return pl.DataFrame([report | common for report in reports], schema=_SUMMARY)


def _null_columns(stored: DuckDBTable) -> list[str]:
    counts = ", ".join(f"count({quote(name)})" for name in stored.columns)
    ((rows, *filled),) = stored.session.run(f"SELECT count(*), {counts} FROM {stored.sql}")
    if not rows:
        return []  # An empty table says nothing about its columns.
    kept = stored.constrained_columns()
    empty = [
        name for name, count in zip(stored.columns, filled, strict=True) if not count and name not in kept
    ]
    return empty[1:] if len(empty) == len(stored.columns) else empty


def _drop(stored: DuckDBTable, columns: list[str]) -> dict[str, object]:
    indexes = stored.indexes() if columns else []
    stored.drop_columns(columns)
    kept = [index for index in indexes if set(index.columns).isdisjoint(columns)]
    return {
        "table": stored.label,
        "dropped_column_count": len(columns),
        "dropped_columns": columns,
        "indexes_dropped": [index.name for index in indexes],
        "indexes_recreated": [index.name for index in kept],
        "indexes_skipped": [index.name for index in indexes if index not in kept],
    }
