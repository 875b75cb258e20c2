"""What must be settled before a look: an older format, a lost ledger or store, a wipe, a renamed module."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

from data_engine import migrations
from data_engine.errors import FlowValidationError, UnavailableError
from data_engine.ledger.past import HISTORY_SECONDS
from data_engine.planning.choose import loaded_result
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.listing import list_flow, listed_of
from data_engine.runtime.looking.survey import Survey, survey
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing import catching_up, renaming
from data_engine.runtime.preparing.taking_over import results_that_are_back, take_over_outputs
from data_engine.runtime.syncing.closed_rows import moved_output


def prepare(opened: OpenFlow) -> dict[str, Any]:
    """Update the ledger if it needs that, and give the flow's notes. Usually this only reads.

    Raises `UnavailableError` if the flow has to wait, for a destination or for a person.
    """
    notes = prepare_facts(opened)
    if (closing := opened.closing()) and (why := closing.obstacle or moved_output(opened, closing)):
        raise UnavailableError(why)
    if opened.flow.version and migrations.needs_respelling(notes):
        with opened.gate():
            if migrations.needs_respelling(opened.notes()):
                migrations.respell(
                    opened, opened.flow, partial(_listed_keys, opened), cache(partial(_digests_of, opened))
                )
        notes = {**notes, "store": None}
    if opened.flow.origin.workspace and notes.get("store") != opened.store.born:
        take_over_outputs(opened)
        return opened.notes()
    return notes


def prepare_facts(opened: OpenFlow) -> dict[str, Any]:
    """The part of `prepare` that asks no destination for its rows."""
    flow, notes = opened.flow, opened.notes()
    if flow.origin.workspace is None:
        return notes
    migrations.check_stamps(flow, opened)
    if _needs_the_gate(opened, notes):
        with opened.gate():
            catching_up.from_the_store(opened)
            migrations.upgrade(opened, flow, opened.destination, opened.history)
            if flow.version:
                renaming.follow_or_wait(opened)
            catching_up.from_history(opened)
            news = _own_notes(opened, notes := opened.notes())
            opened.save([], notes={name: value for name, value in news.items() if notes.get(name) != value})
        notes = opened.notes()
    return notes


def checked_survey(opened: OpenFlow, *, wait: bool) -> Survey:
    """The receipts in the flow's outputs, once the ledger knows all that they do."""
    found = survey(opened, wait=wait)
    if found.is_ahead or found.strangers or any(results_that_are_back(opened, found)):
        opened.see_all()
        take_over_outputs(opened)
        return survey(opened, wait=wait)
    return found


def _needs_the_gate(opened: OpenFlow, notes: Mapping[str, Any]) -> bool:
    return (
        any(notes.get(name) != value for name, value in _own_notes(opened, notes).items())
        or migrations.is_pending(notes)
        or catching_up.is_behind(opened, notes)
        or bool(opened.flow.version and any(renaming.vanished_flows_in_the_way(opened)))
    )


def _listed_keys(opened: OpenFlow) -> set[str]:
    if (listing := list_flow(opened, opened.files())).unreachable:
        raise UnavailableError(listing.unreachable)
    return {*listed_of(opened.flow, listing), *([""] if opened.flow.places.is_batch else [])}


def _digests_of(opened: OpenFlow, target: str) -> tuple[str, str]:
    """A loaded output's digest as the last release would have it now, and as this one has."""
    with suppress(FlowValidationError):
        loaded = Dependencies(opened, prepare).loaded(target)
        results = {}
        for key in loaded.receipts.keys() & loaded.shown.keys():
            if result := loaded_result(loaded.flow, loaded.shown[key].success, loaded.name):
                results[key] = result, loaded.receipts[key].rank
        failed = [*sorted(loaded.failed_here), *sorted(loaded.failed_further_up)]
        return migrations.old_digest(loaded.flow, loaded.name, results, failed), loaded.digest
    return "", ""


def _own_notes(opened: OpenFlow, notes: Mapping[str, Any]) -> dict[str, Any]:
    """A script may have given the flow other files and outputs, which says nothing of its module."""
    identity = opened.flow.identity if opened.flow.version or "identity" not in notes else notes["identity"]
    wiped_at = opened.history.last_wipe(opened.flow) if opened.history else 0
    loads = notes.get("loads")
    with suppress(FlowValidationError):
        if opened.flow.version:
            loads = sorted([one.flow.id, one.output] for one in opened.catalog.links(opened.flow).values())
    return {
        "identity": identity,
        "loads": loads or None,
        "wiped_at": max(wiped_at, notes.get("wiped_at", 0)),
        HISTORY_SECONDS: max(history_seconds(opened), notes.get(HISTORY_SECONDS, 0)) or None,
    }


def history_seconds(opened: OpenFlow) -> float:
    """How long the code says to keep history. A flow keeps it as long as the flows that it loads do."""
    flows = [opened.flow]
    with suppress(FlowValidationError):
        flows += opened.catalog.upstream(opened.flow)
    return max(one.history_seconds for one in flows)
