"""The commit: mark a change as committing, publish it to every destination, and record it as done.

If the process dies in between, `roll_forward` uses the receipts to find out how far it got.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from data_engine.destinations.parquet.local_folder import remove_empty_folders
from data_engine.errors import UnavailableError
from data_engine.ledger.ledger import OpenCommit
from data_engine.model.receipts import PARQUET, Location, Receipt
from data_engine.model.records import Record, receipt_from_json, receipt_to_json
from data_engine.model.seams import Staged
from data_engine.runtime.committing.ownership import require_free
from data_engine.runtime.committing.set_aside import SetAside
from data_engine.runtime.committing.undeclared import unreachable_locations
from data_engine.runtime.open_flow import FlowStores
from data_engine.storage.names import located


@dataclass
class Change:
    """What one commit does. Changes of different units can be joined, and committed as one."""

    records: list[Record] = field(default_factory=list)
    staged: list[Staged] = field(default_factory=list)
    remove: list[Receipt] = field(default_factory=list)
    delete_files: list[tuple[str, str]] = field(default_factory=list)
    """Hand-written files, each as a stored folder and a name under it."""
    discard: list[Receipt] = field(default_factory=list)
    """Outputs whose set-aside copies are no longer needed."""
    undo_copies: list[Receipt] = field(default_factory=list)
    """Outputs that were copied only so that an immediate write could be undone. These copies go too."""

    @classmethod
    def joined(cls, changes: Iterable["Change"]) -> "Change":
        whole = cls()
        for change in changes:
            for name, items in vars(change).items():
                getattr(whole, name).extend(items)
        return whole


def commit(
    stores: FlowStores,
    run_id: str,
    change: Change,
    *,
    commit_id: str = "",
    published: Callable[[], None] | None = None,
) -> list[Record]:
    """Apply a change, and give its records as they were stored.

    `published` is called once every destination has taken the change. If this function raises, the ledger's
    records are unchanged. A caller that gave `published` must then undo its own writes and call `abandon`.
    """
    ledger, commit_id = stores.ledger, commit_id or secrets.token_hex(8)
    details = {
        "records": [record.to_json() for record in change.records],
        "staged": [receipt_to_json(item.receipt) for item in change.staged],
        "remove": [receipt_to_json(receipt) for receipt in change.remove],
        "delete_files": change.delete_files,
        "discard": [receipt_to_json(receipt) for receipt in change.discard],
        "undo_copies": [receipt_to_json(receipt) for receipt in change.undo_copies],
    }
    keys = {record.key for record in change.records}
    try:
        # The lock keeps another flow from claiming the same path between the check and the claim.
        with ledger.lock("claims", "The ledger"):
            require_free(stores, [(claim, one.key) for one in change.records for claim in one.claims()], keys)
            ledger.open_commit(
                stores.id, OpenCommit(commit_id, run_id, "committing", details), change.records
            )
        with ExitStack() as reading_blocked:
            stored = publish(stores, change.staged, change.remove, reading_blocked)
            if published:
                published()
            records = [_with_receipts(record, stored) for record in change.records]
            SetAside(stores, commit_id).discard(change.undo_copies)
            _finish(stores, commit_id, records, change.delete_files, change.discard)
    except Exception:
        if not published:
            abandon(stores, commit_id, keys)
        raise
    return records


def abandon(stores: FlowStores, commit_id: str, keys: Iterable[str]) -> None:
    """Close a commit that failed. Anything that it did publish has a receipt, so the next look finds it."""
    with suppress(UnavailableError):
        stores.ledger.drop_commit(stores.id, commit_id, list(keys))


def publish(
    stores: FlowStores,
    staged: Sequence[Staged],
    remove: Sequence[Receipt],
    reading_blocked: ExitStack | None = None,
) -> dict[object, Receipt]:
    """Change every destination, but none until all have accepted. Gives the stored receipts by slot.

    If Parquet files change, the lock that holds off `load` is added to `reading_blocked`.
    """
    changes: dict[Location, tuple[list[Staged], list[Receipt]]] = defaultdict(lambda: ([], []))
    for item in staged:
        changes[item.receipt.location][0].append(item)
    replaced = {item.receipt.slot for item in staged}
    for receipt in remove:
        if receipt.slot not in replaced:
            changes[receipt.location][1].append(receipt)
    stored = []
    with ExitStack() as prepared:
        # Tables come first, because they can refuse rows. The fixed order keeps two commits from deadlocking.
        for location in sorted(changes, key=lambda location: (location.kind == PARQUET, location)):
            if reading_blocked and location.kind == PARQUET:
                reading_blocked.enter_context(stores.publishing())
                reading_blocked = None
            stored.append(prepared.enter_context(stores.destination(location).publish(*changes[location])))
    return {receipt.slot: receipt for receipts in stored for receipt in receipts}


def roll_forward(stores: FlowStores, open_commit: OpenCommit) -> list[Record]:
    """Finish the commit of a dead run, if all its outputs were published.

    Otherwise drop the commit, and give the records of the units that must run again.
    """
    details: dict[str, Any] = open_commit.details
    records = [Record.from_json(data) for data in details["records"]]
    staged, remove, discard = (
        [*map(receipt_from_json, details[name])] for name in ("staged", "remove", "discard")
    )
    SetAside(stores, open_commit.id).discard([*map(receipt_from_json, details["undo_copies"])])
    there: dict[object, Receipt] = {}
    unreachable = unreachable_locations(stores, [*staged, *remove])
    for location in {receipt.location for receipt in staged} - unreachable.keys():
        wanted = [receipt for receipt in staged if receipt.location == location]
        stores.destination(location).discard_drafts(wanted)
        if (found := stores.destination(location).receipts(wanted, others=False)) is None:
            raise UnavailableError(f"{location.address} is in use, so a commit that was cut short must wait.")
        there |= {receipt.slot: receipt for receipt in found}
    if not unreachable and all(one.slot in there and there[one.slot].made_alike(one) for one in staged):
        slots = {receipt.slot for receipt in staged}
        publish(stores, [], [receipt for receipt in remove if receipt.slot not in slots])
        stored: dict[object, Receipt] = {
            slot: receipt for slot, receipt in there.items() if slot in slots and receipt.is_file
        }
        records = [_with_receipts(record, stored) for record in records]
        _finish(stores, open_commit.id, records, details["delete_files"], discard)
        return []
    stores.ledger.drop_commit(stores.id, open_commit.id, [record.key for record in records])
    cut_short = [record for record in records if record.outcome == "done" and not record.kept]
    _record_hand_written(stores, [record for record in cut_short if record.own_files])
    return cut_short


def _record_hand_written(stores: FlowStores, unfinished: list[Record]) -> None:
    """Record the hand-written files of a dropped commit. They were kept, but have no receipts."""
    known = stores.ledger.records(stores.id, [record.key for record in unfinished])
    records = []
    for new in unfinished:
        last = known.get(new.key) or replace(new, at=1, written_at=0, outputs=(), own_frame=None)
        own_files = tuple(
            dict.fromkeys([*(last.own_files if last.mirror == new.mirror else ()), *new.own_files])
        )
        records.append(
            replace(
                last, outcome="interrupted", reason="its run died", mirror=new.mirror, own_files=own_files
            )
        )
    if records:
        stores.ledger.save(stores.id, records, report=False)


def _with_receipts(record: Record, stored: dict[object, Receipt]) -> Record:
    """The record with its receipts as the destinations stored them, which adds their signatures."""
    if not (stored and record.outputs):
        return record
    return replace(record, outputs=tuple(stored.get(receipt.slot, receipt) for receipt in record.outputs))


def _finish(
    stores: FlowStores,
    commit_id: str,
    records: list[Record],
    files: Sequence[Sequence[str]],
    discard: list[Receipt],
) -> None:
    """Delete the hand-written files and the copies that the change drops, and store its records."""
    for folder, name in files:
        (located(folder, stores.home) / name).unlink(missing_ok=True)
        remove_empty_folders(located(folder, stores.home), [name])
    SetAside(stores).discard(discard)
    stores.ledger.save(stores.id, records, commit=commit_id)
