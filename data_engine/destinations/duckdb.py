"""The destination for tables in a DuckDB file.

Receipts are rows of `_data_engine.receipts`, and are written in the same transaction as the table's rows.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from data_engine.destinations.parquet.local_folder import LocalFolder
from data_engine.destinations.shared import table_rows
from data_engine.destinations.shared.sql.output_table import OutputTable
from data_engine.destinations.shared.sql.receipt_table import ReceiptTable
from data_engine.errors import DataError, LockTimeoutError, UnavailableError
from data_engine.model.address import Address
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Location, Receipt
from data_engine.model.seams import Staged
from data_engine.storage.duckdb.session import Connect, DuckDBSession, transaction
from data_engine.storage.duckdb.table import DuckDBTable
from data_engine.storage.fingerprints import signature_of_database
from data_engine.storage.locks import is_database_busy
from data_engine.storage.sql_table import BOOKKEEPING, quote, split_name

PATIENCE = 5
"""Seconds to wait for another program to close the file. After that the flow pauses."""

_receipt_cache: dict[Path, tuple[object, list[Receipt]]] = {}
"""Each database's receipts, kept until its files change, so that an idle look need not open it."""


class DuckDBDestination:
    def __init__(self, location: Location, address: Address, connect: Connect | None = None) -> None:
        assert address.path
        self._location, self._path, self._connect = location, address.path, connect

    def stage(self, receipt: Receipt, frame: pl.DataFrame) -> Staged:
        return table_rows.stage_rows(receipt, frame)

    @contextmanager
    def publish(self, staged: Sequence[Staged], remove: Sequence[Receipt]) -> Iterator[Sequence[Receipt]]:
        if not staged and not (remove and self._path.exists()):
            yield []
            return
        with self._transaction(write=True) as db:
            for name, new, old in table_rows.by_table(staged, remove):
                self._table(db, name).change(new, old)
            yield [item.receipt for item in staged]

    def discard_drafts(self, receipts: Sequence[Receipt]) -> None:
        """DuckDB rolls back an unfinished transaction by itself."""

    def receipts(self, expected: Sequence[Receipt], *, others: bool) -> list[Receipt] | None:
        signatures = signature_of_database(self._path)
        if signatures[0] is None:
            return []
        if self._path not in _receipt_cache or _receipt_cache[self._path][0] != (signatures, self._location):
            if is_database_busy(self._path):
                return None
            try:
                with self._transaction(write=False, patience=0) as db:
                    signatures, stored = signature_of_database(self._path), self._receipts(db)
                    found = [
                        one
                        for name in stored.table_names()
                        for one in self._table(db, name).receipts(is_intact=OutputTable.has_as_many_rows)
                    ]
            except LockTimeoutError:
                return None
            _receipt_cache[self._path] = (signatures, self._location), found
        return _receipt_cache[self._path][1]

    def read(self, receipts: Sequence[Receipt], folder: Path, *, every_row: bool = False) -> pl.LazyFrame:
        with self._transaction(write=False) as db:
            DuckDBTable(db, *split_name(receipts[0].name)).require()
            return self._table(db, receipts[0].name).read(receipts, folder, every_row=every_row)

    def shape(self, name: str) -> str:
        if not self._path.exists():
            return ""
        with self._transaction(write=False, patience=0) as db:
            return " ".join(
                f"{column} {kind}" for column, kind in DuckDBTable(db, *split_name(name)).columns.items()
            )

    def row_count(self, name: str) -> int:
        if not self._path.exists():
            return 0
        with self._transaction(write=False, patience=0) as db:
            table = DuckDBTable(db, *split_name(name))
            return int(db.run(f"SELECT count(*) FROM {table.sql}")[0][0]) if table.columns else 0

    def probe(self) -> None:
        LocalFolder(self._path.parent).probe()
        if is_database_busy(self._path):
            raise LockTimeoutError(f"The database {self._path} is still in use by another flow or script.")
        if self._path.exists():
            with self._transaction(write=True, patience=0):
                pass

    def add_receipts(self, receipts: Sequence[Receipt]) -> dict[object, int]:
        """Store receipts for rows that release 0.1 wrote without any, and give each slot's number of rows."""
        if not self._path.exists():
            return {}
        with self._transaction(write=True) as db:
            stored = self._receipts(db)
            table_names = {
                one.slot[1]: one.name for one in receipts if DuckDBTable(db, *split_name(one.name)).columns
            }
            taken = {one.slot for name in table_names.values() for one in stored.all(name)}
            stored.put([one for one in receipts if one.slot[1] in table_names and one.slot not in taken])
            db.run(f"DROP TABLE IF EXISTS {quote(db.catalog, BOOKKEEPING, 'file_owners')}")
            return {
                one.slot: one.rows
                for name in table_names.values()
                for one in self._table(db, name).receipts()
            }

    def flows_in(self, table: str) -> list[str]:
        """The `source_flow` values of a table's rows."""
        with self._transaction(write=False) as db:
            stored = DuckDBTable(db, *split_name(table))
            query = f"SELECT DISTINCT {SOURCE_FLOW} FROM {stored.sql}"
            return [name for (name,) in db.run(query) if name] if stored.find(SOURCE_FLOW) else []

    def files_without_receipts(self, table: str, flow_id: str) -> list[str]:
        """The files that have rows of this flow in the table but no receipt, as release 0.1 left them."""
        with self._transaction(write=False) as db:
            stored = DuckDBTable(db, *split_name(table))
            if not (stored.find(SOURCE_FILE) and stored.find(SOURCE_FLOW)):
                return []
            known = {
                table_rows.as_valid_text(one.file)
                for one in self._receipts(db).all(table)
                if one.flow == flow_id
            }
            query = f"SELECT DISTINCT {SOURCE_FILE} FROM {stored.sql} WHERE {SOURCE_FLOW} = ?"
            return [name for (name,) in db.run(query, flow_id) if name and name not in known]

    def _table(self, db: DuckDBSession, name: str) -> OutputTable:
        return OutputTable(DuckDBTable(db, *split_name(name)), name, self._receipts(db))

    def _receipts(self, db: DuckDBSession) -> ReceiptTable:
        return ReceiptTable(DuckDBTable(db, BOOKKEEPING, "receipts"), self._location)

    @contextmanager
    def _transaction(self, *, write: bool, patience: float = PATIENCE) -> Iterator[DuckDBSession]:
        import duckdb

        try:
            with transaction(
                self._path, write=write, create=write, connect=self._connect, patience=patience
            ) as db:
                yield db
        except duckdb.ConstraintException as error:
            raise DataError(f"The rows do not fit {self._path}, which is unchanged. {error}") from error
        except (duckdb.IOException, duckdb.ConnectionException, duckdb.TransactionException) as error:
            raise UnavailableError(
                f"The database {self._path} cannot be used. DuckDB said: {error}"
            ) from error
