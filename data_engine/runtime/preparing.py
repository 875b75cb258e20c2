"""Bringing the ledger up to date before a flow is looked at.

That covers what an older release stored, a lost ledger, a wipe in Dagster and a renamed module.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from data_engine.errors import UnavailableError
from data_engine.ledger import format_1
from data_engine.ledger.database import require_known_format
from data_engine.model.records import Record
from data_engine.model.steps import MAIN, WriteParquet, WriteTable
from data_engine.planning.archiving import free_name
from data_engine.runtime.committing.changes import set_aside_record
from data_engine.runtime.committing.commit import publish
from data_engine.runtime.committing.set_aside import SetAside
from data_engine.runtime.lease import live_leases
from data_engine.runtime.looking.outputs import compare_outputs, slots_taken_over
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.recovery import finish_commits
from data_engine.workspace.code import read_code
from data_engine.workspace.folders import has_vanished


def prepare(opened: OpenFlow) -> dict[str, Any]:
    """Update the ledger if it needs that, and give the flow's notes. Usually this only reads."""
    flow, ledger = opened.flow, opened.ledger
    notes = ledger.notes(flow.id)
    if flow.origin.workspace is None:
        return notes
    format_1.check_stamps(flow)
    identity = _identity(opened) if flow.version or "identity" not in notes else notes["identity"]
    unread_history = _history_knows_more(opened, notes)
    wiped_at = opened.history.last_wipe(flow) if opened.history else 0
    vanished = [other for other in ledger.flows() if other != flow.id and has_vanished(other, flow.workspace)]
    earlier = [other for other in vanished if flow.version and _was_this_flow(opened, other, identity)]
    if notes.get("identity") == identity and not (
        unread_history or earlier or wiped_at > notes.get("wiped_at", 0)
    ):
        return notes
    with opened.gate():
        notes = ledger.notes(flow.id)
        unread_history = _history_knows_more(opened, notes)
        if flow.version and not earlier and ("identity" not in notes or unread_history):
            imported = _import_earlier_names(opened, identity)
            earlier = [other for other in imported if _was_this_flow(opened, other, identity)]
        for other in earlier:
            _take_over(opened, other)
        if "identity" not in notes or unread_history:
            _import(opened, with_history=unread_history)
        if wiped_at > notes.get("wiped_at", 0):
            ledger.mark_wiped(flow.id, wiped_at)
        news = {"identity": identity, "wiped_at": max(wiped_at, notes.get("wiped_at", 0))}
        ledger.set_notes(flow.id, news | ({"history_read": True} if opened.history else {}))
    return ledger.notes(flow.id)


def _history_knows_more(opened: OpenFlow, notes: Mapping[str, Any]) -> bool:
    """Whether the ledger is new, or is a backup from before the latest event."""
    if opened.history is None:
        return False
    # Read the event first. A run saves a record before it reports it, so the ledger then has it too.
    return not notes.get("history_read") or (
        opened.history.last_recorded(opened.flow) > opened.ledger.last_saved(opened.id)
    )


def _identity(opened: OpenFlow) -> dict[str, Any]:
    """What a flow is recognized by after its module is renamed: its source, outputs and code version."""
    flow = opened.flow
    names = [name for name, step in flow.outputs.items() if isinstance(step, WriteParquet | WriteTable)]
    outputs = [[*flow.locations[name], name.lower()] for name in names or [MAIN] if name in flow.locations]
    return {"source": flow.source_id, "outputs": sorted(outputs), "version": flow.version}


def _import(opened: OpenFlow, *, with_history: bool) -> None:
    """Fill the ledger from Dagster's events, from what release 0.1 left in `.state/`, and from receipts."""
    flow, ledger = opened.flow, opened.ledger
    events = list(opened.history.records(flow)) if opened.history and with_history else []
    for data in events:
        require_known_format(data["format"], "A record in the history")
    old = format_1.import_records(flow, [data for data in events if data["format"] == 1], opened.destination)
    found = [*old, *(Record.from_json(data) for data in events if data["format"] != 1)]
    known = dict(ledger.records(flow.id))
    newest = {record.key: record for record in sorted(found, key=lambda record: record.at)}
    # The events may be those of another flow, which had this name before it was renamed.
    theirs = slots_taken_over(opened) if newest else set()
    news = {
        key: record
        for key, record in newest.items()
        if record.outcome != "gone" and (key not in known or known[key].at < record.at)
        if theirs.isdisjoint(receipt.slot for receipt in (*record.outputs, *record.set_aside))
    }
    comparison = compare_outputs(opened, known | news, others=True)
    if comparison.unavailable:
        raise UnavailableError(comparison.unavailable)
    news |= comparison.found
    ledger.save(flow.id, [*news.values(), *_unrecorded_set_aside(opened, known | news)], report=False)
    format_1.clear_away(flow)


def _unrecorded_set_aside(opened: OpenFlow, records: Mapping[str, Record]) -> Iterator[Record]:
    """Records for the set-aside copies that none of `records` knows of, so that `restore` finds them."""
    recorded = {
        (one.slot, one.digest) for record in records.values() for one in (*record.outputs, *record.set_aside)
    }
    copies = [
        one for one in SetAside(opened).stored_receipts(opened) if (one.slot, one.digest) not in recorded
    ]
    taken_over = slots_taken_over(opened) if copies else set()
    by_file = defaultdict(list)
    # Of several files that had one name, the latest gets that name.
    for receipt in sorted(copies, key=lambda one: -one.modified):
        if receipt.slot not in taken_over:
            by_file[receipt.key, receipt.digest].append(receipt)
    keys = set(records)
    for (name, _), receipts in by_file.items():
        if not name and name in keys:  # A batch has one unit, and its later outputs replace earlier ones.
            continue
        keys.add(key := free_name(name, keys.__contains__))
        is_unrepeatable = any(one.unrepeatable for one in receipts)
        blank = Record(key=key, outcome="removed", at=0, unrepeatable="sql" if is_unrepeatable else "")
        record = set_aside_record(blank, tuple(receipts), "gone" if key == name else f"an earlier {name}")
        yield replace(record, at=0)


def _import_earlier_names(opened: OpenFlow, identity: Mapping[str, Any]) -> list[str]:
    """Import the vanished flows of release 0.1 that may be this one, renamed before its first look."""
    flow, ledger, history = opened.flow, opened.ledger, opened.history
    sharing = format_1.flows_sharing_outputs(flow, opened.destination)
    beside = (f"{flow.workspace.name}/{name}" for name in (history.names_beside(flow) if history else ()))
    candidates = [
        other
        for other in sorted({*sharing, *beside})
        if other.startswith(f"{flow.workspace.name}/") and has_vanished(other, flow.workspace)
        if "identity" not in ledger.notes(other)
    ]
    if not candidates or _stored_by_0_1(opened):
        return []
    imported = []
    for other in candidates:
        name = other.partition("/")[2]
        former = opened.other(replace(flow, name=name, origin=replace(flow.origin, name=name)))
        stored, version = _stored_by_0_1(former), _version_as(opened, other)
        is_same_code = any(data.get("version") == version for data in stored)
        # The same code has the same source, unless the source is named after the module.
        is_certain = is_same_code and flow.short_name not in (flow.trigger.source or "")
        if is_certain or ((is_same_code or other in sharing) and format_1.reads_same_files(flow, stored)):
            _import(former, with_history=True)
            ledger.set_notes(other, {"identity": {**identity, "version": version if is_same_code else ""}})
            imported.append(other)
        elif other in sharing and not stored:
            # Only that flow's rows are left, and they do not name its source. `status` lists them.
            _import(former, with_history=False)
    return imported


def _stored_by_0_1(opened: OpenFlow) -> list[Mapping[str, Any]]:
    events = opened.history.records(opened.flow) if opened.history else ()
    return list(format_1.stored_records(opened.flow, events).values())


def _was_this_flow(opened: OpenFlow, other: str, identity: Mapping[str, Any]) -> bool:
    """Whether a flow that has vanished had this one's source, and its outputs or its very code."""
    theirs = opened.ledger.notes(other).get("identity") or {}
    if theirs.get("source") != identity["source"]:
        return False
    if theirs["version"] == _version_as(opened, other):
        return True
    if not identity["outputs"] or theirs["outputs"] != identity["outputs"]:
        return False
    # Two flows may well fill one table from one folder. One that has rows of its own must give the same rows.
    mine, old = opened.ledger.records(opened.id), opened.ledger.records(other)
    both = [(mine[key], record) for key, record in old.items() if key in mine and mine[key].has_outputs]
    comparable = [pair for pair in both if pair[0].digest == pair[1].digest and pair[1].outputs]
    if not any(record.has_outputs for record in mine.values()):
        return True
    return bool(comparable) and all(_contents(one) == _contents(two) for one, two in comparable)


def _contents(record: Record) -> list[str]:
    return sorted(receipt.content for receipt in record.outputs)


def _version_as(opened: OpenFlow, other: str) -> str:
    """The code version that this flow's module would have under the name of the flow `other`."""
    flow = opened.flow
    return read_code(flow.workspace.module(flow.short_name)).version_as(other.partition("/")[2])


def _take_over(opened: OpenFlow, other: str) -> None:
    """Give this flow the files of the flow `other`, which is its earlier name.

    Where both have outputs for one file, those under the earlier name are removed.
    """
    flow, ledger = opened.flow, opened.ledger
    old = FlowStores(other, opened.home, opened.opener, opened.addresses)
    if live_leases(old):  # If this flow started now, it would take every file for a new one.
        raise UnavailableError(f"A run of {other}, as this flow was called before, is still going.")
    if live_leases(opened) or other not in ledger.flows():
        return
    opened.journal.recover()
    finish_commits(old, None)
    mine, same_code = ledger.records(flow.id), _version_as(opened, other)
    setting, taken, doubled = flow.trigger.on_code_change, [], []
    for key, record in ledger.records(other).items():
        if key in mine and (mine[key].has_outputs or not record.has_outputs) and mine[key].written_at:
            doubled.append(record)
            continue
        # A file that may be repeated keeps its old version, so it runs again and its rows get the new name.
        stays = setting == "keep" or (setting is None and record.unrepeatable)
        taken.append(
            replace(record, version=flow.version) if stays and record.version == same_code else record
        )
    slots = {receipt.slot for record in mine.values() for receipt in record.outputs}
    keys, twice = {*mine, *(record.key for record in taken)}, []
    for record in doubled:
        twice += (going := [one for one in record.outputs if one.slot not in slots and opened.declares(one)])
        # The outputs of an earlier file with this name cannot be made again, so they stay set aside.
        copies = (*record.set_aside, *(SetAside(opened).save(going) if record.is_orphan else ()))
        if record.key and (aside := tuple(one for one in copies if one.digest != mine[record.key].digest)):
            keys.add(key := free_name(record.key, keys.__contains__))
            blank = Record(key=key, outcome="removed", at=0)
            taken.append(set_aside_record(blank, aside, f"an earlier {record.key}"))
    publish(opened, [], twice)
    ledger.hand_over(other, flow.id, taken)
