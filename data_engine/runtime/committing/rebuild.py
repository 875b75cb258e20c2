"""Rebuilding a table when a change of code gives a column another type."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeVar

import polars as pl

from data_engine.errors import TypeConflictError
from data_engine.model.receipts import Receipt, columns_of
from data_engine.model.records import Record
from data_engine.model.seams import Staged
from data_engine.planning.facts import Facts
from data_engine.runtime.committing.set_aside import frames_of
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.retyping import with_types

T = TypeVar("T")

TableWrite = tuple[Receipt, pl.Schema]
"""A staged table output, with the schema of its frame."""


def publish_or_rebuild(
    opened: OpenFlow,
    facts: Facts,
    written: Sequence[TableWrite],
    leaving: Sequence[Receipt],
    publish_with: Callable[[list[Staged], list[Receipt]], T],
    *,
    may_wait: bool,
) -> T:
    """Publish `written`, together with the rest of its tables if a column has to change its type.

    `publish_with` does the publishing. It is given the other files' rows in their new types, and the rows
    to drop. Both are empty unless a table is rebuilt. `leaving` are the outputs that go in the same change.
    With `may_wait`, a rebuild first waits for any other run's rebuild of this flow.
    """
    conflict = None
    if not any(_retyped_columns(receipt, facts.records.get(receipt.key)) for receipt, _ in written):
        try:
            return publish_with([], [])
        except TypeConflictError as error:
            conflict = error
    # Two runs that rebuilt at once would put back each other's old rows.
    lock = opened.ledger.lock(f"rebuilding {opened.id}", f"The tables of {opened.id}")
    with lock if may_wait else nullcontext():
        rebuilt, dropped = rebuilt_rows(opened, facts, written, leaving)
        if conflict and not (rebuilt or dropped):
            raise conflict
        return publish_with(rebuilt, dropped)


def rebuilt_rows(
    opened: OpenFlow, facts: Facts, written: Sequence[TableWrite], leaving: Sequence[Receipt]
) -> tuple[list[Staged], list[Receipt]]:
    """The other files' rows in the new types, and the rows that have to be dropped.

    Rows that cannot be converted are dropped only if their file is about to run again and replace them.
    """
    wanted: dict[tuple[object, ...], dict[str, pl.DataType]] = defaultdict(dict)
    for receipt, schema in written:
        declared = {
            name for name, dtype in opened.flow.columns_of(receipt.output).items() if dtype is not None
        }
        names = _retyped_columns(receipt, facts.records.get(receipt.key)) | declared
        wanted[receipt.slot[:2]] |= {name.lower(): schema[name] for name in names if name in schema}
    replaced = {receipt.slot for receipt in (*leaving, *(receipt for receipt, _ in written))}
    stored = opened.ledger.records(opened.id)
    others = [
        receipt
        for record in stored.values()
        for receipt in record.outputs
        if receipt.file and wanted.get(receipt.slot[:2]) and receipt.slot not in replaced
    ]
    if all(receipt.version == opened.flow.version for receipt in others) or not opened.flow.version:
        return [], []
    staged, dropped, has_converted = [], [], False
    for receipt, frame in frames_of(opened, others):
        if (new := with_types(frame, wanted[receipt.slot[:2]])) is None and _runs_again(
            stored[receipt.key], opened, facts
        ):
            dropped.append(receipt)
            continue
        has_converted = has_converted or (new is not None and new.schema != frame.schema)
        frame = frame if new is None else new
        staged.append(
            opened.destination(receipt.location).stage(replace(receipt, columns=columns_of(frame)), frame)
        )
    return (staged, dropped) if has_converted or dropped else ([], [])


def _runs_again(record: Record, opened: OpenFlow, facts: Facts) -> bool:
    """Whether a file is still there, and is due because the code has changed."""
    if (
        record.version == facts.version
        or record.kept
        or not facts.repeats(record)
        or record.outcome != "done"
    ):
        return False
    holder = opened.archive if record.archived else opened.source
    return holder.stat(record.inbox_name or opened.flow.places.file_name(record.key) or "") is not None


def _retyped_columns(receipt: Receipt, record: Record | None) -> set[str]:
    """The columns to which new code gives another type than the old code did, for the same file content."""
    for old in record.outputs if record else ():
        if old.slot == receipt.slot and old.digest == receipt.digest and old.version != receipt.version:
            before = {name.lower(): dtype for name, dtype in old.columns}
            # What release 0.1 wrote has no types on record, so any of them may have changed.
            usual = "Null" if before else "unknown"
            return {
                name
                for name, dtype in receipt.columns
                if "Null" not in (dtype, earlier := before.get(name.lower(), usual)) and earlier != dtype
            }
    return set()
