"""A SQL table as a declared output: its rows, its receipts and its hidden rows, in one transaction.

The SQL in this folder is what DuckDB and Postgres share. It also relies on `CREATE`, `ALTER` and `DROP TABLE`
being part of the transaction.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import polars as pl

from data_engine.destinations.shared import keys, table_rows
from data_engine.destinations.shared.keys import TableKey
from data_engine.destinations.shared.sql import hidden_rows
from data_engine.destinations.shared.sql.receipt_table import ReceiptTable
from data_engine.errors import MissingError
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Receipt
from data_engine.model.seams import Staged, WritingFlow
from data_engine.storage.sql_table import SqlSession, SqlTable, quote


class OutputTable:
    """`stored` is the table that users query, and `name` is what the flow calls it."""

    def __init__(self, stored: SqlTable[Any], name: str, receipts: ReceiptTable) -> None:
        self.stored, self.name, self._receipts = stored, name, receipts
        self.id = receipts.id_of(name)
        self._db: SqlSession = stored.session

    @cached_property
    def hidden(self) -> SqlTable[Any]:
        """The table of the rows that lose under `key=`. It exists only while there is a key."""
        return hidden_rows.hidden_table(self.stored, self.id)

    @property
    def parts(self) -> list[SqlTable[Any]]:
        """Those of the stored and the hidden table that exist."""
        return [table for table in (self.stored, self.hidden) if table.columns]

    def change(self, staged: list[Staged], remove: list[Receipt]) -> None:
        """Replace the rows and receipts in the staged slots, and delete those in the slots of `remove`.

        A slot (`Receipt.slot`) is usually one file's rows. So a resend is staged, and its original is in
        `remove`.
        """
        stored, new = self.stored, [item.receipt for item in staged]
        if not stored.columns:  # If a person has dropped the table, its old receipts stand for nothing.
            self._drop_bookkeeping()
        old_key = self._receipts.key_of(self.name)
        key, writer = keys.key_after(old_key, staged)
        old_key = old_key or TableKey()
        if writer and (key.columns or old_key.columns):
            keys.require_one_flow(stored, self._receipts.flows(self.name), writer)
        if batch := next((item for item in staged if table_rows.is_batch(item.receipt)), None):
            self._drop_bookkeeping()
            if stored.columns:
                stored.empty_for(batch.payload)
            key = old_key = TableKey()
        if self.hidden.columns:
            stored.pair_with(self.hidden)

        leaving = [old for old in remove if not old.match or self._give_up_shared_rows(old)]
        replaced = self._receipts.take([*new, *remove])
        kinds = self._key_types(key)
        uncovered = self._delete(
            [*new, *leaving], replaced, key if key == old_key and all(kinds) else TableKey()
        )
        if key != old_key:
            self._change_key(key, writer)
        self._receipts.put(new, key)
        self._append(staged, replaced, key)
        if key.columns and stored.columns:
            only_some_keys = uncovered is not None and kinds == self._key_types(key)
            self._show_winners(key, new, uncovered if only_some_keys else None)
        elif self.hidden.columns:
            self.hidden.drop()

    def receipts(self, is_intact: Callable[[Self, Sequence[Receipt]], bool] | None = None) -> list[Receipt]:
        """The receipts, each with the number of rows that the table holds for it now.

        `is_intact` is a quick test. If it passes, the recorded numbers are taken and no rows are counted.
        """
        recorded = self._receipts.all(self.name) if self.stored.columns else []
        if not recorded or (is_intact and is_intact(self, recorded)):
            return recorded
        counts: Counter[tuple[str, str]] = Counter()
        for table in filter(_is_by_file, self.parts):
            query = f"SELECT {SOURCE_FLOW}, {SOURCE_FILE}, count(*) FROM {table.sql} GROUP BY 1, 2"
            counts.update({(flow, file): count for flow, file, count in self._db.run(query)})
        found = []
        for receipt in recorded:
            rows = receipt.rows
            if receipt.file:
                rows = counts[receipt.flow, table_rows.as_valid_text(receipt.file)]
            elif not receipt.match:
                query = f"SELECT count(*) FROM {self.stored.sql} WHERE {self._condition([receipt])}"
                ((rows,),) = self._db.run(query)
            found.append(receipt if rows == receipt.rows else replace(receipt, rows=rows))
        return found

    def has_as_many_rows(self, recorded: Sequence[Receipt]) -> bool:
        """Whether the table has as many rows as the receipts add up to. DuckDB tells that without a scan."""
        if not (all(one.file for one in recorded) and all(map(_is_by_file, self.parts))):
            return False
        counts = (self._db.run(f"SELECT count({SOURCE_FILE}) FROM {table.sql}") for table in self.parts)
        return bool(sum(rows[0][0] for rows in counts) == sum(one.rows for one in recorded))

    def read(self, receipts: Sequence[Receipt], folder: Path, *, every_row: bool) -> pl.LazyFrame:
        stored = self.stored
        if not stored.columns:
            raise MissingError(f"There is no {stored}.")
        parts = self.parts if every_row and receipts[0].file else [stored]
        kinds = {name: kind for table in reversed(parts) for name, kind in table.columns.items()}
        names = [*stored.columns, *(name for name in parts[-1].columns if not stored.find(name))]
        names = [name for name in names if not (receipts[0].file and name == stored.find(SOURCE_FLOW))]
        condition = self._condition(receipts) or "false"
        selects = []
        for table in parts:
            values = (quote(own) if (own := table.find(name)) else "NULL" for name in names)
            columns = (
                f"CAST({value} AS {kinds[name]}) AS {quote(name)}"
                for value, name in zip(values, names, strict=True)
            )
            selects.append(f"SELECT {', '.join(columns)} FROM {table.sql} WHERE {condition}")
        return table_rows.spool(
            self._db.frames(" UNION ALL ".join(selects), table_rows.ROWS_IN_MEMORY), folder
        )

    def _delete(
        self, slots: Sequence[Receipt], replaced: Sequence[Receipt], key: TableKey
    ) -> list[str] | None:
        """Delete the rows in these slots.

        Gives temporary tables of the keys that have lost their shown row, or `None` if any key may have.
        """
        if not (self.stored.columns and (condition := self._condition(slots))):
            return None
        uncovered = (
            hidden_rows.keys_in(self.stored, key, condition) if key.columns and self.stored.twin else None
        )
        count = sum(
            self._db.count_changed(f"DELETE FROM {table.sql} WHERE {condition}") for table in self.parts
        )
        # If the count is off, a person has deleted rows, and those too may have been hiding others.
        return [uncovered] if uncovered and count == sum(one.rows for one in replaced) else None

    def _change_key(self, key: TableKey, writer: WritingFlow | None) -> None:
        self._receipts.set_key(self.name, key)
        if self.stored.twin:
            hidden_rows.show_all(self.stored, self.hidden)
            self.hidden.drop()
            self.stored.twin = None
        if key.columns and writer:
            irreplaceable = [
                one for one in self._receipts.all(self.name) if one.file and one.key in writer.irreplaceable()
            ]
            if condition := self._condition(irreplaceable):
                keys.refuse_lasting_rows(
                    self.stored, key, hidden_rows.files_with_bad_keys(self.stored, key, condition)
                )

    def _append(self, staged: list[Staged], replaced: Sequence[Receipt], key: TableKey) -> None:
        """Insert the new rows, and reshape the table if the flow's code has changed.

        Until `_show_winners` has run, a key can then be in the table twice. A unique index would refuse that,
        so in a table that has one the new rows start out hidden.
        """
        stored = self.stored
        start_hidden = bool(key.columns and stored.columns) and stored.has_unique_index()
        reshape = stored.columns and table_rows.code_has_changed(replaced, staged)
        for frame in table_rows.stacked_by_schema(staged):
            if reshape and frame.height:
                stored.retype_empty_columns(frame)
            to_twin = start_hidden and SOURCE_FILE in frame.schema
            if to_twin and not stored.twin:
                stored.pair_with(self.hidden)
            stored.append(frame, to_twin=to_twin)
        if start_hidden and stored.twin:
            self._fill_in_defaults(staged)
        if reshape and table_rows.abandoned_columns(replaced, [item.receipt for item in staged]):
            abandoned = table_rows.abandoned_columns(replaced, self._receipts.all(self.name))
            names = [name for name in stored.columns if name.lower() in abandoned]
            stored.drop_columns([name for name in names if not stored.has_values(name)])
        for table in filter(_is_by_file, self.parts):
            table.ensure_index([SOURCE_FILE])

    def _fill_in_defaults(self, staged: Sequence[Staged]) -> None:
        """Give new hidden rows the table's defaults, as an insert into the table itself would have done."""
        for name, default in self.stored.defaults().items():
            lacking = [
                one.receipt for one in staged if name not in map(self.stored.find, one.payload.columns)
            ]
            if condition := self._condition([one for one in lacking if one.file]):
                self._db.run(f"UPDATE {self.hidden.sql} SET {quote(name)} = {default} WHERE {condition}")

    def _show_winners(self, key: TableKey, new: Sequence[Receipt], uncovered: list[str] | None) -> None:
        stored = self.stored
        if not stored.twin:
            stored.pair_with(self.hidden)
        if not (all(self._key_types(key)) and _is_by_file(stored)):
            hidden_rows.show_all(stored, self.hidden)
            return
        for table in self.parts:
            table.ensure_index([table.find(name) or name for name in key.columns])
        if uncovered is not None and (condition := self._condition([one for one in new if one.file])):
            uncovered = [*uncovered, *(hidden_rows.keys_in(table, key, condition) for table in self.parts)]
        hidden_rows.show_winners(stored, self.hidden, key, self._receipts.ranks(self.name), uncovered)

    def _key_types(self, key: TableKey) -> list[str | None]:
        return [self.stored.columns.get(self.stored.find(name) or name) for name in key.columns]

    def _condition(self, receipts: Sequence[Receipt]) -> str:
        """SQL for the rows in these slots. The values go through a relation, so none is parsed as SQL."""
        stored, tests = self.stored, []
        by_file = _is_by_file(stored)
        files = [(one.flow, table_rows.as_valid_text(one.file)) for one in receipts if one.file]
        if files and by_file:
            view, _ = self._db.register_frame(pl.DataFrame(files, orient="row"))
            tests.append(f"({SOURCE_FLOW}, {SOURCE_FILE}) IN (SELECT c0, c1 FROM {view})")
        for column in {one.match[0] for one in receipts if one.match}:
            if found := stored.find(column):
                values = [one.match[1] for one in receipts if one.match[:1] == (column,)]
                view, _ = self._db.register_frame(pl.DataFrame({"value": values}))
                tests.append(f"CAST({quote(found)} AS VARCHAR) IN (SELECT c0 FROM {view})")
        for batch in filter(table_rows.is_batch, receipts):
            batch_has_that_column = SOURCE_FLOW in (name.lower() for name, _ in batch.columns)
            tests.append(f"{SOURCE_FLOW} IS NULL" if by_file and not batch_has_that_column else "true")
        return " OR ".join(tests)

    def _drop_bookkeeping(self) -> None:
        self._receipts.clear(self.name)
        self.hidden.drop()

    def _give_up_shared_rows(self, receipt: Receipt) -> bool:
        """Give up a receipt of `replace_rows_by_file`, and tell whether its rows are to be deleted.

        Several files may give one `file_hash`, and the rows are then the last writer's. When those are
        deleted, the other files lose their receipts too, so that they are run again.
        """
        writers = self._receipts.writers_of(receipt)
        if not writers or writers[-1].slot != receipt.slot or not writers[-1].made_alike(receipt):
            return False
        self._receipts.take(writers)
        return True


def _is_by_file(table: SqlTable[Any]) -> bool:
    """Whether the table has the columns that say which file each row is from."""
    return bool(table.find(SOURCE_FILE) and table.find(SOURCE_FLOW))
