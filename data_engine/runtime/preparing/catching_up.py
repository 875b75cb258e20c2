"""Filling a lost ledger, or an older one that was put back, from the store's log and Dagster's events."""

from collections.abc import Mapping
from typing import Any

from data_engine.ledger.database import require_known_format
from data_engine.ledger.rows import Edit
from data_engine.model.facts import FORMAT, Decision, File, now_as_sequence
from data_engine.model.facts_json import file_from_json
from data_engine.runtime.open_flow import OpenFlow
from data_engine.store.books import Books


def is_behind(opened: OpenFlow, notes: Mapping[str, Any]) -> bool:
    # The others are read first. A change reaches the ledger before them, so the ledger then has it too.
    logged = max(opened.log.sequences(opened.id), default=0)
    told = opened.history.last_sequence(opened.flow) if opened.history else 0
    is_unread = opened.history is not None and not notes.get("history_read")
    return is_unread or max(logged, told) > opened.ledger.sequence(opened.id)


def from_the_store(opened: OpenFlow) -> None:
    """Apply the entries that the ledger lacks, of every flow, since one may have been renamed since."""
    with opened.ledger.lock("catching up", "The ledger"):
        for area in opened.log.areas():
            if (first := next(opened.log.entries(area), None)) is None:
                continue
            books = opened.beside(first.flow)
            newest = max(opened.log.sequences(books.id), default=0)
            if newest > (since := books.ledger.sequence(books.id)):
                _replay(books, area, since)


def from_history(opened: OpenFlow) -> None:
    """Add what the flow's events say and the ledger does not. That matters when the store is lost too."""
    notes, history = opened.notes(), opened.history
    if history is None or not is_behind(opened, notes):
        return
    known, sequence = opened.files(), opened.ledger.sequence(opened.id)
    since = sequence if notes.get("history_read") else max(notes.get("since", 0), notes.get("replayed", 0))
    files, writers = {file.id: file for file in known.values()}, set()
    records = list(history.records(opened.flow))
    for data in records:
        require_known_format(data["format"], "A record in the history")
    for data in sorted((one for one in records if one["format"] == FORMAT), key=lambda one: one["sequence"]):
        rival = known.get(data["key"])
        if data["sequence"] > max(since, rival.sequence if rival else 0):
            files.pop(rival.id if rival else "", None)
            files.pop(data["id"], None)
            files |= {data["id"]: file_from_json(data["file"])} if data["file"] else {}
            writers.add(data["ledger"])
    adopted = [
        Decision(
            kind="adopt", subject={"ledger": other, "flow": opened.id, "sequence": now_as_sequence()}, at=0
        )
        for other in writers - {opened.store.ledger_id}
    ]
    news = {"history_read": True} | (_to_check_against_receipts(notes, sequence) if writers else {})
    opened.ledger.save(opened.id, _edits(known, files), decisions=adopted, notes=news, as_recovered=True)


def _replay(books: Books, area: str, since: int) -> None:
    known = books.files()
    files, last = {file.id: file for file in known.values()}, since
    decisions: list[Decision] = []
    notes: dict[str, Any] = {}
    for entry in books.log.entries(area, since):
        files = {} if entry.is_whole else files
        for file_id in entry.saved.dropped:
            files.pop(file_id, None)
        files |= {file.id: file for file in entry.saved.files}
        decisions += entry.saved.decisions
        notes |= entry.notes
        last = entry.saved.sequence
    notes |= {"replayed": last, **_to_check_against_receipts(books.notes(), since)}
    books.ledger.save(books.id, _edits(known, files), decisions=decisions, notes=notes, as_recovered=True)


def _edits(known: Mapping[str, File], files: Mapping[str, File]) -> list[Edit]:
    """The edits that leave exactly `files`. If an entry was lost and two have one key, the later stays."""
    by_key = {file.key: file for file in sorted(files.values(), key=lambda file: file.sequence)}
    staying = {file.id for file in by_key.values()}
    dropped: list[Edit] = [(file, None) for file in known.values() if file.id not in staying]
    return [*dropped, *((None, file) for key, file in by_key.items() if known.get(key) is not file)]


def _to_check_against_receipts(notes: Mapping[str, Any], sequence: int) -> dict[str, Any]:
    """Saving moves the sequence past any receipt that is ahead, so where the ledger stood is noted."""
    return {"behind_since": min(sequence, notes.get("behind_since", sequence)), "store": None}
