"""`restore` and `forget`: what a person decides about the outputs of files that are gone."""

import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from data_engine.errors import DataEngineError, UnavailableError
from data_engine.model.records import Record
from data_engine.model.workspace import Workspace
from data_engine.runtime.committing.changes import change_to_forget, change_to_reuse
from data_engine.runtime.committing.commit import Change, commit
from data_engine.runtime.committing.undeclared import unreachable_locations
from data_engine.runtime.lease import LeaseTerms, RunLease, live_leases
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.look import Look, look_at
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.preparing import prepare
from data_engine.runtime.recovery import finish_commits, recover
from data_engine.runtime.steps.unit_cache import UnitCache
from data_engine.workspace.folders import has_vanished


class VanishedFlow(NamedTuple):
    id: str
    stores: FlowStores
    records: list[Record]


def restore(opened: OpenFlow, files: Collection[str] = ()) -> list[str]:
    """Put back the set-aside outputs of `files`, or of all files, and give the names. They become orphans."""
    with _exclusive_look(opened) as (look, run_id):
        aside = [
            one for key, one in look.facts.records.items() if one.outcome == "removed" and one.written_at
        ]
        aside = [record for record in aside if record.key not in look.facts.units]
        chosen = _chosen(opened, aside, files, "has nothing set aside")
        for old in chosen:
            new = replace(old, outcome="done", kept="restored", reason="", rival="")
            commit(opened, run_id, change_to_reuse(opened, old, new))
    return [_name(opened, record) for record in chosen]


def forget(opened: OpenFlow, files: Collection[str] = ()) -> list[str]:
    """Delete for good what belongs to files that are gone, and what the flow no longer declares."""
    with _exclusive_look(opened) as (look, run_id):
        facts, listing = look.facts, look.listing
        if listing.unreachable and not listing.has_empty_archive:
            raise UnavailableError(
                f"Nothing was forgotten, as nobody can tell what is gone. {listing.unreachable}"
            )
        hidden = tuple(f"{place}/" for place in listing.unreadable)
        gone = [
            record
            for key, record in facts.records.items()
            if (key not in facts.units or record.rival or record.outcome == "removed")
            and (files or not f"{key}/".startswith(hidden))
            and not (listing.has_empty_archive and not record.archived)
        ]
        chosen = _chosen(opened, gone, files, "is not gone, or has nothing to forget")
        changes = [change_to_forget(opened, record, whole_unit=True) for record in chosen]
        for key, record in facts.records.items() if not files else ():
            if key in facts.units and key not in {one.key for one in chosen}:
                members = {name: one for name, one in record.members.items() if name in listing.files}
                if record.leftovers or record.set_aside or members != record.members:
                    changes.append(
                        change_to_forget(opened, replace(record, members=members), whole_unit=False)
                    )
        for record in chosen:
            UnitCache(opened.flow.state_folder, record.key).forget()
        _forget_what_can_be_reached(opened, run_id, changes)
    return [*(_name(opened, record) for record in chosen), *([] if files else look.leftovers)]


def vanished_flows(workspace: Workspace) -> list[VanishedFlow]:
    """The flows that the workspace's ledger knows, and whose modules are gone."""
    ledger = FlowStores("", workspace.project).ledger
    return [
        VanishedFlow(flow_id, FlowStores(flow_id, workspace.project), records)
        for flow_id in ledger.flows()
        if flow_id and has_vanished(flow_id, workspace)
        if (records := [one for one in ledger.records(flow_id).values() if one.written_at or one.leftovers])
    ]


def forget_vanished(flow: VanishedFlow, files: Collection[str] = ()) -> list[str]:
    """Delete for good what a vanished flow wrote for `files`, or all that it wrote."""
    stores = flow.stores
    with stores.gate():
        if live := live_leases(stores):
            raise DataEngineError(
                f"Run {live[0].run_id} of {flow.id} is still going. Let it finish, or cancel it."
            )
        stores.journal.recover()
        finish_commits(stores, None)
        records = stores.ledger.records(flow.id)
        if unknown := sorted(set(files) - records.keys()):
            raise DataEngineError(f"{flow.id} has no file {unknown[0]}.")
        chosen = [record for key, record in records.items() if not files or key in files]
        changes = [change_to_forget(stores, record, whole_unit=True) for record in chosen]
        _forget_what_can_be_reached(stores, "forget", changes)
        if not files:
            stores.ledger.hand_over(flow.id, "", [])
            workspace, _, name = flow.id.partition("/")
            root = stores.home / workspace if stores.home.name == "workspaces" else stores.home
            shutil.rmtree(root / ".state" / "flows" / name, ignore_errors=True)
    return sorted(record.key or "(all files)" for record in chosen)


def _forget_what_can_be_reached(stores: FlowStores, run_id: str, changes: list[Change]) -> None:
    """Commit these changes, one for each unit, apart from the outputs that cannot be reached.

    Those stay on their records as leftovers, and an error then names them.
    """
    unreachable = unreachable_locations(stores, (receipt for change in changes for receipt in change.remove))
    for change in changes:
        if staying := [receipt for receipt in change.remove if receipt.location in unreachable]:
            [record] = change.records
            if record.outcome == "gone":
                record = replace(record, outcome="removed", reason="gone; some outputs could not be reached")
            change.records = [replace(record, leftovers=(*record.leftovers, *staying))]
            change.remove = [receipt for receipt in change.remove if receipt.location not in unreachable]
    commit(stores, run_id, Change.joined(changes))
    if unreachable:
        raise UnavailableError(" ".join([*unreachable.values(), "All else was forgotten."]))


@contextmanager
def _exclusive_look(opened: OpenFlow) -> Iterator[tuple[Look, str]]:
    """Look at the flow, and keep every run off it until the block ends."""
    notes, run_id = prepare(opened), f"local-{uuid.uuid4().hex}"
    lease = RunLease(opened, run_id)
    try:
        lease.take(LeaseTerms((), True, 1), opened.flow.trigger.max_parallel, partial(recover, opened))
        yield look_at(opened, Dependencies(opened, prepare), notes, {}), run_id
    finally:
        lease.end(finished=True)


def _chosen(opened: OpenFlow, records: list[Record], files: Collection[str], otherwise: str) -> list[Record]:
    """The records that `files` names, or all. `otherwise` completes the error for an unknown name."""
    by_name = {_name(opened, record): record for record in records}
    if unknown := sorted(set(files) - by_name.keys()):
        raise DataEngineError(f"{unknown[0]} {otherwise}. See: data-engine status {opened.id}")
    return [by_name[name] for name in sorted(files or by_name)]


def _name(opened: OpenFlow, record: Record) -> str:
    return record.key or opened.flow.places.file_name(record.key) or "(all files)"
