"""What a sensor's tick does before it launches runs: recover, look, and store what needs no run."""

import time
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from typing import Any

from data_engine.errors import UnavailableError
from data_engine.model.receipts import Location, Output
from data_engine.planning.sightings import gone
from data_engine.runtime.lease import LeaseTerms, live_leases
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.look import Look, look_at
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.prepare import checked_survey, prepare
from data_engine.runtime.quiet.keeping import begin_view
from data_engine.runtime.recovery import needs_recovery, recover
from data_engine.storage.folders import LocalFolder

PAUSE_BACKOFF = (2, 5, 10, 30, 60)
"""Seconds before a paused flow's surroundings are probed, by how often in a row it has paused."""


def recover_and_look(
    opened: OpenFlow,
    queued: Set[str] = frozenset(),
    on_dead_run: Callable[[str], None] | None = None,
    *,
    whole: bool = True,
) -> Look:
    """Clean up after dead runs, look at the flow, and store what the look has learned.

    `queued` are the files of the runs that have been launched but have no lease yet. Unless `whole`, the
    look may leave out quiet files.
    """
    # Leases are read before facts. A run that ends between the two reads then still looks active, which
    # delays its files by one look. In the other order they would be launched twice.
    running = {*queued, *_leased(opened)}
    dependencies = Dependencies(opened, prepare)
    try:
        notes = prepare(opened)
        if not whole:
            begin_view(opened, notes, dependencies, running)
        found = checked_survey(opened, wait=False)
        if needs_recovery(opened) or opened.journal.open_paths():
            with opened.gate():
                for run_id in recover(opened):
                    if on_dead_run:
                        on_dead_run(run_id)
        notes = _probe_if_paused(opened, notes)
    except (UnavailableError, OSError) as error:  # Recovery may have to delete a file that Excel holds.
        notes, found = opened.notes() | {"pause": {"reason": str(error)}}, None
    first_seen = dict(notes.get("sightings") or {})
    look = look_at(opened, dependencies, notes, first_seen, found, running=running)
    if found:
        store_notes(opened, notes, {"sightings": first_seen or None, **look.to_remember})
        if not look.facts.unsynced:
            for rest, receipts in found.may_rest:
                rest.begin(receipts)
            # An edit may need no sync, as when a table's old name is back.
            if "shape" in notes and found.ours.keys() >= {*opened.flow.targets.values()}:
                opened.note_shape(notes)
        if any(status.action == "note" for status in look.statuses.values()):
            return _with_orphans_noted(opened, look)
    return look


def store_notes(opened: OpenFlow, notes: Mapping[str, Any], news: Mapping[str, Any]) -> None:
    """Write those of `news` that differ from `notes`, so that an idle tick writes nothing."""
    if changed := {name: value for name, value in news.items() if notes.get(name) != value}:
        opened.ledger.set_notes(opened.id, changed)


def pause(opened: OpenFlow, reason: str, database: str | None = None) -> None:
    """Pause the flow. If a step could not open the DuckDB file `database`, resuming also waits for that."""
    with suppress(UnavailableError):  # The ledger may be on the very disk that is full.
        tries = (opened.notes().get("pause") or {}).get("tries", 0) + 1
        note = {"reason": reason, "at": time.time(), "tries": tries, "database": database}
        opened.ledger.set_notes(opened.id, {"pause": note})


def _leased(opened: OpenFlow) -> set[str]:
    return {key for lease in live_leases(opened) for key in LeaseTerms(**lease.lease).keys or ()}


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
    busy = [Output(Location("duckdb", paused["database"]))] if paused.get("database") else []
    try:
        LocalFolder(opened.state).probe()
        opened.store.folder.probe()
        for output in {*opened.flow.targets.values(), *busy}:
            with opened.backing_off(output):
                opened.destination(output).probe()
    except UnavailableError:
        return notes
    opened.ledger.set_notes(opened.id, resumed := {"pause": paused | {"resuming": True}})
    return notes | resumed


def _with_orphans_noted(opened: OpenFlow, look: Look) -> Look:
    """Record the files that are gone and kept, unless a run has touched them or may be about to."""
    with opened.gate():
        if any(LeaseTerms(**lease.lease).sweep for lease in live_leases(opened)):
            return look
        now, leased = opened.files(), _leased(opened)
        files = (look.facts.files[key] for key, status in look.statuses.items() if status.action == "note")
        untouched = (one for one in files if now.get(one.key) == one and one.key not in leased)
        opened.save([(one, gone(one, look.facts)) for one in untouched])
    return look.with_files(opened.files())
