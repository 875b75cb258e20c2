"""Reading and writing the ledger. Each method of `Ledger` is one transaction."""

import json
import os
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from data_engine.ledger import schema
from data_engine.ledger.database import URL_VARIABLE, LedgerDatabase
from data_engine.ledger.merging import merged
from data_engine.ledger.past import Past
from data_engine.ledger.paths import Paths, claim_hand_written
from data_engine.ledger.rows import (
    Edit,
    chunks,
    put_rows,
    read_files,
    read_some_files,
    row_of,
    rows_among,
    write_files,
    write_notes,
)
from data_engine.model.facts import Decision, File, Told, now_as_sequence
from data_engine.model.facts_json import field_names
from data_engine.storage.locks import BaseLock
from data_engine.storage.names import short_hash


class Saved(NamedTuple):
    """What one transaction, or several, did to a flow's facts."""

    sequence: int
    files: Sequence[File]
    dropped: Sequence[str]
    """The ids of the files that the ledger no longer has."""
    decisions: Sequence[Decision] = ()


class StoredLease(NamedTuple):
    """A run's lease as the ledger has it, with the units whose steps are running."""

    run_id: str
    lease: dict[str, Any]
    in_flight: list[dict[str, Any]]
    started_units: int


class _Known(NamedTuple):
    """A flow's files at one generation. It never changes."""

    generation: int
    by_id: dict[str, File]
    by_key: dict[str, File]

    def after(self, generation: int, files: Sequence[File], dropped: Iterable[str]) -> "_Known":
        by_id, by_key = dict(self.by_id), dict(self.by_key)
        for file_id in (*dropped, *(file.id for file in files)):
            if (old := by_id.pop(file_id, None)) and by_key.get(old.key) is old:
                del by_key[old.key]
        for file in files:
            by_id[file.id] = by_key[file.key] = file
        return _Known(generation, by_id, by_key)


class Ledger:
    def __init__(self, database: LedgerDatabase) -> None:
        self.database, self.paths, self.past = database, Paths(database), Past(database)
        self._known: dict[str, _Known] = {}

    def lock(self, name: str, subject: str) -> BaseLock:
        return self.database.lock(name, subject)

    # Files

    def files(self, flow: str) -> Mapping[str, File]:
        """A flow's files by key. Only those that have changed since the last call are fetched."""
        with self.database.reading() as connection:
            known = self._known[flow] = self._refreshed(connection, flow)
            return known.by_key

    def let_go(self, flow: str) -> None:
        """Free the memory of a flow's files, which `files` keeps for its next call."""
        self._known.pop(flow, None)

    def changes(self, flow: str, after: int, ids: Collection[str]) -> Saved:
        """The files that have changed after a sequence number, and which of `ids` have been dropped."""
        query = sa.select(schema.files.c.id).where(schema.files.c.retired_at.is_(None))
        with self.database.reading() as connection:
            dropped = {*ids} - {row.id for row in rows_among(connection, query, schema.files.c.id, ids)}
            return Saved(_generation(connection, flow), read_files(connection, flow, after), [*dropped])

    def files_named(self, flow: str, keys: Collection[str]) -> list[File]:
        files = schema.files.c
        query = sa.select(files.id, files.retired_at).where(files.flow == flow)
        with self.database.reading() as connection:
            rows = rows_among(connection, query, files.key, keys)
            return read_some_files(connection, [row.id for row in rows if row.retired_at is None])

    def count_files(self, flow: str) -> int:
        with self.database.reading() as connection:
            return connection.scalar(_COUNT, {"flow": flow}) or 0

    def sequence(self, flow: str) -> int:
        """A number that grows whenever one of the flow's facts changes. It follows the clock."""
        with self.database.reading() as connection:
            return _generation(connection, flow)

    def save(
        self,
        flow: str,
        edits: Sequence[Edit],
        *,
        decisions: Sequence[Decision] = (),
        notes: Mapping[str, Any] | None = None,
        as_recovered: bool = False,
    ) -> Saved:
        """Apply each edit to its file as that is now. Recovered files keep their own sequence numbers."""
        ids, applied = [file.id if (file := base or new) else "" for base, new in edits], list[Edit]()
        with self.database.writing() as connection:
            known = self._known.get(flow)
            known = known if known and known.generation == _generation(connection, flow) else None
            by_id = known.by_id if known else {file.id: file for file in read_some_files(connection, ids)}
            generation = _advance(connection, flow)
            for file_id, (base, new) in zip(ids, edits, strict=True):
                now = by_id.get(file_id)
                if base and not now:  # The file has been dropped meanwhile.
                    continue
                if base and new and now:
                    new = merged(base, new, now)
                if new and not as_recovered:
                    new = replace(new, sequence=generation)
                applied.append((now, new))
            write_files(connection, flow, applied, generation)
            claim_hand_written(connection, flow, applied)
            _decide(connection, flow, decisions)
            write_notes(connection, flow, notes or {})
        files = [new for _, new in applied if new]
        dropped = [old.id for old, new in applied if old and not new]
        if known:
            self._known[flow] = known.after(generation, files, dropped)
        return Saved(generation, files, dropped, decisions)

    def hand_over(
        self,
        old: str,
        new: str,
        edits: Sequence[Edit],
        decisions: Sequence[Decision],
        notes: Mapping[str, Any],
    ) -> None:
        """Give all the facts of the flow `old` to the flow `new`, and apply `edits` to the two's files."""
        with self.database.writing() as connection:
            for table in (*schema.OF_FILES, schema.paths):
                connection.execute(table.update().where(table.c.flow == old).values(flow=new))
            for table in (schema.notes, schema.told, schema.leases):
                connection.execute(table.delete().where(table.c.flow == old))
            # Events and receipts under the old name are not about any flow that takes that name later.
            write_notes(connection, old, {"since": _advance(connection, old)})
            generation = _advance(connection, new)
            connection.execute(
                schema.files.update().where(schema.files.c.flow == new).values(generation=generation)
            )
            write_files(connection, new, edits, generation)
            claim_hand_written(connection, new, edits)
            _decide(connection, new, decisions)
            write_notes(connection, new, notes)

    def decisions(self, flow: str, kinds: Collection[str] = ()) -> list[Decision]:
        """The decisions about the flow as a whole, of these kinds or of all, the oldest first."""
        query = _DECISIONS_OF_KINDS if kinds else _DECISIONS
        with self.database.reading() as connection:
            rows = connection.execute(query, {"flow": flow, "kinds": list(kinds)}).mappings()
            return [Decision(**{**row, "subject": row["subject"] or {}}) for row in rows]

    def has_journalled(self, journal: str) -> bool:
        """Whether the hand-written outputs with this id in the journal have been recorded."""
        with self.database.reading() as connection:
            return bool(
                connection.scalar(sa.select(schema.files.c.id).where(schema.files.c.journal == journal))
            )

    def flows_that_have_kept(self) -> set[str]:
        """The flows in which a file was deleted under `on_delete="keep"`."""
        files = schema.files.c
        query = sa.select(files.flow).where(files.on_delete == "keep", files.retired_at.is_(None)).distinct()
        with self.database.reading() as connection:
            return set(connection.scalars(query))

    def _refreshed(self, connection: sa.Connection, flow: str) -> _Known:
        generation, known = _generation(connection, flow), self._known.get(flow)
        if known and known.generation == generation:
            return known
        if known is None or known.generation > generation:
            return _Known(0, {}, {}).after(generation, read_files(connection, flow), ())
        known = known.after(generation, read_files(connection, flow, known.generation), ())
        # A file that has been dropped shows only in the count.
        if len(known.by_id) == connection.scalar(_COUNT, {"flow": flow}):
            return known
        return known.after(generation, [], known.by_id.keys() - {*connection.scalars(_IDS, {"flow": flow})})

    # Leases

    def leases(self, flow: str) -> list[StoredLease]:
        with self.database.reading() as connection:
            rows = connection.execute(schema.leases.select().where(schema.leases.c.flow == flow))
            return [
                StoredLease(row.run_id, json.loads(row.lease), json.loads(row.in_flight), row.started_units)
                for row in rows
            ]

    def set_lease(self, flow: str, run_id: str, lease: Mapping[str, Any] | None) -> None:
        """Store a run's lease. `None` deletes it."""
        table = schema.leases
        with self.database.writing() as connection:
            connection.execute(table.delete().where(table.c.flow == flow, table.c.run_id == run_id))
            if lease is not None:
                row = {"flow": flow, "run_id": run_id, "lease": json.dumps(lease)}
                connection.execute(table.insert(), row | {"in_flight": "[]", "started_units": 0})

    def set_in_flight(self, flow: str, run_id: str, units: Sequence[Mapping[str, Any]], started: int) -> None:
        values = {"f": flow, "r": run_id, "in_flight": json.dumps(units), "started_units": started}
        with self.database.writing(durable=False) as connection:
            connection.execute(_SET_IN_FLIGHT, values)

    # What Dagster has been told

    def told(self, flow: str, keys: Collection[str] | None = None) -> dict[str, Told]:
        table = schema.told
        query = sa.select(table.c.key, *(table.c[name] for name in Told._fields)).where(table.c.flow == flow)
        ids = None if keys is None else map(short_hash, keys)
        with self.database.reading() as connection:
            return {key: Told(*rest) for key, *rest in rows_among(connection, query, table.c.id, ids)}

    def count_told(self, flow: str) -> int:
        with self.database.reading() as connection:
            return connection.scalar(sa.select(sa.func.count()).where(schema.told.c.flow == flow)) or 0

    def set_told(self, flow: str, news: Mapping[str, Told | None]) -> None:
        """`None` is for a file that Dagster knows to be gone."""
        table = schema.told
        for keys in chunks(news):
            rows = [
                {"flow": flow, "id": short_hash(key), "key": key, **told._asdict()}
                for key in keys
                if (told := news[key])
            ]
            with self.database.writing(durable=False) as connection:
                connection.execute(
                    table.delete().where(table.c.flow == flow, table.c.id.in_(map(short_hash, keys)))
                )
                if rows:
                    connection.execute(table.insert(), rows)

    # Notes

    def notes(self, flow: str) -> dict[str, Any]:
        """Small facts about a whole flow by name, such as why it is paused."""
        with self.database.reading() as connection:
            rows = connection.execute(_NOTES, {"flow": flow})
            return {row.name: json.loads(row.value) for row in rows}

    def set_notes(self, flow: str, values: Mapping[str, Any]) -> None:
        """Store these notes and leave the others. A value of `None` deletes its note."""
        with self.database.writing() as connection:
            write_notes(connection, flow, values)

    def note_of_each(self, name: str) -> dict[str, Any]:
        """By flow, one of the notes."""
        with self.database.reading() as connection:
            rows = connection.execute(schema.notes.select().where(schema.notes.c.name == name))
            return {row.flow: json.loads(row.value) for row in rows}


_SET_IN_FLIGHT = schema.leases.update().where(
    schema.leases.c.flow == sa.bindparam("f"), schema.leases.c.run_id == sa.bindparam("r")
)
# Each look asks these many times, and building a query takes longer than running it.
_GENERATION = sa.select(schema.flows.c.generation).where(schema.flows.c.flow == sa.bindparam("flow"))
_IDS = sa.select(schema.files.c.id).where(
    schema.files.c.flow == sa.bindparam("flow"), schema.files.c.retired_at.is_(None)
)
_COUNT = _IDS.with_only_columns(sa.func.count())
_NOTES = schema.notes.select().where(schema.notes.c.flow == sa.bindparam("flow"))
_DECISIONS = (
    sa.select(*(schema.decisions.c[name] for name in field_names(Decision)))
    .where(schema.decisions.c.file == "", schema.decisions.c.flow == sa.bindparam("flow"))
    .order_by(schema.decisions.c.at)
)
_DECISIONS_OF_KINDS = _DECISIONS.where(schema.decisions.c.kind.in_(sa.bindparam("kinds", expanding=True)))
_open: dict[tuple[int, str], Ledger] = {}
_opening = threading.Lock()
_MOST_KEPT_OPEN = 16


def open_ledger(state: Path) -> Ledger:
    """The ledger of the project with this state folder. It is made if there is none."""
    url = os.environ.get(URL_VARIABLE) or sqlite_url(state)
    with _opening:
        # A forked process must not use its parent's connections.
        ledger = _open.pop((os.getpid(), url), None)
        if ledger and not ledger.database.is_current():
            ledger.database.close()
            ledger = None
        ledger = _open[os.getpid(), url] = ledger or Ledger(LedgerDatabase(url, state / "locks"))
        if len(_open) > _MOST_KEPT_OPEN and (oldest := next(iter(_open)))[0] == os.getpid():
            _open.pop(oldest).database.close()
    return ledger


def has_ledger(state: Path) -> bool:
    return bool(os.environ.get(URL_VARIABLE)) or (state / "ledger.sqlite").exists()


def scratch_ledger(folder: Path) -> Ledger:
    """A ledger for work that is not to be remembered. The caller closes its database."""
    return Ledger(LedgerDatabase(sqlite_url(folder), folder / "locks"))


def sqlite_url(folder: Path) -> str:
    return sa.URL.create("sqlite", database=str(folder / "ledger.sqlite")).render_as_string()


def _generation(connection: sa.Connection, flow: str) -> int:
    return connection.scalar(_GENERATION, {"flow": flow}) or 0


def _advance(connection: sa.Connection, flow: str) -> int:
    """The flow's next generation. It follows the clock, so that none repeats after a backup is put back."""
    generation = max(_generation(connection, flow) + 1, now_as_sequence())
    put_rows(connection, schema.flows.c.flow, [{"flow": flow, "generation": generation}])
    return generation


def _decide(connection: sa.Connection, flow: str, decisions: Sequence[Decision]) -> None:
    rows = {one.id: row_of(schema.decisions, one) | {"flow": flow, "file": ""} for one in decisions}
    put_rows(connection, schema.decisions.c.id, list(rows.values()))
