"""A table in an open DuckDB database. Its columns are added and widened so that no value is changed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from data_engine.errors import DataError, MissingError
from data_engine.storage.duckdb.session import DuckDBSession
from data_engine.storage.sql_table import BOOKKEEPING, SqlTable, check_column_names, quote
from data_engine.storage.widening import EXACT_IN_FLOAT, wider_types

Where = Mapping[str, Sequence[str]]
"""Selects the rows in which each named column holds one of its texts."""

_FLOATS = ("FLOAT", "DOUBLE")
_WORD = re.compile(r"""\w+\(?|"(?:[^"]|"")*"|'[^']*'""")  # A word or call, a quoted name, a string.


@dataclass(frozen=True, slots=True)
class Index:
    name: str
    columns: list[str]
    sql: str


class DuckDBTable(SqlTable[DuckDBSession]):
    def __init__(self, session: DuckDBSession, schema: str, name: str) -> None:
        super().__init__(session, schema, name)
        # Without the catalog, a schema called claims would be ambiguous in a file called claims.duckdb.
        self.sql = quote(session.catalog, schema, name)
        self.columns = dict(self._catalog("duckdb_columns", "column_name, data_type"))
        if session.writes and (True,) in self._catalog("duckdb_indexes", "is_unique"):
            # An insert loads the index. One that is not loaded may still hold the keys of deleted rows.
            first = quote(next(iter(self.columns)))
            session.run(f"INSERT INTO {self.sql} ({first}) SELECT {first} FROM {self.sql} WHERE false")

    @property
    def label(self) -> str:
        return self.name if self.schema.lower() == "main" else f"{self.schema}.{self.name}"

    def __str__(self) -> str:
        return f'table "{self.label}" of {self.session.path}'

    def _catalog(self, function: str, fields: str) -> list[tuple[Any, ...]]:
        # NOCASE would also fold É, which DuckDB's identifiers do not.
        fold = "translate({}, 'ABCDEFGHIJKLMNOPQRSTUVWXYZ', 'abcdefghijklmnopqrstuvwxyz')".format
        return self.session.run(
            f"SELECT {fields} FROM {function}() WHERE database_name = current_database() "
            f"AND {fold('schema_name')} = {fold('?')} AND {fold('table_name')} = {fold('?')}",
            self.schema,
            self.name,
        )

    def require(self) -> "DuckDBTable":
        if not self.columns:
            known = ", ".join(DuckDBTable(self.session, *one).label for one in list_tables(self.session))
            raise MissingError(f"There is no {self}. Its tables are: {known or 'none'}.")
        return self

    def column(self, column: str) -> str:
        if found := self.require().find(column):
            return found
        raise MissingError(f'There is no column "{column}" in {self}. It has: {", ".join(self.columns)}.')

    def condition(self, where: Where | None) -> tuple[str, list[list[str]]]:
        """The SQL condition for `where`, and the values to bind to it."""
        where = where or {}
        tests = [
            f"CAST({quote(name)} AS VARCHAR) = ANY(CAST(? AS VARCHAR[]))" if name else "? IS NULL"
            for name in map(self.find, where)
        ]
        return " AND ".join(tests) or "true", [list(values) for values in where.values()]

    def delete(self, where: Where | None = None) -> None:
        if self.columns:
            condition, values = self.condition(where)
            self.session.run(f"DELETE FROM {self.sql} WHERE {condition}", *values)

    def empty_for(self, frame: pl.DataFrame) -> None:
        if frame.width and self.columns.keys() - set(map(self.find, frame.columns)):
            self.drop()
        self.delete()

    def ensure_index(self, columns: Sequence[str]) -> None:
        """Do nothing, since DuckDB scans a few columns faster than it maintains an index on them."""

    def lookup(self, column: str, values: pl.Series) -> str:
        """A query that gives each of `values` in the column's type (`value`), with its position (`place`).

        A value that this type cannot hold exactly is left out, since no row can equal it.
        """
        view, (_, given) = self.session.register_frame(
            values.to_frame(column).with_row_index(f"{column} place")
        )
        stored = self.columns[column]
        if values.null_count() < len(values) and self._candidates(stored, given):
            value, test = _cast("c1", given, stored), _survives("c1", given, stored)
        elif values.null_count() < len(values) and self.has_values(column):
            raise self._conflict(column, given)
        else:
            value, test = f"CAST(NULL AS {stored})", "c1 IS NULL"
        return f"SELECT {value} AS value, c0 AS place FROM {view} WHERE {test}"

    def append(self, frame: pl.DataFrame) -> None:
        import duckdb

        if not frame.width:
            return
        check_column_names(frame.columns, self)
        try:
            with self.session.lending(frame) as (view, types):
                self._insert(frame, view, types)
        except (duckdb.ConstraintException, duckdb.ConversionException) as error:
            raise DataError(f"The rows do not fit {self}, which is unchanged. {error}") from error

    def _insert(self, frame: pl.DataFrame, view: str, types: list[str]) -> None:
        if not self.columns:
            self._create(dict(zip(frame.columns, types, strict=True)))
        sources = {}
        for place, (series, given) in enumerate(zip(frame, types, strict=True)):
            name = self.find(series.name) or self._add_column(series.name, given)
            if series.null_count() == len(series):
                sources[name] = "NULL"
                continue
            if self.columns[name] != given:
                self._widen_if_needed(name, view, f"c{place}", given)
            sources[name] = _cast(f"c{place}", given, self.columns[name])
        self.session.run(
            f"INSERT INTO {self.sql} ({', '.join(map(quote, sources))}) "
            f"SELECT {', '.join(sources.values())} FROM {view}"
        )

    def _create(self, columns: dict[str, str]) -> None:
        self.session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(self.session.catalog, self.schema)}")
        definitions = ", ".join(f"{quote(name)} {kind}" for name, kind in columns.items())
        self.session.run(f"CREATE TABLE {self.sql} ({definitions})")
        self.columns = columns

    def _add_column(self, name: str, kind: str) -> str:
        indexes = self.remove_indexes() if self._deletions else []
        super()._add_column(name, kind)
        for index in indexes:
            self.session.run(index.sql)
        return name

    def drop_columns(self, names: Sequence[str]) -> None:
        """Drop these columns and the indexes on them."""
        indexes = self.remove_indexes() if names else []
        for name in names:
            self.session.run(f"ALTER TABLE {self.sql} DROP COLUMN {quote(name)}")
            del self.columns[name]
        for index in indexes:
            if set(index.columns).isdisjoint(names):
                self.session.run(index.sql)

    def retype_empty_columns(self, frame: pl.DataFrame) -> None:
        for series, given in zip(frame, self.session.register_frame(frame.clear())[1], strict=True):
            name = self.find(series.name)
            if name and series.dtype != pl.Null and self.columns[name] != given and not self.has_values(name):
                self._retype(name, given, "NULL")

    def _candidates(self, stored: str, given: str) -> list[pl.DataType]:
        return wider_types(self.session.polars_type(stored), self.session.polars_type(given))

    def _widen_if_needed(self, name: str, view: str, source: str, given: str) -> None:
        """Keep the column's type if the new values survive in it; otherwise find one in which all do."""
        stored = self.columns[name]

        def holds(kind: str, relation: str, column: str, current: str) -> bool:
            changed = f"SELECT 1 FROM {relation} WHERE NOT {_survives(column, current, kind)} LIMIT 1"
            return kind == current or not self.session.run(changed)

        candidates = self._candidates(stored, given)
        # A FLOAT column takes only FLOAT values. Others, such as 0.1, would change if it were widened later.
        if candidates and stored != "FLOAT" and '"NULL"' not in stored and holds(stored, view, source, given):
            return
        if not self.has_values(name):
            self._retype(name, given, "NULL")
            return
        are_lists = stored.endswith("[]") and given.endswith("[]")
        if are_lists and not self.has_rows(f"list_count({quote(name)}) > 0"):
            self._retype(name, given, _cast(quote(name), stored, given))
            return
        for kind in map(self.session.sql_type, candidates):
            if holds(kind, view, source, given) and holds(kind, self.sql, quote(name), stored):
                if kind != stored:
                    self._retype(name, kind, _cast(quote(name), stored, kind))
                return
        raise self._conflict(name, given)

    def _retype(self, name: str, kind: str, using: str) -> None:
        import duckdb

        try:
            indexes = self.remove_indexes()
            self.session.run(f"ALTER TABLE {self.sql} ALTER {quote(name)} TYPE {kind} USING {using}")
            for index in indexes:
                self.session.run(index.sql)
        except (
            duckdb.BinderException,
            duckdb.CatalogException,
            duckdb.DependencyException,
            duckdb.ConversionException,
        ) as error:
            raise DataError(
                f'Column "{name}" of {self} must change from {self.columns[name]} to {kind} to hold the new '
                f"values. Nothing was changed. Cast the values, or remake the table. DuckDB said: {error}"
            ) from error
        self.columns[name] = kind

    def constrained_columns(self) -> set[str]:
        rows = self._catalog("duckdb_constraints", "constraint_column_names")
        return {name for (names,) in rows for name in names}

    def indexes(self) -> list[Index]:
        indexes = []
        for name, sql in sorted(self._catalog("duckdb_indexes", "index_name, sql")):
            head, body = _split_definition(sql)
            words = (
                word[1:-1].replace('""', '"') if word[0] == '"' else word for word in _WORD.findall(body)
            )
            indexes.append(Index(name, list(filter(None, map(self.find, words))), head + self.sql + body))
        return indexes

    @property
    def _deletions(self) -> set[str]:
        return {sql for sql in self.session.deletions if sql.startswith(f"DELETE FROM {self.sql} ")}

    def remove_indexes(self) -> list[Index]:
        """Take the indexes off for an ALTER, and give them to the caller to put back.

        DuckDB honours a dropped index until the commit, and not every release can commit an ALTER after a
        DELETE. In both cases the table is remade from its own definition.
        """
        indexes = self.indexes()
        if indexes or self._deletions:
            self.session.deletions -= self._deletions
            run = self.session.run
            ((definition, remark),) = self._catalog("duckdb_tables", "sql, comment")
            remarks = {f"TABLE {self.sql}": remark} | {
                f"COLUMN {self.sql}.{quote(name)}": text
                for name, text in self._catalog("duckdb_columns", "column_name, comment")
            }
            run(f"CREATE TEMP TABLE _data_engine_copy AS FROM {self.sql}")
            run(f"DROP TABLE {self.sql}")
            run(self.sql.join(_split_definition(definition)))
            run(f"INSERT INTO {self.sql} FROM _data_engine_copy")
            run("DROP TABLE _data_engine_copy")
            for subject, text in remarks.items():
                if text:  # COMMENT takes no parameters.
                    run(f"COMMENT ON {subject} IS '" + text.replace("'", "''") + "'")
        return indexes


def _split_definition(sql: str) -> tuple[str, str]:
    """The text before and after the table's name in a CREATE statement from DuckDB's catalog.

    The caller puts the full name between them, because the name that DuckDB gives can be ambiguous.
    """
    name = r'(?:"(?:[^"]|"")*"|[^\s".(]+)'
    _, head, body = re.split(rf"^(CREATE TABLE |CREATE (?:UNIQUE )?INDEX {name} ON ){name}(?:\.{name})*", sql)
    return head, body


def list_tables(session: DuckDBSession) -> list[tuple[str, str]]:
    """The schema and name of each of the user's tables."""
    return session.run(
        "SELECT schema_name, table_name FROM duckdb_tables() "
        "WHERE database_name = current_database() AND schema_name <> ? ORDER BY ALL",
        BOOKKEEPING,
    )


def _cast(column: str, current: str, kind: str) -> str:
    if current == kind:
        return column
    # Floats and decimals are converted through text, because a direct cast adds binary rounding errors.
    if current in _FLOATS and kind.startswith("DECIMAL"):
        column = f"CAST(CAST({column} AS DOUBLE) AS VARCHAR)"
    elif current.startswith("DECIMAL") and kind in _FLOATS:
        column = f"CAST({column} AS VARCHAR)"
    return f"TRY_CAST({column} AS {kind})"


def _survives(column: str, current: str, kind: str) -> str:
    """The SQL condition that a value is unchanged after a cast from `current` to `kind` and back."""
    if current == "FLOAT":  # Comparing as FLOAT would hide a rounding.
        column, current = f"CAST({column} AS DOUBLE)", "DOUBLE"
    test = f"{_cast(_cast(column, current, kind), kind, current)} IS NOT DISTINCT FROM {column}"
    if any(one.endswith("INT") and other in _FLOATS for one, other in ((current, kind), (kind, current))):
        test += f" AND coalesce(abs(CAST({column} AS DOUBLE)), 0) <= {EXACT_IN_FLOAT}"
    return f"({test})"
