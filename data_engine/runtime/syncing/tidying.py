"""After a sync: recording what counts, and deleting what is no longer kept."""

import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from data_engine.errors import describe_error
from data_engine.ledger.past import HISTORY_SECONDS, Expiry
from data_engine.ledger.rows import Edit
from data_engine.model.facts import File, HandFile, Setback
from data_engine.model.workspace import Workspace
from data_engine.planning import retention
from data_engine.planning.candidates import is_kept, on_delete_of
from data_engine.planning.choose import Choice
from data_engine.planning.holds import copies_to_note
from data_engine.planning.order import resend_group
from data_engine.runtime import failures
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.steps.unit_cache import UnitCache
from data_engine.storage.folders import remove_empty_folders
from data_engine.storage.names import located
from data_engine.store.store import area_of

_FEWEST_LOG_ENTRIES = 20


def record_what_counts(
    opened: OpenFlow, files: Mapping[str, File], choice: Choice, *, stuck: Collection[str]
) -> None:
    """The caller holds the flow's `syncing` lock. The files in `stuck` still have rows that are to go."""
    flow, on_delete, edits = opened.flow, on_delete_of(opened.flow, files), list[Edit]()
    counting_groups = (
        {resend_group(flow, key) for key in choice.counting} if flow.trigger.latest_by is not None else ()
    )
    members = retention.members_in_results(files, on_delete)
    copies = copies_to_note(files) if choice.set_apart or flow.places.is_batch else {}
    for key, file in files.items():
        new = retention.after_sync(file, choice.success_id(key), on_delete, members)
        if key in copies:
            new = new.with_finding("copy", copies[key])
        if key not in stuck and (setback := file.setback("sync")) and not setback.subject:
            new = new.without("sync")
        if file.written:
            is_there = not file.gone_at or is_kept(file, on_delete)
            is_replaced = (
                is_there and key not in choice.counting and resend_group(flow, key) in counting_groups
            )
            new = _without_hand_files(
                opened, new, retention.hand_files_to_delete(file, on_delete, is_replaced=is_replaced)
            )
        is_dropped = (
            key not in members.removed and not new.counted and retention.is_to_be_dropped(file, on_delete)
        )
        if is_dropped and not (key in stuck or new.setback("sync") or new.setback("tidy")):
            edits.append((file, None))
        elif new is not file:
            edits.append((file, new))
        if flow.origin.workspace and file.gone_at and not new.counted and (file.counted or is_dropped):
            UnitCache(flow.state_folder, key).forget()
    opened.save(edits)


def delete_hand_files(stores: FlowStores, file: File, going: Sequence[HandFile], mirror: str) -> None:
    """Delete those that are still this file's. Another may have taken the path since."""
    for owner in stores.ledger.paths.owners([one.path for one in going]):
        if owner.file == file.id:
            located(owner.path, stores.home).unlink(missing_ok=True)
            if owner.path.startswith(f"{mirror}/"):
                remove_empty_folders(located(mirror, stores.home), [owner.path.removeprefix(f"{mirror}/")])


def _without_hand_files(opened: OpenFlow, file: File, going: Sequence[HandFile]) -> File:
    try:
        delete_hand_files(opened, file, going, opened.flow.mirror_id)
    except OSError as cause:
        if failures.pause_reason(cause):
            raise
        what = f"its outputs cannot be removed yet. {describe_error(cause)}"
        reason = str(failures.error_for(opened.flow, opened.flow.places.file_name(file.key), what))
        return file.with_setback(Setback(stage="tidy", kind="busy", reason=reason, at=time.time(), tries=3))
    if not going:
        return file.without("tidy")
    if file.latest and any(one.is_current for one in going):  # If it counts again, its steps must run again.
        file = file.with_success(replace(file.latest, is_whole=False))
    return replace(file.without("tidy"), written=tuple(one for one in file.written if one not in going))


def clean_up(stores: FlowStores, *, thoroughly: bool = False, history_of: Collection[str] = ()) -> None:
    """Delete from the store what the flow's files no longer hold.

    `thoroughly` also finds what no file has ever named, as when a run died before it could record a result.
    `history_of` are the ids of files whose history goes, however young it is.
    """
    past, store, now = stores.ledger.past, stores.store, time.time()
    files, before = stores.files(), now - stores.notes().get(HISTORY_SECONDS, 0)
    in_batches = past.made_with(stores.id, history_of, files)
    edited = [files[key].id for key in retention.edited_members(files)]
    expiry = Expiry(stores.id, before, now, history_of, in_batches, spared=edited)
    with stores.syncing():
        released: dict[str, set[str]] = defaultdict(set, {area_of(stores.id): set()} if thoroughly else {})
        for name in past.released(expiry):
            released[name.partition("/")[0]].add(name)
        for area, names in released.items():
            with store.lock(area):
                if thoroughly and area == area_of(stores.id):
                    store.discard_drafts(area)
                    names |= store.names_in(area)
                store.delete(names - past.needed_among(names, expiry))
        past.purge(expiry)
        if thoroughly:
            stores.copy_the_past(whole=True)
        most_entries = _FEWEST_LOG_ENTRIES + stores.ledger.count_files(stores.id) / 50
        if thoroughly or len(stores.log.sequences(stores.id)) > most_entries:
            stores.log_everything()


def forget_caches(stores: FlowStores) -> None:
    """Delete the caches and debug files of a flow that no longer exists."""
    workspace, _, name = stores.id.partition("/")
    root = stores.home / workspace if stores.home.name == "workspaces" else stores.home
    shutil.rmtree(Workspace(root, root).state / "flows" / name, ignore_errors=True)
