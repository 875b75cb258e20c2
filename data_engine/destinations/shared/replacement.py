"""Working out a change to a table that can only have whole files' rows replaced: in Delta, or a warehouse."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Protocol

import polars as pl

from data_engine.destinations.shared import table_rows
from data_engine.errors import TypeConflictError
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Receipt, as_valid_text
from data_engine.model.seams import Change
from data_engine.storage.widening import conform, spelling_in, type_for_both

OWNER = [SOURCE_FLOW, SOURCE_FILE]

RowOwner = tuple[str, str]
"""The flow and the file that a row is from."""


def owner_of(receipt: Receipt) -> RowOwner:
    return receipt.of.flow, as_valid_text(receipt.file)


class Table(Protocol):
    """A table before the change. Its schema is empty if it does not exist."""

    @property
    def schema(self) -> pl.Schema: ...

    @property
    def recorded(self) -> Sequence[Receipt]: ...

    def condition(self, owners: Collection[RowOwner], batches: Sequence[Receipt] = ()) -> str:
        """SQL for the rows of these owners and batches."""

    def rows(self, columns: Sequence[str] | None, where: str) -> Iterator[pl.DataFrame]: ...


class Replacement:
    """The plan for a change. Creating it reads the table, and raises `DataError` if the rows do not fit."""

    def __init__(
        self,
        before: Table,
        change: Change,
        frames: Callable[[], Iterator[pl.DataFrame]],
        nearest_type: Callable[[pl.DataType], pl.DataType],
    ) -> None:
        self._nearest_type = nearest_type
        self._before, self._change, self._frames = before, change, frames
        slots = {one.table_slot for one in (*change.remove, *change.receipts)}
        staying = [one for one in before.recorded if one.table_slot not in slots]
        self.receipts = [*staying, *change.receipts]
        self._gone = {owner_of(one) for one in change.remove if one.file}
        # A batch's rows bear no mark, so only a receipt shows that they are ours to delete.
        self._batches = [one for one in before.recorded if one.is_batch and one.table_slot in slots]
        self._is_batch = change.is_batch
        if self._is_batch and any(frame.height for frame in self._staying(None)):
            raise table_rows.not_ours_to_replace(before)
        # Single rows cannot be deleted by a long list, so a file that loses some is written again.
        keys = change.keys_out
        self._losing = set() if keys is None else set(keys.select(OWNER).unique().rows()) - self._gone
        self.schema = self._columns()
        self.is_rewrite = self._is_batch or any(self.schema.get(n) != t for n, t in before.schema.items())

    @property
    def condition(self) -> str:
        """SQL for the rows that `rows` replaces, unless the whole table is rewritten."""
        return self._before.condition(self._gone | self._losing, self._batches)

    def rows(self) -> Iterator[pl.DataFrame]:
        before, keys = self._before, self._change.keys_out
        kept: Iterable[pl.DataFrame] = ()
        if self.is_rewrite:
            kept = self._staying(None)
        elif self._losing:
            kept = before.rows(None, before.condition(self._losing))
        kept = (conformed(frame, self.schema) for frame in kept)
        if keys is not None and self._losing:
            names = [spelling_in(self.schema, name) or name for name in keys.columns]
            going = conformed(keys, pl.Schema({name: self.schema[name] for name in names}))
            kept = (frame.join(going, on=going.columns, how="anti") for frame in kept)
        yield from kept
        yield from (conformed(frame, self.schema) for frame in self._frames())

    def has_values(self, name: str) -> bool:
        """Whether a row that stays has a value in this column."""
        return _has_any(self._values(name, 0))

    def _columns(self) -> pl.Schema:
        """The table's schema after the change."""
        schema = pl.Schema(self._before.schema)
        for place, frame in enumerate(self._frames()):
            if self._is_batch and frame.width and not all(spelling_in(frame.columns, one) for one in schema):
                schema = pl.Schema()
            for column in frame:
                if (name := spelling_in(schema, column.name)) is None:
                    schema[column.name] = self._nearest_type(column.dtype)
                elif column.null_count() < len(column) and column.dtype != schema[name]:
                    schema[name] = self._type_for(schema[name], column, partial(self._values, name, place))
        if self._is_batch and not schema:
            return pl.Schema(table_rows.PLACEHOLDER)
        abandoned = (name for name in schema if name.lower() in self._change.abandoned)
        unused = [name for name in abandoned if not self.has_values(name)]
        return pl.Schema({name: dtype for name, dtype in schema.items() if name not in unused})

    def _type_for(
        self, stored: pl.DataType, column: pl.Series, values: Callable[[], Iterator[pl.Series]]
    ) -> pl.DataType:
        if self._change.reshapes and not _has_any(values()):
            return column.dtype
        if (chosen := type_for_both(stored, column, values, self._nearest_type)) is None:
            raise TypeConflictError(
                f'Column "{column.name}" is {stored} in {self._before}, but the new values are '
                f"{column.dtype}, and no type holds every value of both exactly. Nothing was changed. "
                "Cast the values to the table's type."
            )
        return chosen

    def _values(self, name: str, earlier: int) -> Iterator[pl.Series]:
        """The values that a column must go on holding, with those of the first `earlier` new frames."""
        stored = self._staying([name]) if name in self._before.schema else iter(())
        for frame in chain(stored, islice(self._frames(), earlier)):
            if own := spelling_in(frame.columns, name):
                yield frame[own]

    def _staying(self, columns: Sequence[str] | None) -> Iterator[pl.DataFrame]:
        """The rows that are in no slot that the change empties."""
        going = self._before.condition(self._gone, self._batches)
        return self._before.rows(columns, f"CASE WHEN {going} THEN 1 ELSE 0 END = 0")  # It may be null.


def rows_in(table: Table, receipts: Sequence[Receipt]) -> pl.LazyFrame:
    """The rows in these slots."""
    owners = {owner_of(one) for one in receipts if one.file}
    frames = table.rows(None, table.condition(owners, [one for one in receipts if one.is_batch]))
    parts = (conformed(frame, table.schema) for frame in frames)
    return pl.concat([pl.DataFrame(schema=table.schema), *parts]).lazy()


def conformed(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    if (result := conform(frame, schema)) is None:
        raise TypeConflictError("Some rows do not fit the types that the table's columns have now.")
    return result


def _has_any(parts: Iterable[pl.Series]) -> bool:
    return any(part.null_count() < len(part) for part in parts)
