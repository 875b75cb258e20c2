"""What a sensor's tick does before it launches runs: recover, look, and store what needs no run."""

import time
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from typing import Any

from data_engine.destinations.parquet.local_folder import LocalFolder
from data_engine.errors import UnavailableError
from data_engine.model.receipts import Location
from data_engine.model.records import Record
from data_engine.runtime.lease import LeaseTerms, live_leases
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.look import Look, look_at
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing import prepare
from data_engine.runtime.recovery import needs_recovery, recover

PAUSE_BACKOFF = (2, 5, 10, 30, 60)
"""Seconds before a paused flow's surroundings are probed, by how often in a row it has paused."""


def recover_and_look(
    opened: OpenFlow, queued: Set[str] = frozenset(), on_dead_run: Callable[[str], None] | None = None
) -> Look:
    """Clean up after dead runs, look at the flow, and store what the look has learned.

    `queued` are the files of the runs that have been launched but have no lease yet.
    """
    try:
        notes = prepare(opened)
        if needs_recovery(opened) or opened.journal.open_paths():
            with opened.gate():
                for run_id in recover(opened):
                    if on_dead_run:
                        on_dead_run(run_id)
        notes = _probe_if_paused(opened, notes)
        is_ready = True
    except (UnavailableError, OSError) as error:  # Recovery may have to delete a file that Excel holds.
        notes, is_ready = opened.ledger.notes(opened.id) | {"pause": {"reason": str(error)}}, False
    # Leases are read before records. A run that ends between the two reads then still looks active, which
    # delays its files by one look. In the other order they would be launched twice.
    all_terms = [LeaseTerms(**lease.lease) for lease in live_leases(opened)]
    running = {*queued, *(key for terms in all_terms for key in terms.keys or ())}
    stored = opened.ledger.records(opened.id)
    first_seen = dict(notes.get("sightings") or {})
    look = look_at(opened, Dependencies(opened, prepare), notes, first_seen, running=running)
    if is_ready:
        store_notes(opened, notes, {"sightings": first_seen or None, **folder_note(look)})
        if look.found or any(status.noted for status in look.statuses.values()):
            _store_records(opened, look, stored, was_idle=not all_terms)
    return look


def folder_note(look: Look) -> dict[str, Any]:
    """The note of which directory each source folder is, by which a later look notices a dropped mount."""
    return (
        {"folders": {look.flow.source_id: look.identities}} if look.flow.version and look.identities else {}
    )


def store_notes(opened: OpenFlow, notes: Mapping[str, Any], news: Mapping[str, Any]) -> None:
    """Write those of `news` that differ from `notes`, so that an idle tick writes nothing."""
    if changed := {name: value for name, value in news.items() if notes.get(name) != value}:
        opened.ledger.set_notes(opened.id, changed)


def save_noted(opened: OpenFlow, look: Look, records: Mapping[str, Record]) -> list[Record]:
    """Store records that the look changed. Gives those that Dagster is to be told of."""
    before = look.facts.records
    news = [record for key, record in records.items() if record.at != before[key].at]
    if quiet := [record for key, record in records.items() if record.at == before[key].at]:
        opened.ledger.save(opened.id, quiet, report=False)
    if news:
        opened.ledger.save(opened.id, news)
    return news


def pause(opened: OpenFlow, reason: str, database: str | None = None) -> None:
    """Pause the flow. If a step could not open the DuckDB file `database`, resuming also waits for that."""
    with suppress(UnavailableError):  # The ledger may be on the very disk that is full.
        tries = (opened.ledger.notes(opened.id).get("pause") or {}).get("tries", 0) + 1
        note = {"reason": reason, "at": time.time(), "tries": tries, "database": database}
        opened.ledger.set_notes(opened.id, {"pause": note})


def _probe_if_paused(opened: OpenFlow, notes: dict[str, Any]) -> dict[str, Any]:
    """Let a paused flow try again once its destinations answer, and give the updated notes.

    The pause is only marked as resuming, and stays until a run succeeds. So if the probe passes but runs keep
    pausing, the waits between them still grow.
    """
    paused = notes.get("pause")
    if not paused or paused.get("resuming"):
        return notes
    if time.time() < paused["at"] + PAUSE_BACKOFF[min(paused["tries"], len(PAUSE_BACKOFF)) - 1]:
        return notes
    try:
        LocalFolder(opened.state).probe()
        for location in opened.declared_locations:
            opened.destination(location).probe()
        if database := paused.get("database"):
            opened.destination(Location("duckdb", database)).probe()
    except UnavailableError:
        return notes
    opened.ledger.set_notes(opened.id, resumed := {"pause": paused | {"resuming": True}})
    return notes | resumed


def _store_records(opened: OpenFlow, look: Look, stored: Mapping[str, Record], *, was_idle: bool) -> None:
    """Store the records that the look changed, except any that a run has touched or may be touching."""
    with opened.gate():
        all_terms = [LeaseTerms(**lease.lease) for lease in live_leases(opened)]
        if any(terms.sweep for terms in all_terms):
            return
        now = opened.ledger.records(opened.id)
        leased = {key for terms in all_terms for key in terms.keys or ()}
        # A live run's receipts that it has not yet recorded look just like those of a restored backup.
        trusts_found = was_idle and not all_terms and now is stored
        records = dict(look.found) if trusts_found else {}
        for key, status in look.statuses.items():
            if (
                status.noted
                and key not in leased
                and (trusts_found or now.get(key) is look.facts.records[key])
            ):
                records[key] = status.noted
        save_noted(opened, look, records)
