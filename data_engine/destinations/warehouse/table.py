"""A warehouse's table as it is now, with its receipts. All SQL here and in `writing.py` suits any dialect."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from data_engine.destinations.shared.replacement import RowOwner, owner_of
from data_engine.destinations.warehouse.connection import Connection
from data_engine.destinations.warehouse.types import from_driver
from data_engine.model.receipts import Receipt
from data_engine.storage.names import short_hash

SOURCE_ID = "_source_id"
"""A hash of a row's flow and file. Many warehouses would take the names `a.csv` and `A.csv` for equal."""
RECEIPTS = "_data_engine_receipts"
PENDING = "pending"


class WarehouseTable:
    """`fold` spells a name as the warehouse reads it without quotes."""

    def __init__(self, db: Connection, name: str, fold: Callable[[str], str]) -> None:
        self.db, self.name, self._fold = db, fold(name), fold
        self.id, self.sql = short_hash(self.name), db.table(self.name)
        self.own_receipts = f"{db.table(RECEIPTS)} WHERE {db.column('table_id')} = '{self.id}'"
        found = db.columns_of(self.name)
        self.spellings = {own.lower() if self._plain(own.lower()) == own else own: own for own in found}
        self.schema = pl.Schema({name: found[own] for name, own in self.spellings.items()})
        self.has_ids = self.schema.pop(SOURCE_ID, None) is not None
        self.has_receipts = bool(db.columns_of(RECEIPTS))
        self.recorded = self._read_receipts() if found and self.has_receipts else []

    def __str__(self) -> str:
        return f"the table {self.sql}"

    def receipts(self) -> Iterator[Receipt]:
        """The receipts, with those marked whose number of rows has changed."""
        query = f"SELECT {self.column(SOURCE_ID)}, COUNT(*) FROM {self.sql} GROUP BY {self.column(SOURCE_ID)}"
        counts = dict(self.db.run(query)) if self.recorded and self.has_ids else {}
        for one in self.recorded:
            rows = counts.get(short_hash(*owner_of(one)) if one.file else None, 0)
            yield replace(one, is_intact=one.is_intact and rows == one.rows)

    def condition(self, owners: Collection[RowOwner], batches: Sequence[Receipt] = ()) -> str:
        ids = ", ".join(f"'{short_hash(*owner)}'" for owner in sorted(owners))
        tests = [f"{self.column(SOURCE_ID)} IN ({ids})"] if ids else []
        tests += [f"{self.column(SOURCE_ID)} IS NULL"] if batches else []
        return " OR ".join(tests) if tests and self.has_ids else "1 = 0"

    def rows(self, columns: Sequence[str] | None, where: str) -> Iterator[pl.DataFrame]:
        schema = {name: self.schema[name] for name in columns or self.schema}
        return iter(list(self.stream(schema, where)) if schema else [])

    def stream(self, schema: dict[str, pl.DataType], where: str) -> Iterator[pl.DataFrame]:
        """The caller must read all the parts before it runs another statement."""
        query = f"SELECT {', '.join(map(self.column, schema))} FROM {self.sql} WHERE {where}"
        with self.db.sql.execute_query(query) as cursor:
            for part in cursor.iter_fetch(50_000):
                yield pl.DataFrame(list(map(from_driver, schema, zip(*part, strict=True), schema.values())))

    def spelling(self, name: str) -> str:
        return self.spellings.get(name) or self._plain(name)

    def column(self, name: str) -> str:
        return str(self.db.column(self.spelling(name)))

    def _plain(self, name: str) -> str:
        """A plain lower-case name must work without quotes, so in Snowflake it is put in capitals."""
        return self._fold(name) if name.isascii() and name.isidentifier() and name.islower() else name

    def _read_receipts(self) -> list[Receipt]:
        columns = ", ".join(map(self.db.column, ("slot", "load_id", "receipt")))
        found: dict[str, Receipt] = {}
        for slot, load, text in self.db.run(f"SELECT {columns} FROM {self.own_receipts}"):
            is_confirmed = load != PENDING and slot not in found
            found[slot] = replace(Receipt.from_json(json.loads(text)), is_intact=is_confirmed)
        return list(found.values())
