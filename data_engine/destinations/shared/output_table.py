"""A SQL table as an output: its rows and its receipts, changed in one transaction.

The SQL here is what DuckDB and Postgres share. It relies on `CREATE`, `ALTER` and `DROP TABLE` being part of
the transaction.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from data_engine.destinations.shared import table_rows
from data_engine.destinations.shared.receipt_table import ReceiptTable
from data_engine.errors import TypeConflictError
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Output, Receipt, Tally, as_valid_text
from data_engine.model.seams import Change, Limits
from data_engine.storage.sql_table import BOOKKEEPING, SqlSession, SqlTable, quote


class OutputTable:
    """`stored` is the table that users query."""

    def __init__(self, stored: SqlTable[Any], output: Output) -> None:
        self.stored, self.id = stored, output.id
        self._db: SqlSession = stored.session
        self._receipts = ReceiptTable(type(stored)(stored.session, BOOKKEEPING, "receipts"), output)

    def apply(self, change: Change, limits: Limits) -> None:
        stored = self.stored
        if not stored.columns:  # If a person has dropped the table, its old receipts stand for nothing.
            self._receipts.clear()
        if not self._is_by_file and any(one.file for one in self.recorded().values()):
            raise table_rows.owners_lost(stored)
        replaced = self._receipts.take([*change.remove, *change.receipts])
        # A batch's rows bear no mark, so only a receipt shows that they are ours to delete.
        had_batch = any(one.is_batch for one in replaced)
        self._delete([one for one in change.remove if had_batch or not one.is_batch])
        if change.keys_out is not None and change.keys_out.height:
            self._delete_keys(pl.DataFrame([limits.exactly(column) for column in change.keys_out]))
        is_batch = change.is_batch
        if is_batch and stored.columns and stored.has_rows("true"):
            raise table_rows.not_ours_to_replace(stored)
        for place, frame in enumerate(table_rows.inserts(change, limits)):
            if is_batch and stored.columns and place == 0:
                stored.empty_for(frame)
            if change.reshapes and stored.columns and frame.height:
                stored.retype_empty_columns(frame)
            stored.append(frame)
        if is_batch and not stored.columns:
            stored.append(pl.DataFrame(schema=table_rows.PLACEHOLDER))
        names = [name for name in stored.columns if name.lower() in change.abandoned]
        stored.drop_columns([name for name in names if not stored.has_values(name)])
        self._receipts.put(change.receipts)
        if self._is_by_file:
            stored.ensure_index([SOURCE_FILE])
            key = [stored.find(name) for one in change.receipts[:1] for name in one.key_columns]
            if key and all(key):
                stored.ensure_index([name for name in key if name])

    def recorded(self) -> dict[str, Receipt]:
        """The receipts, with no rows counted."""
        return self._receipts.all() if self.stored.columns else {}

    def recorded_of(self, flow: str, keys: Collection[str], others: Tally) -> dict[str, Receipt] | None:
        """The receipts of these files, or `None` unless all other receipts add up to `others`."""
        if not self._is_by_file:
            return None
        found = self._receipts.of_files(flow, keys)
        own = Tally.of(found.values())
        expected = own.receipts + others.receipts, own.written + others.written
        return found if self._receipts.count_and_written() == expected else None

    def counted(self, recorded: Mapping[str, Receipt]) -> dict[str, Receipt]:
        """The receipts, with those marked whose number of rows has changed."""
        counts: dict[tuple[str, str], int] = {}
        if self._is_by_file and any(one.file for one in recorded.values()):
            query = f"SELECT {SOURCE_FLOW}, {SOURCE_FILE}, count(*) FROM {self.stored.sql} GROUP BY 1, 2"
            counts = {(flow, file): count for flow, file, count in self._db.run(query)}

        def rows_now(receipt: Receipt) -> int:
            if receipt.file:
                return counts.get((receipt.of.flow, as_valid_text(receipt.file)), 0)
            if receipt.match:  # The steps that wrote these rows may well delete some on purpose.
                return receipt.rows
            query = f"SELECT count(*) FROM {self.stored.sql} WHERE {self._condition([receipt])}"
            return int(self._db.run(query)[0][0])

        return {
            slot: one if rows_now(one) == one.rows else replace(one, is_intact=False)
            for slot, one in recorded.items()
        }

    def has_as_many_rows(self, recorded: Mapping[str, Receipt], more: int = 0) -> bool:
        """Whether the table has the receipts' rows and `more`. DuckDB tells that without a scan."""
        if not (self._is_by_file and all(one.file for one in recorded.values())):
            return False
        [(count,)] = self._db.run(f"SELECT count({SOURCE_FILE}) FROM {self.stored.sql}")
        return bool(count == more + sum(one.rows for one in recorded.values()))

    def rows(self, receipts: Sequence[Receipt]) -> pl.LazyFrame:
        query = f"SELECT * FROM {self.stored.sql} WHERE {self._condition(receipts) or 'false'}"
        return pl.concat(self._db.frames(query, table_rows.ROWS_IN_MEMORY)).lazy()

    @property
    def _is_by_file(self) -> bool:
        """Whether the table has the columns that say which file each row is from."""
        return bool(self.stored.find(SOURCE_FILE) and self.stored.find(SOURCE_FLOW))

    def _delete(self, receipts: Sequence[Receipt]) -> None:
        if self.stored.columns and (condition := self._condition(receipts)):
            self._db.run(f"DELETE FROM {self.stored.sql} WHERE {condition}")

    def _delete_keys(self, keys: pl.DataFrame) -> None:
        names = [self.stored.find(name) for name in keys.columns]
        if not all(names):
            raise TypeConflictError(f"{self.stored} has lost a column of its key.")
        view, _ = self._db.register_frame(keys)
        same = (
            f"stored.{quote(name)} = CAST(going.c{place} AS {self.stored.columns[name]})"
            for place, name in enumerate(filter(None, names))
        )
        self._db.run(
            f"DELETE FROM {self.stored.sql} AS stored USING (SELECT * FROM {view}) AS going "
            f"WHERE {' AND '.join(same)}"
        )

    def _condition(self, receipts: Sequence[Receipt]) -> str:
        """SQL for the rows in these slots. The values go through a relation, so none is parsed as SQL."""
        tests = []
        files = sorted({(one.of.flow, as_valid_text(one.file)) for one in receipts if one.file})
        if files and self._is_by_file:
            view, _ = self._db.register_frame(pl.DataFrame(files, orient="row"))
            tests.append(f"({SOURCE_FLOW}, {SOURCE_FILE}) IN (SELECT c0, c1 FROM {view})")
        for column in {one.match[0] for one in receipts if one.match}:
            if found := self.stored.find(column):
                values = [one.match[1] for one in receipts if one.match[:1] == (column,)]
                view, _ = self._db.register_frame(pl.DataFrame({"value": values}))
                tests.append(f"CAST({quote(found)} AS VARCHAR) IN (SELECT c0 FROM {view})")
        for batch in (one for one in receipts if one.is_batch):
            has_every_row = not self._is_by_file or table_rows.has_flow_column(batch)
            tests.append("true" if has_every_row else f"{SOURCE_FLOW} IS NULL")
        return " OR ".join(tests)
