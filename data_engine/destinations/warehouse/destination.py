"""The destination for a table in a warehouse, which is named by a dlt destination or a SQLAlchemy URL."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import polars as pl
from dlt.common.destination import Destination

from data_engine.destinations.shared.replacement import Replacement, rows_in
from data_engine.destinations.shared.table_rows import inserts
from data_engine.destinations.warehouse import types
from data_engine.destinations.warehouse.connection import Connection
from data_engine.destinations.warehouse.table import SOURCE_ID, WarehouseTable
from data_engine.destinations.warehouse.writing import Writing
from data_engine.errors import DataEngineError, DataError, outage_class
from data_engine.model.address import Address
from data_engine.model.receipts import Output, Receipt
from data_engine.model.seams import Change, Limits
from data_engine.model.warehouses import reference_of
from data_engine.redaction import redact

_one_at_a_time = threading.RLock()
"""dlt has one active pipeline in a process."""


class WarehouseDestination:
    def __init__(self, address: Address) -> None:
        self._dlt = cast(Any, Destination.from_reference(**reference_of(address)))
        self._address, can = address, self._dlt.capabilities()
        self._fold = can.casefold_identifier
        self.limits = Limits(
            longest_name=can.max_column_identifier_length,
            reserved_names=frozenset({SOURCE_ID, SOURCE_ID.upper()}),
            exactly=partial(types.storable, can=can),
            bills_for_queries=True,
            has_locks=False,
        )

    def receipts(self, output: Output) -> dict[str, Receipt]:
        with self._table(output) as table:
            return {one.table_slot: one for one in table.receipts()}

    def apply(self, output: Output, change: Change) -> None:
        with _one_at_a_time, self._table(output) as table:
            plan = Replacement(table, change, partial(inserts, change, self.limits), types.nearest_type)
            if plan.schema and (change.remove or change.receipts):
                Writing(table, change, plan).run()

    def rows(self, output: Output, receipts: Sequence[Receipt]) -> pl.LazyFrame:
        with self._table(output) as table:
            return rows_in(table, receipts)

    def probe(self) -> None:
        with self._errors(), Connection(self._dlt, "data_engine").client as client:
            client.is_storage_initialized()

    @contextmanager
    def _table(self, output: Output) -> Iterator[WarehouseTable]:
        schema, _, name = output.table.partition(".")
        with self._errors(), (db := Connection(self._dlt, self._fold(schema))).client:
            yield WarehouseTable(db, name, self._fold)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Only a refusal of values fails a file. Drivers share the names of those classes, and no base."""
        try:
            yield
        except Exception as error:
            causes = _causes(error)
            if ours := next((one for one in causes if isinstance(one, DataEngineError)), None):
                raise ours from None
            said = " ".join(redact(str(causes[-1])).partition("DETAIL")[0].split())[:500].rstrip(".")
            classes = {base.__name__ for one in causes for base in type(one).__mro__}
            if classes & {"DataError", "IntegrityError"} or "constraint" in said.lower():
                raise DataError(f"{self._address} refused the rows. It said: {said}.") from None
            raise outage_class(said)(f"{self._address} cannot be used ({said}).") from None


def _causes(error: BaseException) -> list[BaseException]:
    cause = getattr(error, "client_exception", None) or error.__cause__
    return [error, *_causes(cause)] if cause else [error]
