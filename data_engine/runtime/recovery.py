"""Cleaning up after a run that died: its journal, its open commits, and the files that it never finished."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from data_engine.ledger.ledger import StoredLease
from data_engine.model.records import Record
from data_engine.runtime import failures
from data_engine.runtime.committing.commit import roll_forward
from data_engine.runtime.committing.immediate_writes import roll_back
from data_engine.runtime.lease import LeaseTerms, run_lock
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.scratch import clear_dead_scratch

_DIED = "the process died while working on it (a crash, a kill, or out of memory)"


def needs_recovery(stores: FlowStores) -> bool:
    """Whether a lease or an open commit belongs to a run that is no longer alive."""
    runs = _runs_on_record(stores)
    return any(not run_lock(stores, run_id).is_held() for run_id in runs)


def recover(opened: OpenFlow, own_run: str = "") -> list[str]:
    """Clean up after the flow's dead runs, and give their ids. The caller must hold the flow's gate.

    `own_run` counts as dead, because a run that is starting again may have left something the first time.
    """
    ledger = opened.ledger
    runs = _runs_on_record(opened)
    dead = [run_id for run_id in sorted(runs) if run_id == own_run or not run_lock(opened, run_id).is_held()]
    # The journal asks which commits had begun, so it is recovered before any commit is ended.
    opened.journal.recover()
    clear_dead_scratch(opened.state)
    for run_id in dead:
        cut_short = finish_commits(opened, run_id)
        # The lease is read again, because a run that had just ended has given it up since.
        for lease in (lease for lease in ledger.leases(opened.id) if lease.run_id == run_id):
            _record_unfinished(opened, lease, cut_short)
            ledger.set_lease(opened.id, run_id, None)
    return dead


def finish_commits(stores: FlowStores, run_id: str | None) -> list[str]:
    """Roll one run's open commits, or all, back or forward. Gives the keys that must run again."""
    cut_short = []
    for commit in stores.ledger.open_commits(stores.id):
        if run_id in (None, commit.run_id) and commit.phase == "running":
            roll_back(stores, commit)
        elif run_id in (None, commit.run_id):
            cut_short += [record.key for record in roll_forward(stores, commit)]
    return cut_short


def interrupted(opened: OpenFlow, keys: Iterable[str], terms: LeaseTerms, reason: str) -> list[Record]:
    """Records that make a sensor resume these files, except those that the run has already finished."""
    flow, keys = opened.flow, list(keys)
    known = opened.ledger.records(flow.id, keys)
    blank = Record(key="", outcome="interrupted", at=0, source=flow.source_id, version=flow.version)
    repeats_all = terms.force or flow.trigger.on_code_change == "rerun" or not flow.places.unit_has_file
    records = []
    for key in keys:
        last = known.get(key, blank)
        if last.at >= terms.since or last.outcome in ("superseded", "removed") or last.is_orphan:
            continue
        if last.unrepeatable and last.outcome in ("done", "held") and not repeats_all:
            # The file may only have been touched, so it is read again before anything is repeated.
            records.append(replace(last, unread=reason, unread_at=0, inputs=terms.inputs))
        else:
            records.append(
                replace(
                    last, key=key, outcome="interrupted", at=time.time(), reason=reason, inputs=terms.inputs
                )
            )
    return records


def _runs_on_record(stores: FlowStores) -> set[str]:
    leased = {lease.run_id for lease in stores.ledger.leases(stores.id)}
    return leased | {commit.run_id for commit in stores.ledger.open_commits(stores.id)}


def _record_unfinished(opened: OpenFlow, lease: StoredLease, cut_short: list[str]) -> None:
    """Record the files of a dead run's lease as interrupted or, if their steps were running, as crashed."""
    terms = LeaseTerms(**lease.lease)
    cancelled = opened.history is not None and opened.history.was_cancelled(lease.run_id)
    resume = (terms.keys or ()) if terms.resume and not cancelled else ()
    records = {one.key: one for one in interrupted(opened, {*resume, *cut_short}, terms, "its run died")}
    if terms.resume or opened.flow.trigger.starts_itself:
        suspects = [unit for unit in lease.in_flight if unit["key"] not in cut_short and not cancelled]
        records |= {record.key: record for record in _crashed(opened, suspects)}
    if records:
        opened.ledger.save(opened.id, list(records.values()))


def _crashed(opened: OpenFlow, units: list[dict[str, Any]]) -> list[Record]:
    """Failure records for the units in flight. Each is then retried alone, which finds the one at fault."""
    known: Mapping[str, Record] = opened.ledger.records(opened.id, [unit["key"] for unit in units])
    records = []
    for unit in units:
        previous = known.get(unit["key"])
        if previous is None or (previous.at < unit["at"] and not previous.is_orphan):
            base_record = replace(
                previous or Record(key="", outcome="failed", at=0), **unit, uses={}, wiped=False
            )
            error = failures.error_for(opened.flow, opened.flow.places.file_name(base_record.key), _DIED)
            records.append(failures.as_failed(base_record, previous, str(error), "crash"))
    return records
