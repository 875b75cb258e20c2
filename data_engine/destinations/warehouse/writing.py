"""One change to a table. dlt loads two work tables, and one transaction moves their rows into place.

Not every warehouse rolls that back, so each receipt is marked pending first, and confirmed last.
"""

import json
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import polars as pl
from dlt.destinations.exceptions import DatabaseException

from data_engine.destinations.shared.replacement import OWNER, Replacement
from data_engine.destinations.warehouse.table import PENDING, RECEIPTS, SOURCE_ID, WarehouseTable
from data_engine.errors import DataError, TypeConflictError
from data_engine.model.receipts import SOURCE_FILE
from data_engine.model.seams import Change
from data_engine.storage.names import short_hash
from data_engine.storage.widening import spelling_in

_RECEIPT_COLUMNS = pl.Schema(dict.fromkeys(("table_id", "slot", "load_id", "receipt"), pl.String()))


class Writing:
    def __init__(self, table: WarehouseTable, change: Change, plan: Replacement) -> None:
        self._table, self._db, self._change, self._plan = table, table.db, change, plan
        self._rows, self._notes = f"_data_engine_rows_{table.id}", f"_data_engine_notes_{table.id}"
        self._columns = {**plan.schema, SOURCE_ID: pl.String()}
        self._places = {name: f"c{place}" for place, name in enumerate(self._columns)}
        self._load, self._sums, self._filled = secrets.token_hex(8), Counter[str](), set[str]()
        plan.is_rewrite = change.is_batch  # Here, columns are changed in place.

    def run(self) -> None:
        table, db = self._table, self._db
        if SOURCE_FILE in table.schema and not table.has_ids and list(table.rows([SOURCE_FILE], "1 = 1")):
            raise DataError(f"Some rows of {table} came from no flow through dlt. Delete them.")
        if not table.has_receipts:
            db.declare(RECEIPTS, _RECEIPT_COLUMNS)
        elif not table.spellings:  # If a person has dropped the table, its old receipts stand for nothing.
            db.run(f"DELETE FROM {table.own_receipts}")
        db.sql.drop_tables(self._rows, self._notes)
        try:
            work = pl.Schema({self._places[name]: dtype for name, dtype in self._columns.items()})
            db.load({self._rows: work, self._notes: _RECEIPT_COLUMNS}, self._frames(), [self._receipts()])
            self._change_columns()
            with db.sql.begin_transaction():
                self._copy_receipts(PENDING)
                self._replace_rows()
                self._copy_receipts(self._load)
                slots = f"{db.column('slot')} IN (SELECT {db.column('slot')} FROM {db.table(self._notes)})"
                is_old = f"{db.column('load_id')} <> '{self._load}'"
                db.run(f"DELETE FROM {table.own_receipts} AND {slots} AND {is_old}")
        except Exception:  # An interrupt leaves the transaction open, and a DROP could commit half of it.
            db.sql.drop_tables(self._rows, self._notes)  # This fails if the server has gone, blaming no file.
            raise
        db.sql.drop_tables(self._rows, self._notes)
        for name in table.spellings.keys() - self._columns.keys():
            with suppress(DatabaseException):  # A column that a view uses stays, empty.
                db.run(f"ALTER TABLE {table.sql} DROP COLUMN {table.column(name)}")

    def _frames(self) -> Iterator[pl.DataFrame]:
        for frame in self._plan.rows():
            self._sums.update(_sums_of(frame))
            self._filled |= {column.name for column in frame if column.count()}
            ids = pl.lit(None, pl.String)
            if not self._change.is_batch and set(OWNER) <= set(frame.columns):
                owner = pl.concat_str(OWNER, separator="\0")
                known = {one: short_hash(one) for (one,) in frame.select(owner.unique().drop_nulls()).rows()}
                ids = owner.replace_strict(known, return_dtype=pl.String)
            yield frame.with_columns(ids.alias(SOURCE_ID)).rename(self._places)

    def _receipts(self) -> pl.DataFrame:
        going, coming = self._change.remove, self._change.receipts
        rows = {
            (self._table.id, short_hash(one.table_slot), load, json.dumps(one.to_json()))
            for load, receipts in [(PENDING, [*going, *coming]), (self._load, coming)]
            for one in receipts
        }
        return pl.DataFrame(list(rows), _RECEIPT_COLUMNS, orient="row")

    def _copy_receipts(self, load: str) -> None:
        notes = f"{self._db.table(self._notes)} WHERE {self._db.column('load_id')} = '{load}'"
        self._db.run(f"INSERT INTO {self._db.table(RECEIPTS)} SELECT * FROM {notes}")

    def _change_columns(self) -> None:
        table, schema = self._table, self._plan.schema
        retyped = [n for n, kind in table.schema.items() if spelling_in(schema, n) and schema.get(n) != kind]
        if not (names := [*retyped, *(name for name in self._columns if name not in table.spellings)]):
            return
        try:
            for name in retyped:
                self._retype(name)
            self._db.declare(table.name, {table.spelling(name): kind for name, kind in self._columns.items()})
        except DatabaseException as error:
            raise DataError(f"Of the columns {json.dumps(names)}, {table} refuses one: {error}") from None
        table.has_ids = True

    def _retype(self, name: str) -> None:
        """If the warehouse refuses, the column is made anew, but only if no value that stays is in it."""
        table, dtype = self._table, self._columns.get(name)
        self._copy_receipts(PENDING)
        with suppress(DatabaseException):
            if dtype:  # Otherwise it is a batch's column, which is now spelt another way.
                self._db.retype(table.name, table.spelling(name), dtype)
                return
        if self._plan.has_values(name):
            # After a change of code, this class makes the sync try again with all the flow's rows.
            raise (TypeConflictError if self._change.reshapes else DataError)(
                f'Column "{name}" of {table} must become {dtype}, and the warehouse refuses to change it. '
                "Declare that type in columns=, or alter it yourself after dropping any view of it."
            )
        self._db.run(f"ALTER TABLE {table.sql} DROP COLUMN {table.column(name)}")
        del table.spellings[name]

    def _replace_rows(self) -> None:
        """A column that no file has is left to its default."""
        table, db, plan = self._table, self._db, self._plan
        where = "1 = 1" if plan.is_rewrite else plan.condition
        db.run(f"DELETE FROM {table.sql} WHERE {where}")
        if not self._sums:
            return
        given = {name.lower() for one in self._change.receipts for name in one.column_names}
        names = [name for name in plan.schema if name.lower() in given or name in self._filled]
        into = ", ".join(table.column(name) for name in (*names, SOURCE_ID))
        values = ", ".join(db.column(self._places[name]) for name in (*names, SOURCE_ID))
        db.run(f"INSERT INTO {table.sql} ({into}) SELECT {values} FROM {db.table(self._rows)}")
        # The rows are read back, since a driver or a column's type may round or cut them with no error.
        stored = table.stream({name: plan.schema[name] for name in names}, where)
        sums = sum(map(_sums_of, stored), Counter[str]())
        if name := next((name for name in names if sums[name] != self._sums[name]), None):
            raise DataError(f'Column "{name}" of {table} would change these values. Widen it, or round them.')


def _sums_of(frame: pl.DataFrame) -> Counter[str]:
    """For each column a checksum, in which the order of the rows plays no part."""
    return Counter({one.name: int(one.hash().cast(pl.Int128).sum()) for one in frame if frame.height})
