"""Reading and writing the ledger. Each method of `Ledger` is one transaction."""

import json
import os
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import sqlalchemy as sa

from data_engine.ledger import schema
from data_engine.ledger.database import URL_VARIABLE, LedgerDatabase
from data_engine.model.records import Claim, Record
from data_engine.storage.locks import BaseLock
from data_engine.storage.names import short_hash

T = TypeVar("T")
_MOST_PARAMETERS = 900

Phase = Literal["running", "committing"]


class Ownership(NamedTuple):
    """Which unit an output belongs to. The ledger has one for each `Claim` that it has granted."""

    item: str
    flow: str
    key: str
    is_exclusive: bool
    made_by: tuple[str, ...]


class OpenCommit(NamedTuple):
    """A commit that has begun and not ended, with the details needed to roll it back or forward."""

    id: str
    run_id: str
    phase: Phase
    details: dict[str, Any]


class StoredLease(NamedTuple):
    """A run's lease as the ledger has it, with the units whose steps are running."""

    run_id: str
    lease: dict[str, Any]
    in_flight: list[dict[str, Any]]
    started_units: int


class Ledger:
    def __init__(self, database: LedgerDatabase) -> None:
        self.database = database
        self._cached: dict[str, tuple[int, dict[str, Record]]] = {}
        self._caching = threading.Lock()

    def lock(self, name: str, subject: str) -> BaseLock:
        return self.database.lock(name, subject)

    # Records

    def flows(self) -> list[str]:
        with self.database.reading() as connection:
            return sorted(connection.scalars(sa.select(schema.flows.c.flow)))

    def records(self, flow: str, keys: Collection[str] | None = None) -> Mapping[str, Record]:
        """All of a flow's records, or those of `keys`. The result never changes afterwards."""
        with self.database.reading() as connection:
            if keys is not None:
                return _records_of(connection, flow, keys)
            with self._caching:
                self._cached[flow] = _refreshed(connection, flow, *self._cached.get(flow, (-1, {})))
                return self._cached[flow][1]

    def generation(self, flow: str) -> int:
        """A number that changes whenever one of the flow's records does."""
        with self.database.reading() as connection:
            return _generation(connection, flow)

    def last_saved(self, flow: str) -> float:
        """A time that is later than all of the flow's records."""
        return (self.generation(flow) + 1) / 1e6

    def save(self, flow: str, records: Sequence[Record], *, report: bool = True, commit: str = "") -> None:
        """Store records, and end the commit that made them. With `report`, Dagster is to be told of them."""
        with self.database.writing() as connection:
            _save(connection, flow, records, report)
            if commit:
                connection.execute(schema.commits.delete().where(schema.commits.c.id == commit))

    def mark_wiped(self, flow: str, before: float) -> None:
        """Make due what was recorded before a wipe. No output and no ownership is forgotten."""
        with self.database.writing() as connection:
            found = _refreshed(connection, flow, -1, {})[1].values()
            _save(connection, flow, [replace(one, wiped=True) for one in found if one.at < before], False)

    def hand_over(self, old: str, new: str, records: Sequence[Record]) -> None:
        """Forget the flow `old`, and store `records` for the flow `new`, in one transaction."""
        with self.database.writing() as connection:
            for table in schema.metadata.sorted_tables:
                if "flow" in table.c:
                    connection.execute(table.delete().where(table.c.flow == old))
            if new:
                _save(connection, new, records, True)

    # Who owns which output

    def owners(self, items: Collection[str], *, any_case: bool = False) -> list[Ownership]:
        """Who owns each of these outputs. With `any_case`, names that differ only in case match too."""
        with self.database.reading() as connection:
            return _owners(connection, items, any_case)

    def items_of(self, flow: str) -> set[str]:
        """Every output that a flow owns."""
        query = sa.select(schema.owners.c.item).where(schema.owners.c.flow == flow)
        with self.database.reading() as connection:
            return set(map(json.loads, connection.scalars(query)))

    # Commits

    def open_commit(self, flow: str, commit: OpenCommit, records: Sequence[Record] = ()) -> None:
        """Note a commit's phase and details, and give its records the outputs that they claim."""
        table = schema.commits
        with self.database.writing() as connection:
            connection.execute(table.delete().where(table.c.id == commit.id))
            row = commit._asdict() | {"flow": flow, "details": json.dumps(commit.details)}
            connection.execute(table.insert(), row)
            _claim(connection, flow, records)

    def drop_commit(self, flow: str, commit: str, keys: Collection[str]) -> None:
        """End a commit that came to nothing, and take back what its units claimed."""
        with self.database.writing() as connection:
            connection.execute(schema.commits.delete().where(schema.commits.c.id == commit))
            _delete_units(connection, schema.owners, flow, keys)
            _claim(connection, flow, list(_records_of(connection, flow, keys).values()))

    def open_commits(self, flow: str) -> list[OpenCommit]:
        with self.database.reading() as connection:
            rows = connection.execute(schema.commits.select().where(schema.commits.c.flow == flow))
            return [OpenCommit(row.id, row.run_id, row.phase, json.loads(row.details)) for row in rows]

    def is_committing(self, commit: str) -> bool:
        query = sa.select(schema.commits.c.phase).where(schema.commits.c.id == commit)
        with self.database.reading() as connection:
            return bool(connection.scalar(query) == "committing")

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

    # News for Dagster

    def unreported(self, flow: str, limit: int | None = None) -> list[Record]:
        """The records that Dagster has not been told of, the oldest first."""
        table = schema.unreported
        query = sa.select(table.c.record).where(table.c.flow == flow).order_by(table.c.at).limit(limit)
        with self.database.reading() as connection:
            return [Record.from_json(json.loads(text)) for text in connection.scalars(query)]

    def mark_reported(self, flow: str, records: Sequence[Record]) -> None:
        """Note that Dagster has these records. A newer record of the same unit stays unreported."""
        table = schema.unreported
        told = table.c.flow == flow, table.c.key == sa.bindparam("k"), table.c.at <= sa.bindparam("a")
        if records:
            with self.database.writing(durable=False) as connection:
                connection.execute(
                    table.delete().where(*told), [{"k": _key(r.key), "a": r.at} for r in records]
                )

    # Notes

    def notes(self, flow: str) -> dict[str, Any]:
        """Small facts about a whole flow by name, such as why it is paused."""
        with self.database.reading() as connection:
            rows = connection.execute(schema.notes.select().where(schema.notes.c.flow == flow))
            return {row.name: json.loads(row.value) for row in rows}

    def set_notes(self, flow: str, values: Mapping[str, Any]) -> None:
        """Store these notes and leave the others. A value of `None` deletes its note."""
        table = schema.notes
        rows = [{"flow": flow, "name": n, "value": json.dumps(v)} for n, v in values.items() if v is not None]
        with self.database.writing() as connection:
            connection.execute(table.delete().where(table.c.flow == flow, table.c.name.in_(list(values))))
            if rows:
                connection.execute(table.insert(), rows)


_SET_IN_FLIGHT = schema.leases.update().where(
    schema.leases.c.flow == sa.bindparam("f"), schema.leases.c.run_id == sa.bindparam("r")
)
_open: dict[tuple[int, str], Ledger] = {}
_opening = threading.Lock()
_MOST_KEPT_OPEN = 16


def open_ledger(project: Path) -> Ledger:
    """The ledger of the workspaces in `project`. It is made if there is none."""
    url = os.environ.get(URL_VARIABLE) or sqlite_url(project / ".state")
    with _opening:
        # A forked process must not use its parent's connections.
        ledger = _open.pop((os.getpid(), url), None)
        if ledger and not ledger.database.is_current():
            ledger.database.close()
            ledger = None
        ledger = _open[os.getpid(), url] = ledger or Ledger(LedgerDatabase(url, project / ".state" / "locks"))
        if len(_open) > _MOST_KEPT_OPEN and (oldest := next(iter(_open)))[0] == os.getpid():
            _open.pop(oldest).database.close()
    return ledger


def scratch_ledger(folder: Path) -> Ledger:
    """A ledger for work that is not to be remembered. The caller closes its database."""
    return Ledger(LedgerDatabase(sqlite_url(folder), folder / "locks"))


def sqlite_url(folder: Path) -> str:
    return sa.URL.create("sqlite", database=str(folder / "ledger.sqlite")).render_as_string()


def _key(key: str) -> str:
    """A key as the tables index it. It is hashed if it may be invalid text, or too long for an index."""
    return key if key.isascii() and len(key) < 500 else f"/{short_hash(key)}"


def _chunks(items: Iterable[T]) -> Iterator[list[T]]:
    listed = list(items)
    return (listed[start : start + _MOST_PARAMETERS] for start in range(0, len(listed), _MOST_PARAMETERS))


def _parsed(texts: Iterable[str]) -> dict[str, Record]:
    return {record.key: record for record in map(Record.from_json, map(json.loads, texts))}


def _records_of(connection: sa.Connection, flow: str, keys: Collection[str]) -> dict[str, Record]:
    table = schema.records
    found: dict[str, Record] = {}
    for chunk in _chunks(map(_key, keys)):
        query = sa.select(table.c.record).where(table.c.flow == flow, table.c.key.in_(chunk))
        found |= _parsed(connection.scalars(query))
    return found


def _generation(connection: sa.Connection, flow: str) -> int:
    return connection.scalar(sa.select(schema.flows.c.generation).where(schema.flows.c.flow == flow)) or 0


def _refreshed(
    connection: sa.Connection, flow: str, known: int, records: dict[str, Record]
) -> tuple[int, dict[str, Record]]:
    """The flow's generation and records, given those of an earlier generation."""
    table = schema.records
    generation = _generation(connection, flow)
    if generation == known:
        return known, records
    if generation < known:
        known, records = -1, {}
    newer = sa.select(table.c.record).where(table.c.flow == flow, table.c.generation > known)
    records = records | _parsed(connection.scalars(newer))
    if len(records) != connection.scalar(sa.select(sa.func.count()).where(table.c.flow == flow)):
        there = set(connection.scalars(sa.select(table.c.key).where(table.c.flow == flow)))
        records = {key: record for key, record in records.items() if _key(key) in there}
    return generation, records


def _save(connection: sa.Connection, flow: str, records: Sequence[Record], report: bool) -> None:
    """Replace these units' records and claims, and advance the flow's generation."""
    flows = schema.flows
    # The generation follows the clock, so that it does not repeat after a backup has been put back.
    generation = max(_generation(connection, flow) + 1, time.time_ns() // 1000)
    connection.execute(flows.delete().where(flows.c.flow == flow))
    connection.execute(flows.insert(), {"flow": flow, "generation": generation})

    latest = {record.key: record for record in records}
    rows = [
        {
            "flow": flow,
            "key": _key(key),
            "generation": generation,
            "at": one.at,
            "record": json.dumps(one.to_json()),
        }
        for key, one in latest.items()
    ]
    for table in (schema.records, schema.owners, *([schema.unreported] if report else [])):
        _delete_units(connection, table, flow, latest)
    if staying := [row for row, one in zip(rows, latest.values(), strict=True) if one.outcome != "gone"]:
        connection.execute(schema.records.insert(), staying)
    if report and rows:
        connection.execute(schema.unreported.insert(), rows)
    _claim(connection, flow, list(latest.values()))


def _delete_units(connection: sa.Connection, table: sa.Table, flow: str, keys: Collection[str]) -> None:
    spell = json.dumps if table is schema.owners else _key
    for chunk in _chunks(map(spell, keys)):
        connection.execute(table.delete().where(table.c.flow == flow, table.c.key.in_(chunk)))


def _claim(connection: sa.Connection, flow: str, records: Sequence[Record]) -> None:
    """Grant the records' claims. An owned output changes hands only if its owner no longer gives it."""
    wanted: dict[str, tuple[Claim, Record]] = {}
    for record in records:
        for claim in record.claims():
            if claim.is_exclusive or claim.item not in wanted:
                wanted[claim.item] = claim, record
    table, yielding = schema.owners, []
    for owner in _owners(connection, wanted, False):
        if wanted[owner.item][0].is_exclusive and not owner.is_exclusive:
            yielding.append(json.dumps(owner.item))
        else:
            del wanted[owner.item]
    for chunk in _chunks(yielding):
        connection.execute(table.delete().where(table.c.item.in_(chunk)))
    rows = [
        {
            "item": json.dumps(item),
            "folded_item": json.dumps(item.casefold()),
            "flow": flow,
            "key": json.dumps(record.key),
            "is_exclusive": claim.is_exclusive,
            "made_by": json.dumps(record.made_by),
        }
        for item, (claim, record) in wanted.items()
    ]
    if rows:
        connection.execute(table.insert(), rows)


def _owners(connection: sa.Connection, items: Collection[str], any_case: bool) -> list[Ownership]:
    column = schema.owners.c.folded_item if any_case else schema.owners.c.item
    return [
        Ownership(
            json.loads(row.item),
            row.flow,
            json.loads(row.key),
            row.is_exclusive,
            tuple(json.loads(row.made_by)),
        )
        for chunk in _chunks(json.dumps(item.casefold() if any_case else item) for item in items)
        for row in connection.execute(schema.owners.select().where(column.in_(chunk)))
    ]
