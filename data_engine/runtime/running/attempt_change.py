"""Turning an attempt whose steps have succeeded into the change that commits it."""

import time
from dataclasses import replace

from data_engine.destinations.parquet.local_folder import output_signature
from data_engine.model.receipts import Receipt
from data_engine.model.records import Record, item_of, stored_path
from data_engine.model.steps import MAIN
from data_engine.planning.archiving import free_name
from data_engine.runtime.committing.changes import owned_files, set_aside_record
from data_engine.runtime.committing.commit import Change
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.steps.writing import hand_written_frame
from data_engine.storage.atomic import flush
from data_engine.storage.fingerprints import digest_of
from data_engine.storage.names import located


def change_for_attempt(attempt: Attempt) -> Change:
    """The change that commits an attempt. Its first record is that of the attempt's own unit."""
    change, now = attempt.change, time.time()
    previous = attempt.previous or Record(key=attempt.key, outcome="gone", at=0)
    immediate = {receipt: _as_steps_left_it(attempt, receipt) for receipt in attempt.published.values()}
    outputs = [*(item.receipt for item in change.staged), *filter(None, immediate.values())]
    if attempt.run.steps:  # Steps that run alone change nothing but their own results.
        others = [old for old in previous.outputs if old.slot not in {one.slot for one in outputs}]
        record = replace(attempt.previous or attempt.base_record, outputs=(*others, *outputs))
        return replace(change, records=[record])

    own, shared = attempt.mirror.written()
    own_frame = hand_written_frame(attempt, (*own, *shared), outputs)
    if attempt.last_frame:
        attempt.report.written.setdefault(MAIN, attempt.last_frame)
    written = {stored_path(attempt.mirror.stored_root, name) for name in (*own, *shared)}
    written |= {item_of(receipt) for receipt in outputs if receipt.is_file}
    leftovers = _sort_earlier_outputs(attempt, previous, outputs, written)
    record = replace(
        attempt.base_record,
        outcome="done",
        at=now,
        written_at=now,
        reason="",
        uses=attempt.dependency_values,
        inputs={},
        left_out=attempt.report.left_out,
        outputs=tuple(outputs),
        leftovers=leftovers,
        set_aside=(),
        mirror=attempt.mirror.stored_root if own or shared else "",
        own_files=own,
        shared_files=shared,
        unannounced_files=tuple(attempt.mirror.unannounced),
        stale_files=_stale_files(attempt, previous, written),
        own_frame=own_frame,
        unrepeatable="sql"
        if attempt.databases.ran_own_sql()
        else "sink"
        if attempt.has_unrepeatable_sink
        else "",
        touches_tables=bool(attempt.databases.request_count)
        or any(one.location.kind not in ("duckdb", "parquet") for one in attempt.published.values()),
        cleared=tuple(one.output for one, left in immediate.items() if not (left or one.match)),
        failure="",
        attempts=0,
        unstable_attempts=previous.unstable_attempts + 1 if attempt.changed_setting() else 0,
        renamed_from="",
        kept="",
        rival="",
        misfit="",
    )
    change.undo_copies = attempt.immediate_writes.copied
    change.records = [record, *change.records, *_earlier_delivery(attempt, previous)]
    return change


def _as_steps_left_it(attempt: Attempt, receipt: Receipt) -> Receipt | None:
    """The receipt of an immediate write after the later steps, or `None` if they deleted the output.

    With the original receipt, each look would take the steps' edit for damage, and run the unit again.
    """
    if not receipt.is_file:
        is_untouched = receipt.location.kind == "duckdb" and not attempt.databases.changed_by_steps()
        is_there = is_untouched or attempt.run.opened.destination(receipt.location).shape(receipt.name)
        return receipt if is_there else None
    path = located(item_of(receipt), attempt.flow.home)
    try:
        signature = output_signature(path.stat())
    except OSError:
        return None
    if signature == receipt.signature:
        return receipt
    flush([path])
    checksum = digest_of(path)
    content = receipt.content if checksum == receipt.checksum else checksum
    return replace(receipt, signature=signature, checksum=checksum, content=content)


def _sort_earlier_outputs(
    attempt: Attempt, previous: Record, outputs: list[Receipt], written: set[str]
) -> tuple[Receipt, ...]:
    """Deal with the unit's earlier outputs that this attempt did not write, and give the leftovers.

    One that the flow still declares is removed by the commit. The others stay, as leftovers.
    """
    slots = {receipt.slot for receipt in outputs}
    leftovers = []
    for old in (*previous.outputs, *previous.leftovers):
        if old.slot in slots:
            continue
        if attempt.run.opened.declares(old) and (not old.match or _drops_rows(attempt, previous, old)):
            attempt.change.remove.append(old)
        elif not (old.is_file and item_of(old) in written):
            leftovers.append(old)
    # A path that this attempt wrote by hand must not be deleted for having been a declared output before.
    attempt.change.remove = [
        old for old in attempt.change.remove if not (old.is_file and item_of(old) in written)
    ]
    return tuple(leftovers)


def _drops_rows(attempt: Attempt, previous: Record, old: Receipt) -> bool:
    """Whether to remove rows that `replace_rows_by_file` wrote earlier, and that this attempt did not write.

    A flow that waits for a clock or a person may fill one table or hash for each period, which no later run
    could make again. So such a flow drops only an edited file's rows, and only if it shows no sign of that.
    """
    flow, on_delete = attempt.flow, attempt.run.facts.on_delete
    if on_delete == "remove":
        return True
    if old in previous.leftovers:  # An earlier run kept these rows, and they may be the only copy.
        return False
    if flow.trigger.starts_itself:
        # In a batch, the rows may be those of a deleted file.
        return not (flow.places.is_batch and on_delete == "keep")
    recorded = {receipt.slot for receipt in previous.outputs}
    may_keep_periods = (
        flow.manual_inputs
        or any(receipt.match for receipt in previous.leftovers)
        or any(receipt.match and slot not in recorded for slot, receipt in attempt.published.items())
    )
    return flow.places.unit_has_file and old.digest != attempt.fetched.digest and not may_keep_periods


def _stale_files(attempt: Attempt, previous: Record, written: set[str]) -> tuple[str, ...]:
    """The hand-written files that the unit no longer gives. They stay, unless on_delete is "remove"."""
    earlier = [*previous.stale_files, *(stored_path(previous.mirror, name) for name in previous.own_files)]
    stale = [path for path in dict.fromkeys(earlier) if path not in written]
    if not stale or attempt.run.facts.on_delete != "remove":
        return tuple(stale)
    attempt.change.delete_files += owned_files(attempt.run.opened, previous, stale)
    return ()


def _earlier_delivery(attempt: Attempt, previous: Record) -> list[Record]:
    """A record under a new key, such as `a~2.csv`, for what an earlier file of this name set aside."""
    same = [receipt for receipt in previous.set_aside if receipt.digest == attempt.fetched.digest]
    attempt.change.discard += same
    if not (other := tuple(receipt for receipt in previous.set_aside if receipt not in same)):
        return []
    if not attempt.flow.places.per_file:  # With one unit, a new file is an edit, and replaces what was there.
        attempt.change.discard += other
        return []
    known = attempt.run.opened.ledger.records(attempt.flow.id)
    key = free_name(
        attempt.key, lambda key: key in known or key == attempt.key or key in attempt.run.facts.units
    )
    return [set_aside_record(Record(key=key, outcome="removed", at=0), other, f"an earlier {attempt.key}")]
