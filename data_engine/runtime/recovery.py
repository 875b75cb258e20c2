"""Cleaning up after a run that died: its journal, its drafts, and the files that it never finished."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from data_engine.ledger.ledger import StoredLease
from data_engine.ledger.rows import Edit
from data_engine.model.facts import File, Setback, SetbackKind
from data_engine.model.files import FileVersion
from data_engine.planning.choose import mirror_files
from data_engine.planning.facts import Facts
from data_engine.planning.sightings import sighted
from data_engine.runtime import failures
from data_engine.runtime.lease import LeaseTerms, run_lock
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.scratch import clear_dead_scratch
from data_engine.runtime.syncing.tidying import clean_up
from data_engine.storage.folders import LocalFolder

_DIED = "the process died while working on it (a crash, a kill, or out of memory)"


def needs_recovery(stores: FlowStores) -> bool:
    return any(not run_lock(stores, lease.run_id).is_taken() for lease in stores.ledger.leases(stores.id))


def recover(opened: OpenFlow, own_run: str = "") -> list[str]:
    """Clean up after the flow's dead runs, and give their ids. The caller must hold the flow's gate.

    `own_run` counts as dead, because a run that is starting again may have left something the first time.
    """
    ledger = opened.ledger
    runs = sorted(lease.run_id for lease in ledger.leases(opened.id))
    dead = [run_id for run_id in runs if run_id == own_run or not run_lock(opened, run_id).is_taken()]
    opened.journal.recover()
    clear_dead_scratch(opened.state)
    # The leases are read again, because a run that had just ended has given its own up since.
    for lease in (lease for lease in ledger.leases(opened.id) if lease.run_id in dead):
        opened.see_all()  # The run may have reached any file.
        _record_unfinished(opened, lease)
        if mirror := opened.flow.places.local_mirror:
            with opened.syncing():
                LocalFolder(mirror).discard_drafts(list(_declared_files(opened)))
        clean_up(opened, thoroughly=True)
        ledger.set_lease(opened.id, lease.run_id, None)
    return dead


def _declared_files(opened: OpenFlow) -> Iterator[str]:
    """Every file that a sync may have been writing to the mirror."""
    for key, file in opened.files().items():
        for success, output in product(file.successes, opened.flow.targets):
            yield from mirror_files(opened.flow, success, output, key)


def unfinished(opened: OpenFlow, keys: Iterable[str], terms: LeaseTerms, reason: str) -> list[Edit]:
    """The edits that make a sensor resume these files, except those that the run has already reached."""
    files, edits = opened.files(), list[Edit]()
    for key in keys:
        file = files.get(key) or File(key=key, source=opened.flow.source_id)
        if not (file.gone_at or file.was_tried_since(terms.since)):
            kind: SetbackKind = "forced" if terms.force and not file.archived else "due"
            setback = Setback(stage="launch", kind=kind, reason=reason, at=time.time(), inputs=terms.inputs)
            edits.append((files.get(key), file.with_setback(setback)))
    return edits


def _record_unfinished(opened: OpenFlow, lease: StoredLease) -> None:
    """Record the files of a dead run as crashed if their steps were running, and else as not reached."""
    terms = LeaseTerms(**lease.lease)
    sinks = next((one for one in lease.in_flight if "sink_of" in one), None)
    opened.save(list(_finished_sinks(opened, sinks["finished"])) if sinks else [])
    if opened.history is not None and opened.history.was_interrupted(lease.run_id):
        opened.save(unfinished(opened, (terms.resume and terms.keys) or (), terms, "its run was interrupted"))
        return
    if opened.history is not None and opened.history.was_cancelled(lease.run_id):
        return
    if terms.resume:
        opened.save(unfinished(opened, terms.keys or (), terms, "its run died"))
    if opened.ledger.database.has_restarted_within(time.time() - terms.since):
        return
    opened.save(list(_crashed_sink(opened, sinks, terms)) if sinks else [])
    if terms.resume or opened.flow.trigger.starts_itself:
        units = (one for one in lease.in_flight if one is not sinks)
        opened.save([edit for unit in units for edit in _crashed(opened, unit, terms)])


def _finished_sinks(opened: OpenFlow, finished: Mapping[str, Any]) -> Iterator[Edit]:
    for file in opened.files().values():
        if file.version.id in finished and file.version.sinks != "done":
            state, bits = finished[file.version.id]
            version = replace(file.version, sinks=state, sinks_done=bits | file.version.sinks_done)
            yield file, replace(file, version=version)


def _crashed_sink(opened: OpenFlow, sink: Mapping[str, Any], terms: LeaseTerms) -> Iterator[Edit]:
    for file in opened.files().values():
        is_open = file.version.sinks != "done" and not file.was_tried_since(sink["at"], apart_from="launch")
        if file.version.id == sink["sink_of"] and is_open:
            name = opened.flow.places.file_name(file.key)
            error = failures.error_for(opened.flow, name, "the process died while its sink was running")
            crash = failures.setback_for(
                file, "sinks", "crash", error, code=sink["code"], inputs=terms.inputs
            )
            yield file, replace(file.with_setback(crash), version=replace(file.version, sinks="started"))


def _crashed(opened: OpenFlow, unit: Mapping[str, Any], terms: LeaseTerms) -> list[Edit]:
    """The failure of a unit that was in flight. Each is then retried alone, which finds the one at fault."""
    flow, files, listed = opened.flow, opened.files(), FileVersion(*unit["listed"])
    facts = Facts(
        flow=flow, now=time.time(), listed={}, files=files, inbox_names={listed.key: unit["inbox_name"]}
    )
    base, file = sighted(listed, unit["digest"], facts)[-1]
    is_anothers = base is None and listed.key in files
    if file.gone_at or is_anothers or file.was_tried_since(unit["at"], apart_from="launch"):
        return []
    error = failures.error_for(flow, flow.places.file_name(file.key), _DIED)
    setback = failures.setback_for(file, "steps", "crash", error, code=unit["code"], inputs=terms.inputs)
    return [(base, file.without("launch").with_setback(setback))]
