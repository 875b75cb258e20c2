"""Filling a lost ledger, or an older one that was put back, from the store's log and Dagster's events."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from data_engine.ledger.database import require_known_format
from data_engine.ledger.past import HISTORY_FROM
from data_engine.ledger.rows import Edit
from data_engine.model.facts import FORMAT, Decision, File, new_id, now_as_sequence
from data_engine.model.facts_json import file_from_json
from data_engine.planning.closing import CLOSINGS
from data_engine.runtime.open_flow import OpenFlow
from data_engine.store.books import LACKS_ITS_PAST, Books


def is_behind(opened: OpenFlow, notes: Mapping[str, Any]) -> bool:
    # The others are read first. A change reaches the ledger before them, so the ledger then has it too.
    logged = max(opened.log.sequences(opened.id), default=0)
    told = opened.history.last_sequence(opened.flow) if opened.history else 0
    is_unread = opened.history is not None and not notes.get("history_read")
    return is_unread or LACKS_ITS_PAST in notes or max(logged, told) > opened.ledger.sequence(opened.id)


def from_the_store(opened: OpenFlow) -> None:
    """Apply the entries that the ledger lacks, of every flow, since one may have been renamed since."""
    with opened.ledger.lock("catching up", "The ledger"):
        for flow_id in opened.log.flows(opened.ledger.note_of_each("identity")):
            logged = max(opened.log.sequences(flow_id), default=0)
            if logged > (since := opened.ledger.sequence(flow_id)):
                _replay(opened.beside(flow_id), since)
            opened.beside(flow_id).put_back_the_past()


def from_history(opened: OpenFlow) -> None:
    """Add what the flow's events say and the ledger does not. That matters when the store is lost too."""
    notes = opened.notes()
    if opened.history is None or not is_behind(opened, notes):
        return
    records = list(opened.history.records(opened.flow))
    for data in records:
        require_known_format(data["format"], "A record in the history")
    known, sequence = opened.files(), opened.ledger.sequence(opened.id)
    since = sequence if notes.get("history_read") else max(notes.get("since", 0), notes.get("replayed", 0))
    newer = [
        data
        for data in records
        if data["format"] == FORMAT and data["sequence"] > since
        if data["key"] not in known or data["sequence"] > known[data["key"]].sequence
    ]
    keys = {data["key"] for data in newer}
    files = {file.id: file for key, file in known.items() if key not in keys}
    for data in sorted(newer, key=lambda data: data["sequence"]):
        files.pop(data["id"], None)
        if data["file"]:
            files[data["id"]] = file_from_json(data["file"])
    # The events are this project's own, so a ledger that they name is the one that was lost.
    subjects = [
        {"ledger": lost, "flow": opened.id, "sequence": now_as_sequence()}
        for lost in {data["ledger"] for data in newer} - {opened.store.ledger_id}
    ]
    adopted = [Decision(kind="adopt", subject=subject, at=0) for subject in subjects]
    adopted += _lost_closings(opened, files.values())
    news: dict[str, Any] = {"history_read": True}
    if newer:
        results = (one for file in files.values() for success in file.successes for one in success.results)
        tables = {*map(tuple, notes.get("helper_tables", ())), *(one.table for one in results if one.match)}
        news |= {
            "helper_tables": sorted(tables),
            HISTORY_FROM: time.time(),
            **_to_check_against_receipts(notes, sequence),
        }
    opened.ledger.save(opened.id, _edits(known, files), decisions=adopted, notes=news, as_recovered=True)


def _lost_closings(opened: OpenFlow, files: Iterable[File]) -> list[Decision]:
    known = {one.at for one in opened.ledger.decisions(opened.id, CLOSINGS)}
    copies = (one for file in files for one in file.decisions if one.kind in CLOSINGS)
    return [replace(one, id=new_id()) for one in copies if one.at not in known]


def _replay(books: Books, since: int) -> None:
    known = books.files()
    files = {file.id: file for file in known.values()}
    decisions: list[Decision] = []
    notes: dict[str, Any] = {}
    for entry in books.log.entries(books.id, since):
        if entry.is_whole:
            files = {}
        for file_id in entry.saved.dropped:
            files.pop(file_id, None)
        files |= {file.id: file for file in entry.saved.files}
        decisions += entry.saved.decisions
        notes |= {**entry.notes, "replayed": entry.saved.sequence}
    notes |= _to_check_against_receipts(books.notes(), since) | {LACKS_ITS_PAST: True}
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
