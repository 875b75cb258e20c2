"""The rules of `key=` that hold in every kind of table."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

from data_engine.destinations.shared.table_rows import as_valid_text
from data_engine.errors import KeyConflictError
from data_engine.model.receipts import Receipt
from data_engine.model.seams import Staged, WritingFlow


class TableKey(NamedTuple):
    """The `key=` and `order_by=` of a table. If `columns` is empty, there is no key and no row is hidden.

    The key applies to every row, including those that were written when the table had another.
    """

    columns: tuple[str, ...] = ()
    order_by: tuple[str, ...] = ()

    def to_text(self) -> str:
        return json.dumps(self) if self.columns else ""

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(*map(tuple, json.loads(text))) if text else cls()


def key_after(stored: TableKey | None, staged: Sequence[Staged]) -> tuple[TableKey, WritingFlow | None]:
    """A table's key after a change, and the flow that declares it. `stored` is `None` for a new table."""
    for item in staged:
        if not item.receipt.match and (item.writer or stored is None):
            return TableKey(item.receipt.key_columns, item.receipt.order_by), item.writer
    return stored or TableKey(), None


def rank_of(receipt: Receipt) -> str:
    """A text by which later files sort last. Release 0.1 stored none, so there the time and name serve."""
    return as_valid_text(receipt.rank or f"{max(receipt.modified, 0):018.6f} {receipt.key}")


def require_one_flow(table: object, flows: Iterable[str], writer: WritingFlow) -> None:
    """Refuse a shared table. One flow's rows could hide another's, whose output would then change unseen."""
    others = [flow for flow in sorted(set(flows) - {writer.id}) if flow not in writer.ids_in_outputs()]
    if others:
        raise KeyConflictError(
            f"A table with key= belongs to one flow, and {table} holds rows of {others[0]}. Give each flow "
            "its own table, and join them with a view or in a flow that loads both. If that flow no longer "
            "writes there, data-engine forget deletes its rows."
        )


def refuse_lasting_rows(table: object, key: TableKey, files: Collection[str]) -> None:
    """Refuse a new key if there are `files` that will not run again and in which it is null or repeated."""
    if files:
        names = ", ".join(f'"{name}"' for name in key.columns)
        raise KeyConflictError(
            f"The key {names} is null or repeated in the rows that {table} keeps of {min(files)}, so the "
            "table cannot have that key. Choose another key, or run that file again, or delete its rows "
            "with data-engine forget."
        )
