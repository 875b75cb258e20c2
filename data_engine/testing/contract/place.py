"""One output under test, which is changed as a sync would change it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from data_engine.model.receipts import Output, Provenance, Receipt
from data_engine.model.seams import Change, Destination
from data_engine.planning.copies import receipt_for
from data_engine.runtime.syncing.changes import change_between
from data_engine.storage.batches import batches_in
from data_engine.storage.contents import Content
from data_engine.store.results import result_of


class Place:
    """Results are in memory. `refuses` names the entries of `STORED_OR_REFUSED` that must be refused."""

    not_in_names = ""
    """The characters that a folder does not allow in a file's name."""

    def __init__(self, destination: Destination, output: Output, refuses: Collection[str] = ()) -> None:
        self.destination, self.output, self.refuses = destination, output, set(refuses)
        self._store: dict[str, Content] = {}

    def delete_by_hand(self, column: str, value: int | str) -> None:
        """Delete the rows with this value, as a person would. A subclass says how."""
        raise NotImplementedError

    def make(
        self,
        file: str,
        frame: pl.DataFrame,
        *,
        key: Sequence[str] = (),
        order_by: Sequence[str] = (),
        replace_by: Sequence[str] = (),
        flow: str = "ws/docs",
        version: str = "1",
    ) -> Receipt:
        """Keep a file's result, and give its receipt. With no `file`, a batch's. Later names rank later."""
        result, content = result_of(frame, flow)
        self._store[result.stored] = content
        receipt = receipt_for(result, Provenance(flow=flow, key=file, version=version), self.output.table)
        if self.output.is_folder:
            return replace(receipt, name=f"{file or 'all'}.parquet")
        receipt = replace(receipt, key_columns=tuple(key), order_by=tuple(order_by))
        return replace(receipt, file=file, replace_by=tuple(replace_by), rank=file)

    def change(
        self, *coming: Receipt, remove: Sequence[Receipt] = (), lasting: Collection[str] = ()
    ) -> Change:
        """What puts these receipts of one flow in their slots, and empties the slots of `remove`."""
        flow = [*coming, *remove][0].of.flow
        before = {one.slot_in(self.output): one for one in self.receipts() if one.of.flow == flow}
        slots = {one.slot_in(self.output) for one in (*coming, *remove)}
        after = {slot: one for slot, one in before.items() if slot not in slots}
        after |= {one.slot_in(self.output): one for one in coming}
        return change_between(before, after, slots, self._read_result, lasting)

    def apply(self, change: Change) -> None:
        self.destination.apply(self.output, change)

    def sync(self, *coming: Receipt, **options: Any) -> None:
        self.apply(self.change(*coming, **options))

    def put(self, file: str, frame: pl.DataFrame, **details: Any) -> Receipt:
        self.sync(receipt := self.make(file, frame, **details))
        return receipt

    def receipts(self) -> list[Receipt]:
        """By key, without the signatures that a folder adds."""
        found = self.destination.receipts(self.output).values()
        return sorted((replace(one, signature="", checksum="") for one in found), key=lambda one: one.of.key)

    def read(self, receipts: Sequence[Receipt] = ()) -> pl.DataFrame:
        return self.destination.rows(self.output, receipts or self.receipts()).collect()

    def values(self, *columns: str) -> list[Any]:
        """Sorted values of one column, or rows of several."""
        receipts = self.receipts()
        rows = sorted(self.read(receipts).select(columns).rows(), key=repr) if receipts else []
        return rows if len(columns) > 1 else [value for (value,) in rows]

    def _read_result(self, name: str, columns: list[str] | None) -> Iterator[pl.DataFrame]:
        """In several frames, as a large result comes."""
        for batch in batches_in(self._store[name], columns):
            yield from (batch[:1], batch[1:]) if batch.height > 1 else [batch]
