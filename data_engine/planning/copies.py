"""What each destination should hold, as receipts, and where that differs from what it does hold."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from data_engine.model.facts import Result
from data_engine.model.receipts import Output, Provenance, Receipt
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Sink, WriteTable
from data_engine.planning.candidates import Candidate
from data_engine.planning.choose import Choice, mirror_files, result_for
from data_engine.planning.order import rank, time_of
from data_engine.storage.names import short_hash

Receipts = Mapping[str, Receipt]
"""By slot."""


def wanted_receipts(
    flow: FlowSpec, choice: Choice, ledger: str, sequence: int
) -> dict[Output, dict[str, Receipt]]:
    wanted: dict[Output, dict[str, Receipt]] = defaultdict(dict)
    has_sinks = any(isinstance(step, Sink) for step in flow.steps)
    # Several files may give `replace_rows_by_file` one hash. The rows are then the last writer's.
    for candidate in sorted(choice.counting.values(), key=lambda one: one.success.at):
        file, success = candidate.file, candidate.success
        of = Provenance(
            ledger=ledger,
            sequence=sequence,
            flow=flow.id,
            source=flow.source_id,
            key=file.key,
            digest=success.digest,
            size=success.size,
            modified=time_of(file, success),
            version=success.code,
            attempt=success.id,
            unrepeatable=success.own_sql,
            sinks=has_sinks,
            closed=str(choice.closing.last_day) if choice.closing else "",
        )
        for name, target in flow.targets.items():
            if target.is_folder:
                for path, made in mirror_files(flow, success, name, file.key).items():
                    wanted[target][path] = replace(receipt_for(made, of, name), name=path)
            elif result := result_for(flow, success, name):
                receipt = _in_table(flow, name, candidate, receipt_for(result, of, name), choice)
                wanted[target][receipt.slot_in(target)] = receipt
        for result in (one for one in success.results if one.match):
            receipt = receipt_for(result, of, result.table[2])
            wanted[Output.from_stored(result.table)][receipt.table_slot] = receipt
    return wanted


def receipt_for(result: Result, of: Provenance, name: str) -> Receipt:
    return Receipt(
        of=replace(of, result=result.stored),
        name=name,
        output="" if result.match else name,
        ending=result.ending,
        content=result.content,
        rows=result.rows,
        columns=result.columns,
        match=result.match,
    )


def _in_table(flow: FlowSpec, output: str, candidate: Candidate, receipt: Receipt, choice: Choice) -> Receipt:
    key, step = candidate.file.key, flow.outputs.get(output)
    assert isinstance(step, WriteTable)
    if not (key or flow.places.rows_by_file):
        return receipt
    file, casts = flow.places.file_name(key) or "", choice.casts.get((key, output), ())
    if not step.rule.names:
        return replace(receipt, file=file, casts=casts)
    place = rank(flow, key, receipt.of.modified)
    return replace(
        receipt,
        file=file,
        casts=casts,
        key_columns=step.key,
        order_by=step.order_by,
        replace_by=step.replace_by,
        rank=place,
    )


def is_copy(existing: Receipt | None, wanted: Receipt | None) -> bool:
    """Whether a slot holds what it should. Each new attempt is copied, which undoes edits made by hand."""
    if existing is None or wanted is None or not existing.is_intact or existing.content != wanted.content:
        return False
    if wanted.match:  # The step wrote these rows itself.
        return True
    if wanted.ending:  # Someone may have it open, so it is left alone if it would come out the same.
        return (existing.of.flow, existing.of.key) == (wanted.of.flow, wanted.of.key)
    return (
        existing.of.attempt in ("", wanted.of.attempt)
        and (existing.of.flow, existing.of.key, existing.casts)
        == (wanted.of.flow, wanted.of.key, wanted.casts)
        and existing.rule == wanted.rule
        and (not wanted.rule.names or existing.rank == wanted.rank)
    )


def mark_of(receipt: Receipt) -> int:
    """A number for a receipt's rows. The sum of an output's marks changes when its rows do."""
    # A file with no rows in the output only gives it columns, unless its range hides the rows of others.
    if not (receipt.rows or receipt.replace_by):
        return 0
    one = receipt
    return int(
        short_hash(repr((one.of.key, one.name, one.content, one.rows, one.casts, one.rank, one.rule)))[:10],
        16,
    )


def slots_to_renew(existing: Receipts, wanted: Receipts, *, always: bool) -> list[str]:
    """One slot to write anew, unless the newest receipt will say anyway up to when the flow is closed."""
    slots = [slot for slot, one in wanted.items() if not one.match]
    newest = max(
        (slot for slot in slots if slot in existing),
        key=lambda slot: existing[slot].of.sequence,
        default=None,
    )
    is_behind = newest is not None and existing[newest].of.closed != wanted[newest].of.closed
    return [min(slots, key=lambda slot: wanted[slot].rows)] if slots and (always or is_behind) else []


def differing_slots(existing: Receipts, wanted: Receipts) -> list[str]:
    return [slot for slot in {**existing, **wanted} if not is_copy(existing.get(slot), wanted.get(slot))]
