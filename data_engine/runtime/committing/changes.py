"""The changes that need no step: removing a unit's outputs, reusing existing ones, and forgetting them."""

import posixpath
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from data_engine.errors import DataError
from data_engine.model.files import FileVersion
from data_engine.model.receipts import Receipt, columns_of
from data_engine.model.records import Record, stored_path
from data_engine.model.steps import WriteTable
from data_engine.planning.resends import superseded_reason
from data_engine.planning.status import Removal
from data_engine.runtime.committing.commit import Change
from data_engine.runtime.committing.ownership import require_not_foreign
from data_engine.runtime.committing.set_aside import SetAside, frames_of
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.retyping import types_given_by, with_text_retyped
from data_engine.runtime.steps.checks import require_keys


def change_to_remove(
    opened: OpenFlow,
    removals: Sequence[Removal],
    records: Mapping[str, Record],
    units: Mapping[str, FileVersion],
) -> Change:
    """The change that removes these units' outputs. The set-aside copies are made now, before it."""
    wanted = [
        receipt
        for key, kind, _ in removals
        if kind == "set_aside" and key in records
        for receipt in records[key].outputs
        if opened.declares(receipt)
    ]
    copied = set(SetAside(opened).save(wanted)) if wanted else set()
    return Change.joined(
        _change_to_remove_one(
            opened, one, records.get(one.key) or Record(key=one.key, outcome="gone", at=0), units, copied
        )
        for one in removals
    )


def _change_to_remove_one(
    opened: OpenFlow, removal: Removal, old: Record, units: Mapping[str, FileVersion], copied: set[Receipt]
) -> Change:
    """One unit's part of a removal. `copied` are the outputs that have a set-aside copy."""
    key, kind, successor = removal
    going = [receipt for receipt in old.outputs if opened.declares(receipt)]
    leftovers = [*old.leftovers, *(receipt for receipt in old.outputs if receipt not in going)]
    if kind == "remove":
        going += [receipt for receipt in leftovers if receipt.match]
        leftovers = [receipt for receipt in leftovers if not receipt.match]
    own = [stored_path(old.mirror, name) for name in old.own_files]
    files = {"set_aside": [], "remove": [*own, *old.stale_files]}.get(kind, own)
    change = Change(remove=going, delete_files=owned_files(opened, old, files))
    bare = Record(
        key=key,
        outcome="removed",
        at=time.time(),
        source=old.source,
        version=old.version,
        leftovers=tuple(leftovers),
        stale_files=tuple(path for path in (*own, *old.stale_files) if path not in files),
    )
    if kind == "supersede":
        file, reason = units[key], superseded_reason(successor)
        record = replace(
            bare, outcome="superseded", reason=reason, archived=old.archived, set_aside=old.set_aside
        )
        record = record.seeing(file, old.digest if old.revision == file.revision else "")
    elif kind == "withdraw":
        record = replace(
            old, outputs=(), leftovers=bare.leftovers, own_files=(), own_frame=None, written_at=0
        )
    elif kind == "set_aside" and old.written_at:
        aside = {one.slot: one for one in (*old.set_aside, *(one for one in going if one in copied))}
        record = set_aside_record(replace(old, leftovers=bare.leftovers), tuple(aside.values()), "gone")
    else:
        # The copies that came from an earlier file of this name are kept.
        change.discard = [one for one in old.set_aside if one.digest == old.digest and kind != "set_aside"]
        if earlier := tuple(one for one in old.set_aside if one not in change.discard):
            record = set_aside_record(bare, earlier, "gone")
        else:
            reason = f"renamed to {successor}" if kind == "move" else "gone; its outputs were removed"
            stays = any(not receipt.match for receipt in leftovers)
            record = replace(bare, outcome="removed" if stays else "gone", reason=reason)
    change.records = [record]
    return change


def set_aside_record(old: Record, aside: tuple[Receipt, ...], what: str) -> Record:
    """The record of a unit whose only outputs are the copies `aside`. Its reason starts with `what`."""
    if old.outcome not in ("done", "held"):
        # The last attempt saw other content than the copies came from, so it must not be matched with them.
        old = replace(old, revision="", digest="")
        for one in aside[-1:]:
            old = replace(
                old,
                source=one.source,
                digest=one.digest,
                size=one.size,
                modified=one.modified,
                version=one.version,
            )
    hand_written = " Its hand-written outputs stay." if old.own_files else ""
    return replace(
        old,
        outcome="removed",
        at=time.time(),
        reason=f"{what}; its outputs are set aside, and data-engine restore puts them back.{hand_written}",
        written_at=old.written_at or 1,
        outputs=(),
        set_aside=aside,
        kept="",
        doubted=False,
        misfit="",
        stuck="",
        unread="",
    )


def owned_files(stores: FlowStores, record: Record, paths: Sequence[str]) -> list[tuple[str, str]]:
    """Those of `paths` that still belong to the record's unit, each as a stored folder and a name."""
    owners = stores.ledger.owners(paths) if paths else []
    inside = f"{record.mirror}/"
    return [
        (record.mirror, path.removeprefix(inside)) if path.startswith(inside) else posixpath.split(path)
        for path in (owner.item for owner in owners if (owner.flow, owner.key) == (stores.id, record.key))
    ]


def change_to_reuse(opened: OpenFlow, old: Record, new: Record) -> Change:
    """The change that gives `new` the outputs of `old`, after a rename or from the set-aside copies."""
    places, is_aside = opened.flow.places, old.outcome == "removed"
    movable = [one for one in (old.set_aside if is_aside else old.outputs) if is_aside or not one.match]
    movable = [receipt for receipt in movable if opened.declares(receipt)]
    change = Change(discard=movable if is_aside else [], remove=[] if is_aside else movable)
    for receipt, frame in SetAside(opened).frames(movable) if is_aside else frames_of(opened, movable):
        if not receipt.match and new.key != receipt.key:
            name = opened.stored_name(receipt.output, new.key) if receipt.is_file else receipt.name
            file = receipt.file and (places.file_name(new.key) or "")
            rank = receipt.rank and receipt.rank.removesuffix(receipt.key) + new.key
            receipt = replace(receipt, flow=opened.id, key=new.key, name=name, file=file, rank=rank)
        if is_aside and isinstance(step := opened.flow.outputs.get(receipt.output), WriteTable) and step.key:
            _require_present_key(receipt, frame, step.key)
        if is_aside and receipt.file and receipt.version != opened.flow.version:
            frame = with_text_retyped(frame, _present_types(opened, receipt.output))
            receipt = replace(receipt, columns=columns_of(frame))
        receipt = replace(receipt, rows=frame.height)
        change.staged.append(opened.destination(receipt.location).stage(receipt, frame))
    require_not_foreign(opened, (item.receipt for item in change.staged))
    unmoved = [receipt for receipt in old.outputs if receipt not in movable]
    outputs = (*(item.receipt for item in change.staged), *unmoved)
    set_aside = tuple(receipt for receipt in old.set_aside if receipt not in movable)
    change.records = [replace(new, at=time.time(), outputs=outputs, set_aside=set_aside, stuck="")]
    if new.key != old.key:
        change.records.append(
            Record(key=old.key, outcome="gone", at=time.time(), reason=f"renamed to {new.key}")
        )
    return change


def _present_types(opened: OpenFlow, output: str) -> dict[str, pl.DataType]:
    """The column types that the flow's present code has given an output."""
    receipts = (one for record in opened.ledger.records(opened.id).values() for one in record.outputs)
    return types_given_by(opened.flow.version, (one for one in receipts if one.output == output))


def _require_present_key(receipt: Receipt, frame: pl.DataFrame, key: Sequence[str]) -> None:
    """Raise unless the rows fit the table's key, which may be newer than their set-aside copy."""
    try:
        require_keys(frame, key)
    except DataError as error:
        raise DataError(f"The rows of {receipt.key} cannot be put back in {receipt.name}. {error}") from None


def change_to_forget(stores: FlowStores, record: Record, *, whole_unit: bool) -> Change:
    """The change that deletes a unit's leftovers and copies and, with `whole_unit`, its outputs too."""
    if not whole_unit:
        leftovers = [receipt for receipt in record.leftovers if not receipt.match]
        staying = tuple(receipt for receipt in record.leftovers if receipt.match)
        kept = replace(record, leftovers=staying, set_aside=())
        return Change([kept], remove=leftovers, discard=list(record.set_aside))
    files = [*(stored_path(record.mirror, name) for name in record.own_files), *record.stale_files]
    return Change(
        records=[Record(key=record.key, outcome="gone", at=time.time(), reason="forgotten")],
        remove=[*record.outputs, *record.leftovers],
        delete_files=owned_files(stores, record, files),
        discard=list(record.set_aside),
    )
