"""The destination for tables in a DuckDB file.

Receipts are rows of `_data_engine.receipts`, and are written in the same transaction as the table's rows.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from data_engine.destinations.shared.output_table import OutputTable
from data_engine.errors import BusyError, DataError, LockTimeoutError, UnavailableError
from data_engine.model.address import Address
from data_engine.model.receipts import Output, Receipt, Tally
from data_engine.model.seams import Change, Limits
from data_engine.storage.duckdb.session import Connect, DuckDBSession, storable, transaction
from data_engine.storage.duckdb.table import DuckDBTable
from data_engine.storage.fingerprints import signature_of_database
from data_engine.storage.folders import LocalFolder
from data_engine.storage.locks import is_database_busy
from data_engine.storage.sql_table import split_name
from data_engine.storage.unit_hooks import active_unit

PATIENCE = 5
"""Seconds to wait for another program to close the file. After that the flow pauses."""

_receipt_cache: dict[tuple[Path, str], tuple[object, dict[str, Receipt]]] = {}
"""Each table's receipts, kept until the database's files change, so that a look need not open it again."""


class DuckDBDestination:
    limits = Limits(exactly=storable)

    def __init__(self, address: Address, connect: Connect | None = None) -> None:
        assert address.path
        self._path, self._connect = address.path, connect

    def receipts(self, output: Output) -> dict[str, Receipt]:
        signatures = signature_of_database(self._path)
        if signatures[0] is None:
            return {}
        cached = _receipt_cache.get((self._path, output.id))
        if cached is None or cached[0] != signatures:
            with self._looking_at(output) as table:
                signatures, found = signature_of_database(self._path), table.recorded()
                cached = signatures, found if table.has_as_many_rows(found) else table.counted(found)
            _receipt_cache[self._path, output.id] = cached
        return cached[1]

    def receipts_of(
        self, output: Output, flow: str, keys: Collection[str], others: Tally
    ) -> dict[str, Receipt] | None:
        """The receipts of these files, or `None` unless the rest of the table adds up to `others`."""
        if not self._path.exists():
            return None
        with self._looking_at(output) as table:
            found = table.recorded_of(flow, keys, others)
            return found if found is not None and table.has_as_many_rows(found, others.rows) else None

    def apply(self, output: Output, change: Change) -> None:
        if change.receipts or self._path.exists():
            with self.session(write=True) as db:
                _table(db, output).apply(change, self.limits)
            _receipt_cache.pop((self._path, output.id), None)

    def rows(self, output: Output, receipts: Sequence[Receipt]) -> pl.LazyFrame:
        with self.session(write=False) as db:
            return _table(db, output).rows(receipts)

    def probe(self) -> None:
        LocalFolder(self._path.parent).probe()
        if is_database_busy(self._path):
            raise LockTimeoutError(f"The database {self._path} is still in use by another flow or script.")
        if self._path.exists():
            with self.session(write=True, patience=0):
                pass

    @contextmanager
    def _looking_at(self, output: Output) -> Iterator[OutputTable]:
        if active_unit.get() is None and is_database_busy(self._path):
            raise BusyError(f"The database {self._path} is being written to.")
        try:
            with self.session(write=False, patience=0) as db:
                yield _table(db, output)
        except LockTimeoutError as error:
            raise BusyError(str(error), PATIENCE) from error

    @contextmanager
    def session(self, *, write: bool, patience: float = PATIENCE) -> Iterator[DuckDBSession]:
        """One transaction."""
        import duckdb

        try:
            with transaction(
                self._path, write=write, create=write, connect=self._connect, patience=patience
            ) as db:
                yield db
        except (duckdb.ConstraintException, duckdb.ConversionException) as error:
            raise DataError(f"The rows do not fit {self._path}, which is unchanged. {error}") from error
        except (duckdb.IOException, duckdb.ConnectionException, duckdb.TransactionException) as error:
            raise UnavailableError(
                f"The database {self._path} cannot be used. DuckDB said: {error}"
            ) from error


def _table(db: DuckDBSession, output: Output) -> OutputTable:
    return OutputTable(DuckDBTable(db, *split_name(output.table)), output)
