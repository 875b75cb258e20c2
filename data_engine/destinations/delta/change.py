"""Working out one commit to a Delta table: its columns, and the rows that it replaces and hides."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

import polars as pl

from data_engine.destinations.delta.hidden_rows import Moves, among, files_with_bad_keys, find_moves
from data_engine.destinations.delta.snapshot import OWNER, RowOwner, Snapshot, owner_of
from data_engine.destinations.delta.types import nearest_type
from data_engine.destinations.shared import keys, table_rows
from data_engine.destinations.shared.keys import TableKey
from data_engine.destinations.shared.stacking import conform
from data_engine.errors import DataError, TypeConflictError
from data_engine.model.receipts import SOURCE_FILE, Receipt
from data_engine.model.seams import Staged
from data_engine.storage.widening import type_for_both

_MOST_SMALL_FILES = 16
"""With more small files of hidden rows than this, a commit merges them."""


class DeltaChange:
    """The plan for one commit. Creating it reads the table, and raises `DataError` if the rows do not fit."""

    def __init__(self, before: Snapshot, staged: Sequence[Staged], remove: Sequence[Receipt]) -> None:
        self._before, old = before, before.receipts
        self.key, writer = keys.key_after(before.manifest.key if old else None, staged)
        if writer and (self.key.columns or before.manifest.key.columns):
            keys.require_one_flow(before.store, (one.flow for one in old), writer)
        new = [item.receipt for item in staged]
        self._is_batch = any(map(table_rows.is_batch, new))
        slots = {one.slot for one in (*new, *remove)}
        replaced = [one for one in old if one.slot in slots]
        staying = [] if self._is_batch else [one for one in old if one.slot not in slots]
        self.receipts = [*staying, *new]
        self._gone = {owner_of(one) for one in (*new, *remove) if one.file}
        self._gone_batches = [one for one in remove if table_rows.is_batch(one)]
        self._frames = table_rows.stacked_by_schema(staged)

        reshape = table_rows.code_has_changed(replaced, staged)
        abandoned = table_rows.abandoned_columns(replaced, self.receipts) if reshape else set()
        self.schema = self._columns(reshape=reshape, abandoned=abandoned)
        self._frames = [self._conformed(frame) for frame in self._frames]
        self.is_rewrite = self._is_batch or any(self.schema.get(n) != t for n, t in before.schema.items())

        has_new_key = self.key != before.manifest.key
        if has_new_key and self.key.columns and writer:
            irreplaceable = {
                owner_of(one) for one in staying if one.file and one.key in writer.irreplaceable()
            }
            rows = chain(self._shown(irreplaceable), self._hidden(before.files_hiding(irreplaceable)))
            found = files_with_bad_keys((frame.filter(_is_of(irreplaceable)) for frame in rows), self.key)
            keys.refuse_lasting_rows(before.store, self.key, found)
        # Rows that a person has deleted may have been hiding others, under any key.
        self._moves = self._find_moves(every_key=has_new_key or old != list(before.manifest.receipts))
        self._moving = self._moves.owners() if self._moves else set()
        self._rewritten_files = self._files_to_rewrite()

    @property
    def condition(self) -> str:
        """SQL for the rows that `shown_rows` replaces, unless the whole table is rewritten."""
        return self._before.condition(self._gone | self._moving, self._gone_batches)

    def shown_rows(self) -> Iterator[pl.DataFrame]:
        """The rows to write. A file that gains or loses a shown row has all its shown rows written again."""
        kept = self._shown(None if self.is_rewrite else self._moving)
        if not self._moves:
            yield from chain(kept, self._frames)
            return
        yield from (among(frame, self._moves.to_hide, "anti") for frame in kept)
        yield from (
            among(frame, self._moves.to_show)
            for frame in chain(self._hidden(self._rewritten_files), self._frames)
        )

    def hidden_rows(self) -> Iterator[pl.DataFrame]:
        """The rows to hide in new files."""
        if self._moves:
            for frame in chain(self._hidden(self._rewritten_files), self._frames):
                yield among(frame, self._moves.to_show, "anti")
            for frame in self._shown(self._moving) if self._moves.to_hide.height else ():
                yield among(frame, self._moves.to_hide)

    def untouched_files(self) -> dict[str, dict[RowOwner, int]]:
        """The files of hidden rows that stay as they are."""
        hidden = self._before.manifest.hidden if self._moves else {}
        return {name: counts for name, counts in hidden.items() if name not in self._rewritten_files}

    def _find_moves(self, *, every_key: bool) -> Moves | None:
        """The rows to show and to hide, or `None` if `key=` plays no part in this commit."""
        before, hidden = self._before, self._before.manifest.hidden
        if (
            self._is_batch
            or not (self.key.columns or hidden)
            or not all(name in self.schema for name in OWNER)
        ):
            return None
        spelling = {name.lower(): name for name in self.schema}
        columns, order_by = (
            [spelling[n.lower()] for n in names if n.lower() in spelling] for names in self.key
        )
        key = (
            TableKey(tuple(columns), tuple(order_by)) if len(columns) == len(self.key.columns) else TableKey()
        )
        needed = list(dict.fromkeys([*OWNER, *key.columns, *key.order_by]))
        shown = self._shown(None, needed) if key.columns else iter(())
        waiting = (frame.select(needed) for frame in self._hidden(hidden))
        new = [frame.select(needed) for frame in self._frames]
        empty = pl.DataFrame(schema={name: self.schema[name] for name in needed})
        if key.columns and not every_key:
            leaving = before.shown(
                [name for name in needed if name in before.schema], before.condition(self._gone)
            )
            uncovered = pl.concat([empty, *(self._conformed(frame, needed) for frame in leaving)]).select(
                key.columns
            )
            touched = pl.concat([uncovered, *(frame.select(key.columns) for frame in new)]).unique()
            shown = (among(frame, touched) for frame in shown)
            # A row that stays shown has beaten the hidden ones already, so most commits read none of those.
            waiting = (among(frame, uncovered) for frame in (waiting if uncovered.height else ()))
        in_order = sorted(
            (one for one in self.receipts if one.file), key=lambda one: (keys.rank_of(one), one.flow)
        )
        return find_moves(
            pl.concat([empty, *shown]), pl.concat([empty, *waiting, *new]), key, [*map(owner_of, in_order)]
        )

    def _files_to_rewrite(self) -> list[str]:
        """The files of hidden rows that lose some rows, and the small ones if there are many."""
        hidden = self._before.manifest.hidden
        small = [
            name for name, counts in hidden.items() if sum(counts.values()) < table_rows.ROWS_IN_MEMORY / 4
        ]
        to_show = self._moves.owners(only_to_show=True) if self._moves else set()
        touched = self._before.files_hiding(self._gone | to_show)
        return sorted({*touched, *(small if len(small) > _MOST_SMALL_FILES else ())})

    def _columns(self, *, reshape: bool, abandoned: Collection[str]) -> pl.Schema:
        """The table's schema after the commit."""
        schema = pl.Schema(self._before.schema)
        if self._is_batch and (given := {name.lower() for frame in self._frames for name in frame.columns}):
            schema = schema if {name.lower() for name in schema} <= given else pl.Schema()
        for place, frame in enumerate(self._frames):
            for column in frame:
                name = next((one for one in schema if one.lower() == column.name.lower()), column.name)
                if name not in schema:
                    schema[name] = nearest_type(column.dtype)
                elif column.null_count() < len(column) and column.dtype != schema[name]:
                    values = partial(self._values, name, self._frames[:place])
                    may_take_any_type = reshape and not _has_any(values())
                    chosen = (
                        column.dtype
                        if may_take_any_type
                        else type_for_both(schema[name], column, values, nearest_type)
                    )
                    if chosen is None:
                        raise TypeConflictError(
                            f'Column "{name}" is {schema[name]} in {self._before.store}, but the new '
                            f"values are {column.dtype}, and no type holds every value of both exactly. "
                            "Nothing was changed. Cast the values to the table's type."
                        )
                    schema[name] = chosen
        unused = [
            name for name in schema if name.lower() in abandoned and not _has_any(self._values(name, []))
        ]
        return pl.Schema({name: dtype for name, dtype in schema.items() if name not in unused})

    def _values(self, name: str, earlier: Sequence[pl.DataFrame]) -> Iterator[pl.Series]:
        """The values that a column must go on holding: shown, hidden, and in the `earlier` new frames."""
        before = self._before
        stored = self._staying(None, [name]) if name in before.schema else iter(())
        hidden = (frame.filter(~_is_of(self._gone)) for frame in before.hidden(before.manifest.hidden))
        for frame in chain(stored, () if self._is_batch else hidden, earlier):
            yield from (column for column in frame if column.name.lower() == name.lower())

    def _staying(
        self, owners: Collection[RowOwner] | None, columns: Sequence[str] | None
    ) -> Iterator[pl.DataFrame]:
        """The shown rows, of these owners or of any, that the change does not take away."""
        before = self._before
        if self._is_batch or (owners is not None and not (owners := set(owners) - self._gone)):
            return iter(())
        if owners:
            return before.shown(columns, before.condition(owners))
        return before.shown(columns, f"({before.condition(self._gone, self._gone_batches)}) IS NOT TRUE")

    def _shown(
        self, owners: Collection[RowOwner] | None, columns: Sequence[str] | None = None
    ) -> Iterator[pl.DataFrame]:
        stored = columns and [name for name in columns if name in self._before.schema]
        return (self._conformed(frame, columns) for frame in self._staying(owners, stored))

    def _hidden(self, files: Collection[str]) -> Iterator[pl.DataFrame]:
        return (self._conformed(frame.filter(~_is_of(self._gone))) for frame in self._before.hidden(files))

    def _conformed(self, frame: pl.DataFrame, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return conformed(frame, pl.Schema({name: self.schema[name] for name in columns or self.schema}))


def conformed(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    if (result := conform(frame, schema)) is None:
        raise DataError(
            f"The hidden rows of {frame[SOURCE_FILE][0]} no longer fit the table, since a person has changed "
            "the type of a column. Change it back."
        )
    return result


def _is_of(owners: Collection[RowOwner]) -> pl.Expr:
    return pl.concat_str(OWNER, separator="\0").is_in(["\0".join(owner) for owner in owners]).fill_null(False)


def _has_any(parts: Iterable[pl.Series]) -> bool:
    return any(part.null_count() < len(part) for part in parts)
