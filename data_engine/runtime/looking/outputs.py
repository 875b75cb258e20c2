"""Comparing what the ledger says exists with what the destinations really hold."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from data_engine.errors import UnavailableError
from data_engine.model.receipts import Location, Receipt
from data_engine.model.records import Record, stored_path
from data_engine.model.steps import MAIN, WriteParquet, WriteTable
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.names import located, short_hash
from data_engine.workspace.folders import has_vanished

SHARED_FILES = ""
"""The flow id under which the ledger notes when each shared file was last made anew."""


@dataclass
class Comparison:
    """How the destinations differ from the ledger."""

    lost: dict[str, str] = field(default_factory=dict)
    """For each key, an output that is missing or is not as it was written."""
    found: dict[str, Record] = field(default_factory=dict)
    """The records that have gained an output which the ledger lacked, or a new signature."""
    unavailable: str | None = None


def compare_outputs(opened: OpenFlow, records: Mapping[str, Record], *, others: bool) -> Comparison:
    """Find the recorded outputs that are missing or changed.

    With `others`, also find this flow's receipts that no record has, such as those in a restored backup.
    """
    result = Comparison()
    others = others and opened.flow.origin.workspace is not None
    expected: dict[Location, list[tuple[Record, Receipt]]] = defaultdict(list)
    for location in opened.declared_locations if others else ():
        expected[location] = []
    for record in records.values():
        for receipt in record.outputs:
            expected[receipt.location].append((record, receipt))
        if record.own_frame and record.own_frame.name in record.own_files:
            expected[record.own_frame.location].append((record, record.own_frame))
    for location, pairs in expected.items():
        if location in opened.addresses or any(receipt.match for _, receipt in pairs):
            recorded = [receipt for _, receipt in pairs]
            try:
                there = opened.destination(location).receipts(recorded, others=others)
            except UnavailableError as error:
                there, result.unavailable = None, str(error)
            if there is not None and there != recorded:
                _compare(opened, records, pairs, there, result, others=others)
    exists = _existence_test(opened.home)
    created_at = (
        opened.ledger.notes(SHARED_FILES) if any(record.shared_files for record in records.values()) else {}
    )
    declared = [
        (name, opened.flow.locations[name])
        for name, step in opened.flow.outputs.items()
        if isinstance(step, WriteParquet | WriteTable)
    ]
    for key, record in records.items():
        is_current = record.outcome in ("done", "held") and key not in result.lost
        if is_current and (
            lost := next(_lost_without_receipt(opened, record, declared, exists, created_at), None)
        ):
            result.lost[key] = lost
    return result


def creation_note_name(path: str) -> str:
    """The name of the ledger's note of when a shared file was last created."""
    return f"born {short_hash(path)}"


def _compare(
    opened: OpenFlow,
    records: Mapping[str, Record],
    pairs: list[tuple[Record, Receipt]],
    there: Collection[Receipt],
    result: Comparison,
    *,
    others: bool,
) -> None:
    """Add to `result` how one destination's receipts, `there`, differ from the recorded ones."""
    by_slot = {receipt.slot: receipt for receipt in there}
    for record, receipt in pairs:
        if (actual := by_slot.pop(receipt.slot, None)) is receipt:
            continue
        is_intact = (
            actual and actual.made_alike(receipt) and (record.touches_tables or actual.rows == receipt.rows)
        )
        if not is_intact:
            result.lost.setdefault(record.key, receipt.name if receipt.is_file else f"table {receipt.name}")
        elif actual and actual.signature != receipt.signature:
            known = result.found.get(record.key, record)
            outputs = tuple(actual if one is receipt else one for one in known.outputs)
            own_frame = actual if known.own_frame is receipt else known.own_frame
            result.found[record.key] = replace(known, outputs=outputs, own_frame=own_frame)
    if not (others and by_slot):
        return
    # Once an output is declared again, a file that will not run has to take its old rows out of it.
    left_over = {
        receipt.slot
        for record in records.values()
        for receipt in record.leftovers
        if receipt.match or record.outcome not in ("removed", "superseded") or not opened.declares(receipt)
    }
    is_ours = cache(partial(is_this_flow, opened))
    taken_over = cache(lambda: slots_taken_over(opened))
    for slot, receipt in by_slot.items():
        if (
            slot not in left_over
            and is_ours(receipt.flow, receipt.source, receipt.is_file)
            and slot not in taken_over()
        ):
            so_far = result.found.get(receipt.key) or records.get(receipt.key)
            result.found[receipt.key] = _adopt(opened, so_far, receipt)


def slots_taken_over(opened: OpenFlow) -> set[object]:
    """The outputs that carry this flow's name, and belong to another that was once called so."""
    others = (opened.ledger.records(flow) for flow in opened.ledger.flows() if flow != opened.id)
    receipts = (
        one
        for records in others
        for record in records.values()
        for one in (*record.outputs, *record.set_aside)
    )
    return {receipt.slot for receipt in receipts if receipt.flow == opened.id}


def foreign_files(opened: OpenFlow, names: Collection[str]) -> dict[str, str]:
    """For each of these files in the mirror that a flow with another ledger wrote, the id of that flow.

    A flow that a script has built is remembered nowhere, so it neither owns a file nor is refused one.
    """
    mirror = opened.flow.locations.get(MAIN)
    if not (names and mirror and opened.flow.origin.workspace):
        return {}
    wanted = [Receipt(location=mirror, name=name, flow="", key="", signature="unknown") for name in names]
    there = opened.destination(mirror).receipts(wanted, others=False) or ()
    others = [
        one for one in there if "/" in one.flow and not is_this_flow(opened, one.flow, one.source, True)
    ]
    if not others:
        return {}
    # The flow's own records may hold receipts from before it was renamed.
    records = opened.ledger.records(opened.id).values()
    known = {*opened.ledger.flows(), *(one.flow for own in records for one in (*own.outputs, *own.leftovers))}
    return {one.name: one.flow for one in others if one.flow not in known}


def is_this_flow(opened: OpenFlow, flow_id: str, source: str, is_file: bool) -> bool:
    """Whether a receipt that names this flow id and source was written by the open flow.

    A vanished flow with the same source and destination is this one under an earlier name, unless the ledger
    still knows it. That does not hold for a Parquet file from another workspace: workspaces that cannot see
    each other may share a mirror, and their sources may have the same relative path.
    """
    flow = opened.flow
    if flow_id == flow.id:
        return True
    if is_file and not flow_id.startswith(f"{flow.workspace.name}/"):
        return False
    is_retired = source == flow.source_id and "/" in flow_id and has_vanished(flow_id, flow.workspace)
    return is_retired and flow_id not in opened.ledger.flows()


def _adopt(opened: OpenFlow, record: Record | None, receipt: Receipt) -> Record:
    """Add an output that the ledger did not know of to its unit's record, which is made if need be."""
    if record is None or (record.outcome == "removed" and not record.set_aside):
        record = Record(
            key=receipt.key,
            outcome="done",
            at=0,
            source=receipt.source,
            digest=receipt.digest,
            size=receipt.size,
            modified=receipt.modified,
            version=receipt.version,
            unrepeatable="sql" if receipt.unrepeatable else "",
            leftovers=record.leftovers if record else (),
        )
    if not opened.declares(receipt):
        return replace(record, leftovers=(*record.leftovers, receipt))
    if not record.digest:  # Its first commit was cut short. Without these, a rename would not be known.
        record = replace(record, digest=receipt.digest, size=receipt.size, modified=receipt.modified)
    is_current = record.outcome in ("done", "removed")
    # The unit is judged afresh: it runs again if its file is there, and otherwise follows on_delete.
    return replace(
        record,
        outcome="done" if is_current else record.outcome,
        at=0 if is_current else record.at,
        outputs=(*record.outputs, receipt),
        leftovers=tuple(one for one in record.leftovers if one.slot != receipt.slot),
        written_at=record.written_at or 1,
    )


def _lost_without_receipt(
    opened: OpenFlow,
    record: Record,
    declared: list[tuple[str, Location]],
    exists: Callable[[str], bool],
    created_at: Mapping[str, float],
) -> Iterator[str]:
    """The lost outputs that no receipt reveals: hand-written files, and those whose place has changed."""
    for name in record.own_files:
        if not exists(stored_path(record.mirror, name)):
            yield name
    for name in record.shared_files:
        path = stored_path(record.mirror, name)
        if not exists(path) or created_at.get(creation_note_name(path), 0) > record.written_at:
            yield name
    if record.version == opened.flow.version:
        for name, location in declared:
            is_recorded = any(one.output == name and one.location == location for one in record.outputs)
            if not is_recorded and name not in record.cleared:
                yield name or "Parquet file"
        mirror = opened.flow.locations.get(MAIN)
        has_moved = mirror and record.mirror and record.mirror != mirror.address
        if has_moved or any(not opened.declares(receipt) for receipt in record.outputs):
            yield "in the mirror"


def _existence_test(home: Path) -> Callable[[str], bool]:
    """A test of whether a file exists, which lists each folder once rather than ask for each file."""

    @cache
    def entries(folder: str) -> set[str]:
        try:
            return set(os.listdir(located(folder, home)))  # noqa: PTH208
        except OSError:
            return set()

    def exists(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        # Where case is ignored, the file may be listed under another spelling.
        return name in entries(folder) or os.path.exists(located(path, home))  # noqa: PTH110

    return exists
