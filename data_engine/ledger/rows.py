"""Turning a `File` into rows of the ledger's tables, and back."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import sqlalchemy as sa

from data_engine.ledger import schema
from data_engine.model.facts import Decision, File, HandFile, Result, Setback, Success, Version, new_id
from data_engine.model.facts_json import columns_from_json, field_names, names_in

T = TypeVar("T")
Edit = tuple[File | None, File | None]
"""A file's facts before and after a change. `None` stands for a file that the ledger does not have."""

Condition = Callable[[sa.Table], sa.ColumnElement[bool]]

_MOST_PARAMETERS = 900
_CHANGED = sa.select(schema.files.c.id).where(
    schema.files.c.flow == sa.bindparam("flow"), schema.files.c.generation > sa.bindparam("after")
)


def chunks(items: Iterable[T], size: int = _MOST_PARAMETERS) -> Iterator[list[T]]:
    listed = list(items)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def rows_among(
    connection: sa.Connection, query: sa.Select[Any], column: sa.Column[Any], values: Iterable[str] | None
) -> Iterator[Any]:
    """The query's rows that have one of these values in `column`, or with `None` all of its rows."""
    if values is None:
        yield from connection.execute(query)
    for some in chunks(values or ()):
        yield from connection.execute(_narrowed(query, column), {"among": some})


@lru_cache(maxsize=16)  # For a few values, building a query takes longer than running it.
def _narrowed(query: sa.Select[Any], column: sa.Column[Any]) -> sa.Select[Any]:
    return query.where(column.in_(sa.bindparam("among")))


def put_rows(connection: sa.Connection, key: sa.Column[Any], rows: Sequence[dict[str, Any]]) -> None:
    """Add the rows to the table that has the column `key`, each in the place of any with the same key."""
    for some in chunks(rows):
        connection.execute(key.table.delete().where(key.in_([row[key.name] for row in some])))
        connection.execute(key.table.insert(), some)


def write_notes(connection: sa.Connection, flow: str, values: Mapping[str, Any]) -> None:
    """A value of `None` deletes its note."""
    table = schema.notes
    if values:
        connection.execute(table.delete().where(table.c.flow == flow, table.c.name.in_(list(values))))
    texts = {name: json.dumps(value) for name, value in values.items() if value is not None}
    if rows := [{"flow": flow, "name": name, "value": text} for name, text in texts.items()]:
        connection.execute(table.insert(), rows)


def write_files(connection: sa.Connection, flow: str, edits: Sequence[Edit], generation: int) -> None:
    """Add the facts that are new, and retire those that the files no longer have."""
    added: dict[sa.Table, list[dict[str, Any]]] = defaultdict(list)
    retired: dict[sa.Table, list[str]] = defaultdict(list)
    now, no_longer_counting = time.time(), []
    for old, new in edits:
        before, after = facts_of(old), facts_of(new)
        for table, fact_id in before.keys() - after.keys():
            retired[table].append(fact_id)
        for (table, fact_id), (fact, more) in after.items():
            if new and before.get((table, fact_id), (None,))[0] != fact:
                common = {"id": fact_id, "flow": flow, "file": new.id, "generation": generation}
                added[table].append(row_of(table, fact) | common | more)
        if _span_of(old) != _span_of(new):
            if old and old.counted:
                no_longer_counting.append(old.id)
            if new and new.counted:
                span = {"id": new_id(), "flow": flow, "file": new.id, "success": new.counted, "key": new.key}
                added[schema.spans].append(span | {"since": now})
    for some in chunks(no_longer_counting):
        is_open = schema.spans.c.file.in_(some) & schema.spans.c.retired_at.is_(None)
        connection.execute(schema.spans.update().where(is_open).values(retired_at=now))
    for table, ids in retired.items():
        for some in chunks(ids):
            connection.execute(table.update().where(table.c.id.in_(some)).values(retired_at=now))
    for table, rows in added.items():
        put_rows(connection, table.c.id, rows)


def row_of(table: sa.Table, fact: Any) -> dict[str, Any]:
    names = () if isinstance(fact, str) else names_in(fact)
    return {name: getattr(fact, name) for name in names if name in table.c}


def read_files(connection: sa.Connection, flow: str, after: int | None = None) -> list[File]:
    """A flow's files, or those that have changed after a generation."""
    if after is None:
        return read_files_where(connection, _is_of_the_flow, flow=flow)
    return read_some_files(connection, connection.scalars(_CHANGED, {"flow": flow, "after": after}))


def read_some_files(connection: sa.Connection, ids: Iterable[str]) -> list[File]:
    return [file for some in chunks(ids) for file in read_files_where(connection, _is_of_the_files, ids=some)]


def read_files_where(connection: sa.Connection, is_wanted: Condition, **parameters: object) -> list[File]:
    """The files that are made of the wanted rows of each table."""

    def by_file(table: sa.Table, kind: Any, owner: str = "file") -> dict[str, list[dict[str, Any]]]:
        names, query = _query(table, kind, owner, is_wanted)
        found = defaultdict(list)
        for owner_id, *values in connection.execute(query, parameters).all():
            found[owner_id].append({n: v for n, v in zip(names, values, strict=True) if v is not None})
        return found

    versions, successes = by_file(schema.versions, Version), by_file(schema.successes, Success)
    setbacks, decisions = by_file(schema.setbacks, Setback), by_file(schema.decisions, Decision)
    results = by_file(schema.results, Result, "success")

    def success(row: dict[str, Any]) -> Success:
        made = (Result(**_frozen(one, "table", "match")) for one in results.get(row["id"], ()))
        return Success(**_frozen(row, "made_by", "notes"), results=tuple(made))

    return [
        File(
            **{**row, "written": tuple(HandFile(*one) for one in row.get("written", ()))},
            version=Version(**versions[file_id][-1]),
            successes=tuple(map(success, successes.get(file_id, ()))),
            setbacks=tuple(Setback(**one) for one in setbacks.get(file_id, ())),
            decisions=tuple(Decision(**one) for one in decisions.get(file_id, ())),
        )
        for file_id, [row] in by_file(schema.files, File).items()
    ]


def _is_of_the_flow(table: sa.Table) -> sa.ColumnElement[bool]:
    return (table.c.flow == sa.bindparam("flow")) & table.c.retired_at.is_(None)


def _is_of_the_files(table: sa.Table) -> sa.ColumnElement[bool]:
    return table.c.file.in_(sa.bindparam("ids", expanding=True)) & table.c.retired_at.is_(None)


@lru_cache(maxsize=64)  # For a few files, building a query takes longer than running it.
def _query(table: sa.Table, kind: Any, owner: str, is_wanted: Condition) -> tuple[list[str], sa.Executable]:
    names = [name for name in field_names(kind) if name in table.c]
    query = sa.select(table.c[owner].label("owner"), *(table.c[name] for name in names))
    order = table.c.get("at", table.c.get("seen_at", table.c.id))
    return names, query.where(is_wanted(table)).order_by(order)


def _frozen(row: dict[str, Any], *lists: str) -> dict[str, Any]:
    frozen: dict[str, Any] = {name: tuple(row[name]) for name in lists if name in row}
    return row | frozen | ({"columns": columns_from_json(row["columns"])} if "columns" in row else {})


def facts_of(file: File | None) -> dict[tuple[sa.Table, str], tuple[Any, dict[str, str]]]:
    """By table and row id, each of a file's facts, with the columns that are not among its fields."""
    if file is None:
        return {}
    facts: dict[tuple[sa.Table, str], tuple[Any, dict[str, str]]] = {
        (schema.files, file.id): (file, {}),
        (schema.versions, file.version.id): (file.version, {}),
    }
    for success in file.successes:
        facts[schema.successes, success.id] = success, {}
        for number, result in enumerate(success.results):
            facts[schema.results, f"{success.id} {number:06}"] = result, {"success": success.id}
    facts |= {(schema.setbacks, f"{file.id} {one.stage}"): (one, {}) for one in file.setbacks}
    facts |= {(schema.decisions, one.id): (one, {}) for one in file.decisions}
    return facts | {
        (schema.needs, f"{file.id} {name}"): (name, {"name": name}) for name in file.stored_names()
    }


def _span_of(file: File | None) -> tuple[str, str] | None:
    return (file.counted, file.key) if file and file.counted else None
