"""The rows that a step writes with `replace_rows_by_file`.

The step may query them at once, so they are written at once, with a receipt like any other. If the attempt
then fails they do not count, and the next sync puts back those that do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl

from data_engine.errors import FlowValidationError
from data_engine.model.facts import File, Result, Success
from data_engine.model.receipts import Output, Provenance
from data_engine.model.seams import Change
from data_engine.model.spec import FlowSpec
from data_engine.model.trigger import OnDelete
from data_engine.planning.copies import receipt_for
from data_engine.runtime.looking.survey import ownership
from data_engine.runtime.open_flow import OpenFlow


def write_helper_rows(
    opened: OpenFlow,
    file: File,
    replaces: Sequence[str] | None,
    attempt_id: str,
    result: Result,
    frame: pl.DataFrame,
) -> None:
    """With `replaces`, the rows of those keys and of the file's old name go, so that no step sees both."""
    flow, output = opened.flow, Output.from_stored(result.table)
    of = Provenance(
        ledger=opened.store.ledger_id,
        sequence=opened.ledger.sequence(opened.id),
        flow=flow.id,
        source=flow.source_id,
        key=file.key,
        digest=file.version.digest,
        size=file.version.size,
        modified=file.version.time,
        version=flow.version,
        attempt=attempt_id,
    )
    receipt, destination = receipt_for(result, of, output.table), opened.destination(output)
    opened.note_output("helper_tables", output)
    present, is_ours = destination.receipts(output), ownership(opened)
    if (other := present.get(receipt.table_slot)) and not is_ours(other.of):
        raise FlowValidationError(
            f"{flow.id} would replace the rows that {other.of.flow} wrote with the same file_hash. Use "
            "write_table(), which keeps both, or give each flow its own table or file_hash. If that flow no "
            "longer exists, data-engine forget deletes its rows."
        )
    leaving = (
        set()
        if replaces is None
        else {*replaces, *(one.key for one in file.successes if one.key != file.key)}
    )
    earlier = {one.id for one in file.successes if one.key in leaving}
    going = [
        one
        for one in present.values()
        if one.match and is_ours(one.of) and (one.of.key in leaving or one.of.attempt in earlier)
    ]
    destination.apply(
        output, Change(remove=[*going, receipt], rows=lambda: iter([(receipt, frame)]), receipts=[receipt])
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
