"""The rows that a step writes with `replace_rows_by_file`.

The step may query them at once, so they are written at once, with a receipt like any other. If the attempt
then fails, it puts back the rows that were there. After a crash, the next sync does that.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from data_engine.errors import DataEngineError, FlowValidationError
from data_engine.model.facts import File, Result, Success
from data_engine.model.receipts import Output, Provenance, Receipt
from data_engine.model.seams import Change
from data_engine.model.spec import FlowSpec
from data_engine.model.trigger import OnDelete
from data_engine.planning.copies import receipt_for
from data_engine.runtime.looking.survey import ownership
from data_engine.runtime.open_flow import OpenFlow


class HelperRows:
    """Writes one attempt's rows, and can take them back while the attempt has their databases locked."""

    def __init__(self, opened: OpenFlow, replaces: Sequence[str], attempt_id: str) -> None:
        self._opened, self._replaces, self._attempt_id = opened, replaces, attempt_id
        self._before: dict[Output, dict[str, Receipt | None]] = {}
        """What was in each slot that has been written or emptied."""

    def write(self, file: File, result: Result, frame: pl.DataFrame, *, is_first: bool) -> None:
        """With a table's first rows, those of replaced files and old names go, so that no step sees both."""
        opened, output = self._opened, Output.from_stored(result.table)
        receipt = receipt_for(result, self._provenance(file), output.table)
        opened.note_output("helper_tables", output)
        present, is_ours = opened.destination(output).receipts(output), ownership(opened)
        if (other := present.get(receipt.table_slot)) and not is_ours(other.of):
            raise FlowValidationError(
                f"{opened.id} would replace the rows that {other.of.flow} wrote with the same file_hash. Use "
                "write_table(), which keeps both, or give each flow its own table or file_hash. If that flow "
                "no longer exists, data-engine forget deletes its rows."
            )
        old_names = {one.key for one in file.successes} - {file.key}
        leaving = {*self._replaces, *old_names} if is_first else set()
        earlier = {one.id for one in file.successes if one.key in leaving}
        replaced = (one for one in present.values() if one.of.key in leaving or one.of.attempt in earlier)
        going = [*(one for one in replaced if one.match and is_ours(one.of)), receipt]
        before = {one.table_slot: present.get(one.table_slot) for one in going}
        change = Change(remove=going, rows=lambda: iter([(receipt, frame)]), receipts=[receipt])
        opened.destination(output).apply(output, change)
        self._before[output] = before | self._before.get(output, {})

    def keep(self) -> None:
        self._before = {}

    def undo(self) -> None:
        while self._before:
            with suppress(DataEngineError, OSError):  # What cannot be put back now is left to the next sync.
                self._put_back(*self._before.popitem())

    def _put_back(self, output: Output, before: dict[str, Receipt | None]) -> None:
        store, destination = self._opened.store, self._opened.destination(output)
        ours = [one for slot, one in destination.receipts(output).items() if slot in before]
        earlier = [one for one in before.values() if one]

        def rows() -> Iterator[tuple[Receipt, pl.DataFrame]]:
            return ((one, batch) for one in earlier for batch in store.batches(one.of.result))

        destination.apply(output, Change(remove=[*ours, *earlier], rows=rows, receipts=earlier))

    def _provenance(self, file: File) -> Provenance:
        opened = self._opened
        return Provenance(
            ledger=opened.store.ledger_id,
            sequence=opened.ledger.sequence(opened.id),
            flow=opened.id,
            source=opened.flow.source_id,
            key=file.key,
            digest=file.version.digest,
            size=file.version.size,
            modified=file.version.time,
            version=opened.flow.version,
            attempt=self._attempt_id,
        )


def still_there(opened: OpenFlow, results: Iterable[Result]) -> list[Result]:
    """The results, without rows whose table the steps have dropped, as one does a staging table."""
    tables = {one.table: Output.from_stored(one.table) for one in results if one.match}
    dropped = {table for table, output in tables.items() if not opened.destination(output).receipts(output)}
    return [one for one in results if one.table not in dropped]


def carried_rows(
    flow: FlowSpec, on_delete: OnDelete, last: Success, file: File, given: Sequence[Result]
) -> list[Result]:
    """The rows that the last success gave and this one has not, and that stay all the same.

    A flow that waits for a clock or a person may fill one table or hash for each period, which no later run
    could make again. So such a flow drops only an edited file's rows, and only if it shows no sign of that.
    """
    had, has = ({(one.table, one.match): one for one in some if one.match} for some in (last.results, given))
    keeps_periods = (
        flow.manual_inputs or any(one.is_carried for one in had.values()) or has.keys() - had.keys()
    )
    is_edited = flow.places.unit_has_file and last.digest != file.version.digest
    all_stay = not flow.trigger.starts_itself and (keeps_periods or not is_edited) and last.key == file.key
    absent = (one for slot, one in had.items() if slot not in has and on_delete != "remove")
    return [replace(one, is_carried=True) for one in absent if all_stay or one.is_carried]
