"""A table in any SQL database. `duckdb/` and `postgres/` each implement `SqlSession` and `SqlTable`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

import polars as pl

from data_engine.errors import DataError, TypeConflictError

BOOKKEEPING = "_data_engine"
"""The schema that holds receipts and hidden rows."""


class SqlSession(Protocol):
    """An open transaction. SQL names its values `$1`, `$2`, and so on."""

    def run(self, sql: str, *values: object) -> list[tuple[Any, ...]]: ...

    def count_changed(self, sql: str) -> int:
        """Run an INSERT or a DELETE, and give the number of rows."""

    def register_frame(self, frame: pl.DataFrame) -> tuple[str, list[str]]:
        """Let SQL read `frame` with the columns c0, c1 and so on. Give its SQL name and the column types."""

    def temp_table(self, query: str) -> str:
        """Put a query's result in a table that lasts until the transaction ends, and give its name."""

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
        self.twin: Self | None = None
        """A second table whose columns are kept like this one's, so that rows can move between the two."""

    def sibling(self, schema: str, name: str) -> Self:
        """Another table in the same session."""
        return type(self)(self.session, schema, name)

    def find(self, column: str) -> str | None:
        """The table's own spelling of a column."""
        if column in self.columns:
            return column
        return next((name for name in self.columns if name.lower() == column.lower()), None)

    def has_rows(self, condition: str, *values: object) -> bool:
        return bool(self.session.run(f"SELECT 1 FROM {self.sql} WHERE {condition} LIMIT 1", *values))

    def has_values(self, column: str) -> bool:
        return any(table.has_rows(f"{quote(column)} IS NOT NULL") for table in self._with_twin)

    def drop(self) -> None:
        if self.columns:
            self.session.run(f"DROP TABLE {self.sql}")
            self.columns = {}

    def pair_with(self, twin: Self) -> None:
        """Set the twin, creating it if need be. If a person has altered this table, alter the twin too."""
        if not twin.columns:
            twin._create(dict(self.columns))
        for name, kind in list(twin.columns.items()):
            if not (own := self.find(name)) and twin.has_values(name):
                self._add_column(name, kind)
            elif not own:
                twin.drop_columns([name])
            elif self.columns[own] != kind:
                using = f"CAST({quote(name)} AS {self.columns[own]})" if twin.has_values(name) else "NULL"
                twin._retype(name, self.columns[own], using)
        for name, kind in self.columns.items():
            if not twin.find(name):
                twin._add_column(name, kind)
        self.twin = twin

    @abstractmethod
    def append(self, frame: pl.DataFrame, *, to_twin: bool = False) -> None:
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
    def has_unique_index(self) -> bool: ...

    @abstractmethod
    def defaults(self) -> dict[str, str]:
        """For each column that has a default, the SQL expression that gives it."""

    @abstractmethod
    def ensure_index(self, columns: Sequence[str]) -> None:
        """Make it quick to find rows by these columns, in a database that needs an index for that."""

    @abstractmethod
    def _create(self, columns: dict[str, str]) -> None: ...

    @abstractmethod
    def _retype(self, name: str, kind: str, using: str) -> None: ...

    @property
    def _with_twin(self) -> list[Self]:
        return [self, self.twin] if self.twin else [self]

    def _add_column(self, name: str, kind: str) -> str:
        for table in self._with_twin:
            self.session.run(f"ALTER TABLE {table.sql} ADD COLUMN {quote(name)} {kind}")
            table.columns[name] = kind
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
