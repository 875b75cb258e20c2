"""The flows whose modules are gone, and `forget` for one of them."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from data_engine import migrations
from data_engine.errors import DataEngineError, UnavailableError
from data_engine.ledger.past import HISTORY_SECONDS
from data_engine.model.facts import File
from data_engine.model.places import ALL_FILES
from data_engine.model.workspace import Workspace
from data_engine.planning.closing import CLOSINGS, was_closed
from data_engine.runtime.commands.deciding import chosen_among, decided
from data_engine.runtime.commands.leftovers import own_receipts, remove_rows, what_goes
from data_engine.runtime.lease import live_leases
from data_engine.runtime.open_flow import FlowStores
from data_engine.runtime.syncing.tidying import clean_up, delete_hand_files, forget_caches
from data_engine.store.books import LASTING_NOTES
from data_engine.workspace.folders import has_vanished


class VanishedFlow(NamedTuple):
    id: str
    stores: FlowStores
    files: list[File]


def vanished_flows(workspace: Workspace) -> list[VanishedFlow]:
    """The flows that the workspace's ledger knows, and whose modules are gone."""
    any_flow, found = FlowStores("", workspace.project), []
    migrations.upgrade_ledger(any_flow)
    for flow_id in sorted(any_flow.ledger.note_of_each("identity")):
        if has_vanished(flow_id, workspace):
            stores = FlowStores(flow_id, workspace.project)
            if files := [file for file in stores.files().values() if file.successes]:
                found.append(VanishedFlow(flow_id, stores, files))
    return found


def forget_vanished(
    flow: VanishedFlow, names: Collection[str] = (), *, history: bool = False, dry_run: bool = False
) -> Iterator[str]:
    """Delete for good what a vanished flow wrote for the files that are named, or all that it wrote."""
    stores, unreachable = flow.stores, list[str]()
    with stores.gate():
        _require_it_idle_and_open(stores)
        by_name = {key or ALL_FILES: file for key, file in stores.files().items()}
        chosen = chosen_among(stores, by_name, names, "is unknown")
        outputs = [*stores.noted_outputs("outputs"), *stores.noted_outputs("helper_tables")]
        existing, keys = own_receipts(stores, outputs, unreachable), {file.key for file in chosen}
        verb = "would forget" if dry_run else "forgot"
        for file in (file for file in chosen if file.successes):
            yield f"{verb} {file.key or ALL_FILES}: {what_goes(file, None, existing)}"
        if dry_run:
            return
        stores.journal.recover()
        for output, receipts in existing.items():
            remove_rows(stores, output, [one for one in receipts if not names or one.of.key in keys])
        if unreachable:
            raise UnavailableError(" ".join([*unreachable, "All else was deleted."]))
        for file in chosen:
            delete_hand_files(stores, file, [one for one in file.written if one.kind == "own"], "")
        notes = {} if names else _cleared_notes(stores, history=history)
        stores.save([(file, None) for file in chosen], decisions=[decided("forget")], notes=notes)
        clean_up(stores, thoroughly=True, history_of=[file.id for file in chosen if history])
        if not names:
            stores.ledger.set_told(stores.id, dict.fromkeys(stores.ledger.told(stores.id)))
            forget_caches(stores)


def _require_it_idle_and_open(stores: FlowStores) -> None:
    if live := live_leases(stores):
        raise DataEngineError(
            f"Run {live[0].run_id} of {stores.id} is still going. Let it finish, or cancel it."
        )
    closings = stores.ledger.decisions(stores.id, CLOSINGS)
    last = closings[-1].subject.get("last_day") if closings else None
    if last and any(one.counted and was_closed(closings[-1], key) for key, one in stores.files().items()):
        raise DataEngineError(
            f"{stores.id} is closed up to {last}, so nothing of it is forgotten. Put its module back, and "
            "run data-engine reopen first."
        )


def _cleared_notes(stores: FlowStores, *, history: bool) -> dict[str, int | None]:
    """With these, a later flow of the same name starts afresh."""
    going = {*stores.notes(), *LASTING_NOTES} - (set() if history else {HISTORY_SECONDS})
    return dict.fromkeys(going) | {"since": stores.ledger.sequence(stores.id) + 1}
