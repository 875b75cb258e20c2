"""A table in Postgres. Its columns are added and widened so that no value is changed."""

from collections.abc import Iterator, Sequence

import polars as pl

from data_engine.errors import DataError
from data_engine.storage.names import short_hash
from data_engine.storage.postgres import types
from data_engine.storage.postgres.session import PostgresSession
from data_engine.storage.sql_table import SqlTable, quote
from data_engine.storage.widening import cast_exactly, type_for_both

# The name as it is written is preferred, and then the one that unquoted SQL would mean.
_FIND = """
SELECT c.oid, n.nspname, c.relname, c.reltuples FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE lower(n.nspname) = lower($1) AND lower(c.relname) = lower($2) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
ORDER BY (n.nspname, c.relname) = ($1, $2) DESC, c.relname COLLATE "C" DESC LIMIT 1"""
_COLUMNS = """
SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum"""
_INDEXED = """
SELECT 1 FROM pg_index WHERE indrelid = $1::text::regclass AND indpred IS NULL AND ARRAY(
    SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY(indkey[0:$3::int - 1])
) @> $2::text[]"""
_VIEWS = """
SELECT DISTINCT r.ev_class::regclass::text FROM pg_depend d
JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
WHERE d.refobjid = $1::text::regclass AND a.attname = $2 ORDER BY 1"""
_WITH_NO_IDENTITY = """
SELECT oid::regclass::text FROM pg_class c WHERE relkind = 'r' AND relreplident = 'd'
AND (oid = $1::text::regclass OR oid IN (SELECT relid FROM pg_partition_tree($1::text::regclass)))
AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"""


def take_advisory_lock(session: PostgresSession, name: str) -> None:
    """Take a lock until the transaction ends. Only Data Engine's other writers wait for it."""
    session.run("SELECT pg_advisory_xact_lock($1::bigint)", int(short_hash("data_engine", name)[:15], 16))


class PostgresTable(SqlTable[PostgresSession]):
    """A new table is named in lower case, so that SQL needs no quotes for it. Columns keep their case."""

    def __init__(self, session: PostgresSession, schema: str, name: str) -> None:
        found = session.run(_FIND, schema, name)
        oid, schema, name, self._known_rows = found[0] if found else (0, schema.lower(), name.lower(), 0)
        super().__init__(session, schema, name)
        self.sql = quote(schema, name)
        self.columns = dict(session.run(_COLUMNS, oid)) if found else {}

    def __str__(self) -> str:
        return f'table "{self.schema}.{self.name}" of {self.session.label}'

    def append(self, frame: pl.DataFrame) -> None:
        """The frame must come from `types.storable`."""
        if not frame.width:
            return
        if not self.columns:
            self._create({column.name: _sql_type(column) for column in frame})
        fitted = []
        for column in frame:
            name = self.find(column.name) or self._add_column(column.name, _sql_type(column))
            fitted.append(self._fit(name, column).alias(name))
        if frame.height:
            self.session.copy(self.sql, pl.DataFrame(fitted))
            self._analyze_after_insert(frame.height)

    def _analyze_after_insert(self, count: int) -> None:
        """Update the planner's statistics after a large insert. Autovacuum would be too late."""
        if count > max(200, self._known_rows / 10):
            self.session.run(f"ANALYZE (SKIP_LOCKED) {self.sql}")
            self._known_rows = max(self._known_rows, 0) + count

    def drop_columns(self, names: Sequence[str]) -> None:
        """A column that a view uses stays."""
        for name in (name for name in names if not self._views_of(name)):
            self.session.run(f"ALTER TABLE {self.sql} DROP COLUMN {quote(name)}")
            del self.columns[name]

    def empty_for(self, frame: pl.DataFrame) -> None:
        """The table itself stays, and with it its grants and the views over it."""
        self.session.run(f"DELETE FROM {self.sql}")
        if frame.width and (unused := self.columns.keys() - set(map(self.find, frame.columns))):
            self.append(frame.clear())
            self.drop_columns(sorted(unused))
            self.retype_empty_columns(frame)

    def retype_empty_columns(self, frame: pl.DataFrame) -> None:
        for column in frame:
            name = self.find(column.name)
            if name and column.dtype != pl.Null and self.columns[name] != _sql_type(column):  # noqa: SIM102
                if not (self.has_values(name) or self._views_of(name)):
                    self._retype(name, _sql_type(column), "NULL")

    def ensure_index(self, columns: Sequence[str]) -> None:
        names = [self.find(name) or name for name in columns]
        if not self.session.run(_INDEXED, self.sql, names, len(names)):
            self.session.run(f"CREATE INDEX ON {self.sql} ({', '.join(map(quote, names))})")

    def allow_publishing(self) -> None:
        """Postgres deletes no row of a published table that lacks a primary key and a replica identity."""
        for (name,) in self.session.run(_WITH_NO_IDENTITY, self.sql) if self.columns else ():
            self.session.run(f"ALTER TABLE {name} REPLICA IDENTITY FULL")

    def _views_of(self, column: str) -> list[str]:
        return [view for (view,) in self.session.run(_VIEWS, self.sql, column)]

    def _create(self, columns: dict[str, str]) -> None:
        run, find = self.session.run, "SELECT nspname FROM pg_namespace WHERE lower(nspname) = lower($1)"
        if not (found := run(find, self.schema)):
            take_advisory_lock(self.session, f"schema {self.schema}")
            if not (found := run(find, self.schema)):
                run(f"CREATE SCHEMA {quote(self.schema)}")
        self.schema = max(name for (name,) in found) if found else self.schema
        self.sql = quote(self.schema, self.name)
        definitions = ", ".join(f"{quote(name)} {kind}" for name, kind in columns.items())
        run(f"CREATE TABLE {self.sql} ({definitions})")
        self.columns = columns
        self.allow_publishing()

    def _fit(self, name: str, values: pl.Series) -> pl.Series:
        """The values in the column's type, which is first widened if they need that."""
        kind = self.columns[name]
        if values.null_count() == len(values) or (kind == "numeric" and values.dtype.is_numeric()):
            return values
        stored = types.polars_type(kind)
        chosen = type_for_both(stored, values, lambda: self._values(name), types.nearest_type)
        if chosen is None or (cast := cast_exactly(values, chosen)) is None:
            raise self._conflict(name, _sql_type(values))
        if chosen != stored or types.would_round(cast, kind):
            # Decimals are converted through text, because a direct cast keeps only 15 digits of a float.
            has_digits = chosen.is_decimal() or stored.is_decimal()
            using = f"CAST({quote(name)} AS text)" if has_digits else quote(name)
            wider = _sql_type(cast)
            self._retype(name, wider, f"CAST({using} AS {wider})" if self.has_values(name) else "NULL")
        return cast

    def _values(self, name: str) -> Iterator[pl.Series]:
        query = f"SELECT {quote(name)} FROM {self.sql} WHERE {quote(name)} IS NOT NULL"
        return (frame.to_series() for frame in self.session.frames(query, 50_000))

    def _retype(self, name: str, kind: str, using: str) -> None:
        if views := self._views_of(name):
            raise DataError(
                f'Column "{name}" of {self} must change from {self.columns[name]} to {kind}, which the view '
                f"{' and the view '.join(views)} prevents. Drop the view, run the file again, and make the "
                "view anew. To avoid this, declare the column's widest type in read(columns=...)."
            )
        self.session.run(f"ALTER TABLE {self.sql} ALTER {quote(name)} TYPE {kind} USING {using}")
        self.columns[name] = kind


def _sql_type(column: pl.Series) -> str:
    kind = types.sql_type(column.dtype)
    assert kind, "The destination's limits have refused the types that Postgres lacks."
    return kind
