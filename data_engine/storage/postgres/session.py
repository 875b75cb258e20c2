"""The `SqlSession` of Postgres: running SQL, and moving frames in and out, on one connection."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import polars as pl
import psycopg

from data_engine.storage.postgres import types
from data_engine.storage.postgres.connection import PostgresConnection
from data_engine.storage.sql_table import quote

_ROWS_SENT_AT_ONCE = 20_000
_ROWS_FETCHED_AT_ONCE = 50_000
"""Fetched rows pass through Python objects, which take far more room than a frame."""


class PostgresSession:
    def __init__(self, connection: PostgresConnection, label: str) -> None:
        self.connection, self.label = connection, label
        self._numbers = count()

    def run(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        cursor = self._execute(sql, values)
        return cursor.fetchall() if cursor.description else []

    def copy(self, table: str, frame: pl.DataFrame) -> None:
        """Load a frame whose columns are named as the table's."""
        statement = f"COPY {table} ({', '.join(map(quote, frame.columns))}) FROM STDIN (FORMAT csv)"
        numbered = pl.DataFrame([column.alias(f"c{place}") for place, column in enumerate(frame)])
        with self.connection.cursor().copy(statement.encode()) as copy:
            for part in numbered.iter_slices(_ROWS_SENT_AT_ONCE):
                copy.write(types.as_csv(part))

    def register_frame(self, frame: pl.DataFrame) -> tuple[str, list[str]]:
        """A read-only transaction cannot make a table, so each column is sent as an array."""
        kinds = [types.sql_type(dtype) or "" for dtype in frame.dtypes]
        literals = (
            psycopg.sql.Literal(types.as_array(column)).as_string(self.connection) for column in frame
        )
        arrays = ", ".join(f"CAST({text} AS {kind}[])" for text, kind in zip(literals, kinds, strict=True))
        return f"unnest({arrays}) AS staged({', '.join(f'c{place}' for place in range(frame.width))})", kinds

    def frames(self, sql: str, rows: int) -> Iterator[pl.DataFrame]:
        schema, values = self._readable(sql)
        query = f"SELECT {', '.join(values)} FROM ({sql}) AS found".encode()
        yield pl.DataFrame(schema=schema)
        with psycopg.RawServerCursor(self.connection, f"rows_{next(self._numbers)}") as cursor:
            cursor.execute(query, binary=True)
            while part := cursor.fetchmany(min(rows, _ROWS_FETCHED_AT_ONCE)):
                columns = zip(schema.items(), zip(*part, strict=True), strict=True)
                yield pl.DataFrame([pl.Series(name, cells, dtype) for (name, dtype), cells in columns])

    def _readable(self, sql: str) -> tuple[pl.Schema, list[str]]:
        """The Polars types of a query's columns, and SQL for each column in such a type."""
        result = self._execute(f"SELECT * FROM ({sql}) AS found LIMIT 0", ()).pgresult
        assert result
        places = range(result.nfields)
        kinds = self.run(
            "SELECT format_type(kind, modifier) FROM unnest($1::oid[], $2::int[]) AS given(kind, modifier)",
            [result.ftype(place) for place in places],
            [result.fmod(place) for place in places],
        )
        schema, values = pl.Schema(), []
        for place, (kind,) in zip(places, kinds, strict=True):
            name, dtype = (result.fname(place) or b"").decode(), types.polars_type(kind)
            if kind == "numeric":  # Each value has a scale of its own.
                ((scale,),) = self.run(f"SELECT coalesce(max(scale({quote(name)})), 0) FROM ({sql}) AS found")
                dtype = pl.Decimal(38, min(scale, 38))
            schema[name] = dtype
            values.append(f"CAST({quote(name)} AS {types.sql_type(dtype)})")
        return schema, values

    def _execute(self, sql: str, values: Sequence[object]) -> psycopg.Cursor[Any]:
        """A raw cursor takes `$1` as DuckDB does, and leaves a `%` in a name alone."""
        return psycopg.RawCursor(self.connection).execute(sql.encode(), values or None, prepare=False)
