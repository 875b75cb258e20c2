"""The order of an upgrade, and the notes by which one that was cut short goes on."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import sqlalchemy as sa

from data_engine.ledger import schema
from data_engine.ledger.database import require_known_format
from data_engine.migrations import format_1, format_2, old_rows
from data_engine.model.facts import FORMAT, Decision
from data_engine.model.receipts import PARQUET, Output, Receipt, stored_path
from data_engine.model.seams import Destination
from data_engine.model.spec import FlowSpec
from data_engine.storage.atomic import replacing
from data_engine.store.books import Books
from data_engine.workspace.code import read_code
from data_engine.workspace.folders import has_vanished

Data = Mapping[str, Any]
Open = Callable[[Output], Destination]

_OLD_TABLES = ("data_engine_records", "data_engine_owners", "data_engine_commits", "data_engine_unreported")


class OldHistory(Protocol):
    def records(self, flow: FlowSpec) -> Iterable[Data]: ...

    def names_beside(self, flow: FlowSpec) -> Iterable[str]: ...


def check_stamps(flow: FlowSpec, books: Books) -> None:
    """Refuse a `.state/` of a later format, and stamp others so that an earlier release refuses them."""
    for folder in {flow.workspace.state, books.state}:
        stamp = folder / "format"
        found = stamp.read_text().strip() if stamp.exists() else None
        require_known_format(found or FORMAT, str(folder))
        if found != str(FORMAT):
            with replacing(stamp) as draft:
                draft.write_text(f"{FORMAT}\n")


def is_pending(notes: Mapping[str, Any]) -> bool:
    """Whether the flow may have something of an earlier format that has not been looked for."""
    return notes.get("format") != FORMAT


def needs_respelling(notes: Mapping[str, Any]) -> bool:
    return "migrating" in notes and "is_respelled" not in notes["migrating"]


def upgrade_ledger(books: Books) -> None:
    """Turn every flow's records of format 2 into facts. That needs no module and no destination."""
    if not _has_old_tables(books):
        return
    with books.ledger.lock("upgrading", "The ledger"):
        if not _has_old_tables(books):
            return
        with books.ledger.database.reading() as connection:
            records, unreported = _old_records(connection)
        for flow_id, found in records.items():
            told = {key for key in found if (flow_id, key) not in unreported}
            _import(books.beside(flow_id), list(found.values()), told)
        with books.ledger.database.writing() as connection:
            # A dead run's lease named its files in another way. They are still due, so they run anyway.
            connection.execute(schema.leases.update().values(in_flight="[]"))
            for name in _OLD_TABLES:
                connection.exec_driver_sql(f"DROP TABLE {name}")


def upgrade(books: Books, flow: FlowSpec, open_at: Open, history: OldHistory | None) -> None:
    """Import whatever earlier releases left of one flow, under its name or one that it may have had."""
    upgrade_ledger(books)
    if is_pending(notes := books.notes()) or (history and not notes.get("history_read")):
        if not books.files():
            _import_from_elsewhere(books, flow, open_at, history)
        if flow.version and not books.files():
            _import_earlier_names(books, flow, open_at, history)
        books.ledger.set_notes(books.id, {"format": FORMAT})


def clear_away(
    books: Books, flow: FlowSpec, open_at: Open, existing: Mapping[Output, Mapping[str, Receipt]]
) -> None:
    """Delete the old copies of a flow's rows, now that the store has them."""
    for output, receipts in existing.items():
        if any(not one.of.ledger and one.key_columns for one in receipts.values()):
            old_rows.drop_hidden_rows(open_at(output), output)
    if not (notes := books.notes()).get("migrating", {}).get("is_respelled"):
        return
    for address, names in notes["migrating"]["copied"].items():
        old_rows.old_folder(books, address).delete(names)
    format_1.clear_away(flow)
    books.ledger.set_notes(books.id, {"migrating": None})


def _has_old_tables(books: Books) -> bool:
    with books.ledger.database.reading() as connection:
        return sa.inspect(connection).has_table(_OLD_TABLES[0])


def _old_records(connection: sa.Connection) -> tuple[dict[str, dict[str, Data]], set[tuple[str, str]]]:
    """By flow and key, the records. A commit that had begun is taken as done: its rows are checked later."""
    records: dict[str, dict[str, Data]] = defaultdict(dict)
    for flow, text in connection.exec_driver_sql("SELECT flow, record FROM data_engine_records"):
        data = json.loads(text)
        records[flow][data["key"]] = data
    for flow, commit, text in connection.exec_driver_sql(
        "SELECT flow, id, details FROM data_engine_commits WHERE phase = 'committing'"
    ):
        records[flow] |= {data["key"]: data | {"journal": commit} for data in json.loads(text)["records"]}
    unreported = connection.exec_driver_sql("SELECT flow, record FROM data_engine_unreported")
    return records, {(flow, json.loads(text)["key"]) for flow, text in unreported}


def _import_from_elsewhere(books: Books, flow: FlowSpec, open_at: Open, history: OldHistory | None) -> None:
    """With no ledger, go by Dagster's events, release 0.1's files in `.state/`, and the set-aside copies."""
    events = list(history.records(flow)) if history else []
    for data in events:
        require_known_format(data["format"], "A record in the history")
    if any(data["format"] == FORMAT for data in events):
        return
    found = [
        *format_1.import_records(flow, events, open_at),
        *(data for data in events if data["format"] == 2),
    ]
    records = {data["key"]: data for data in sorted(found, key=lambda data: data["at"])}
    known = [receipt for data in records.values() for receipt in data.get("set_aside", ())]
    for _, copy in old_rows.set_aside_copies(books):
        if copy["flow"] != flow.id or any(old_rows.is_copy_of(copy, one) for one in known):
            continue
        key, target = copy.get("key", ""), flow.targets.get(copy.get("output", ""))
        if origin := copy.get("origin") or (target and target.stored):
            record = records.get(key) or format_2.removed_record(key)
            receipt = {**copy, "location": origin[:2], "name": origin[2]}
            records[key] = {**record, "set_aside": [*record.get("set_aside", ()), receipt]}
    # The set-aside copies alone do not show that the rows in the outputs are this flow's.
    _import(books, list(records.values()), {data["key"] for data in events}, vouches=bool(found))


def _import_earlier_names(books: Books, flow: FlowSpec, open_at: Open, history: OldHistory | None) -> None:
    """Import the vanished flows of release 0.1 that may be this one, renamed before its first look."""
    sharing, known = format_1.flows_sharing_outputs(flow, open_at), books.ledger.note_of_each("identity")
    beside = (f"{flow.workspace.name}/{name}" for name in (history.names_beside(flow) if history else ()))
    for other in sorted({*sharing, *beside} - known.keys()):
        if not (other.startswith(f"{flow.workspace.name}/") and has_vanished(other, flow.workspace)):
            continue
        name = other.partition("/")[2]
        former = replace(flow, name=name, origin=replace(flow.origin, name=name))
        stored = format_1.stored_records(former, history.records(former) if history else ()).values()
        digest = read_code(flow.workspace.module(flow.short_name)).digest_as(name)
        is_same_code = any(data.get("version") == digest for data in stored)
        # The same code has the same source, unless the source is named after the module.
        is_certain = is_same_code and flow.short_name not in (flow.trigger.source or "")
        is_likely = is_same_code or other in sharing
        is_this_flow = is_certain or (is_likely and format_1.reads_same_files(flow, stored))
        if is_this_flow or other in sharing:
            _import_from_elsewhere(old := books.beside(other), former, open_at, history)
            identity = {**flow.identity, "version": digest if is_same_code else ""}
            old.save([], notes={"identity": identity if is_this_flow else {**identity, "source": None}})


def _import(books: Books, records: Sequence[Data], told: set[str], *, vouches: bool = True) -> None:
    """Save records as facts, and copy to the store the rows that are under `.state/`.

    `told` has the keys that Dagster knows of. With `vouches`, the old receipts are adopted as this flow's.
    """
    if not records or "migrating" in books.notes() or books.files():
        return
    copier, files = old_rows.Copier(books), []
    for file, receipts in format_2.files_from(records):
        if file.latest:
            results = tuple(copier.stored(file, result, receipt) for result, receipt in receipts.items())
            file = file.with_success(replace(file.latest, results=results))
        files.append(file)
    paths, writers = {}, {books.id}
    for data in records:
        for receipt in format_2.written_receipts(data):
            writers.add(receipt["flow"])
            kind, folder = receipt["location"]
            if kind == PARQUET:
                path = stored_path(folder, receipt["name"])
                paths[path] = Receipt.from_json(receipt), data.get("made_by", ())
    books.ledger.paths.set_receipts(books.id, paths, ())
    by_key = {data["key"]: data for data in records if data["key"] in told}
    books.ledger.set_told(
        books.id, {one.key: format_2.told_of(one, by_key[one.key]) for one in files if one.key in by_key}
    )
    # The old receipts name no ledger, and have no sequence number.
    subjects = [{"ledger": "", "flow": flow, "sequence": 0} for flow in sorted(writers) if vouches]
    notes = {"migrating": {"copied": copier.copied}, "behind_since": -1, "store": None, "rest": None}
    books.save(
        [(None, file) for file in files],
        decisions=[Decision(kind="adopt", subject=subject, at=0) for subject in subjects],
        notes=format_2.outputs_in(records) | notes,
    )
