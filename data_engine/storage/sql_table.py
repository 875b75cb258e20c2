"""A table in any SQL database. `duckdb/` and `postgres/` each implement `SqlSession` and `SqlTable`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

import polars as pl

from data_engine.errors import DataError, TypeConflictError
from data_engine.storage.widening import spelling_in

BOOKKEEPING = "_data_engine"
"""The schema that holds receipts."""


class SqlSession(Protocol):
    """An open transaction. SQL names its values `$1`, `$2`, and so on."""

    def run(self, sql: str, *values: object) -> list[tuple[Any, ...]]: ...

    def register_frame(self, frame: pl.DataFrame) -> tuple[str, list[str]]:
        """Let SQL read `frame` with the columns c0, c1 and so on. Give its SQL name and the column types."""

    def frames(self, sql: str, rows: int) -> Iterator[pl.DataFrame]:
        """A query's result in one or more parts, each of at most this many rows."""


S = TypeVar("S", bound=SqlSession)


class SqlTable(ABC, Generic[S]):
    """A table that may not exist yet."""

    sql: str
    """The table's quoted name, for use in statements."""
    columns: dict[str, str]
    """The SQL type of each column. It is empty if the table does not exist."""

    def __init__(self, session: S, schema: str, name: str) -> None:
        self.session, self.schema, self.name = session, schema, name

    def find(self, column: str) -> str | None:
        """The table's own spelling of a column."""
        return spelling_in(self.columns, column)

    def has_rows(self, condition: str, *values: object) -> bool:
        return bool(self.session.run(f"SELECT 1 FROM {self.sql} WHERE {condition} LIMIT 1", *values))

    def has_values(self, column: str) -> bool:
        return self.has_rows(f"{quote(column)} IS NOT NULL")

    def drop(self) -> None:
        if self.columns:
            self.session.run(f"DROP TABLE {self.sql}")
            self.columns = {}

    @abstractmethod
    def append(self, frame: pl.DataFrame) -> None:
        """Insert by name, making the table, adding columns and widening them as `frame` needs."""

    @abstractmethod
    def drop_columns(self, names: Sequence[str]) -> None: ...

    @abstractmethod
    def empty_for(self, frame: pl.DataFrame) -> None:
        """Delete every row, and the columns that `frame` lacks."""

    @abstractmethod
    def retype_empty_columns(self, frame: pl.DataFrame) -> None:
        """Give each column that holds no value the type that it has in `frame`."""

    @abstractmethod
    def ensure_index(self, columns: Sequence[str]) -> None:
        """Make it quick to find rows by these columns, in a database that needs an index for that."""

    def _add_column(self, name: str, kind: str) -> str:
        self.session.run(f"ALTER TABLE {self.sql} ADD COLUMN {quote(name)} {kind}")
        self.columns[name] = kind
        return name

    def _conflict(self, name: str, given: object) -> DataError:
        return TypeConflictError(
            f'Column "{name}" is {self.columns[name]} in {self}, but the new values are {given}, and no type '
            "holds every value of both exactly. Nothing was changed. Cast the values to the table's type, "
            "or change the column with ALTER TABLE."
        )


def quote(*names: str) -> str:
    """A dotted SQL identifier."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def split_name(table: str, default_schema: str = "main") -> tuple[str, str]:
    """The schema and table that `table` or `schema.table` names."""
    if not isinstance(table, str):
        raise TypeError(f"A table's name is a string, not {type(table).__name__}.")
    parts = [part.strip() for part in table.split(".")]
    if len(parts) > 2 or not all(parts):
        raise ValueError(f'{table!r} is not a table name. Write "table" or "schema.table".')
    return parts[0] if len(parts) == 2 else default_schema, parts[-1]


def check_column_names(names: Sequence[str], table: object) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not name or "\0" in name:
            raise DataError(f"{name!r} cannot name a column of {table}. Rename it.")
        if (first := seen.setdefault(name.lower(), name)) != name:
            raise DataError(f'"{first}" and "{name}" would be one column in {table}. Rename one of them.')
