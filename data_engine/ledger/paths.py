"""Which flow and file each path in a mirror belongs to."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from data_engine.ledger.database import LedgerDatabase
from data_engine.ledger.rows import Edit, chunks, put_rows, rows_among
from data_engine.ledger.schema import paths
from data_engine.model.facts import File
from data_engine.model.receipts import Receipt


class Owner(NamedTuple):
    path: str
    flow: str
    file: str
    """The file's id, if the output is hand-written."""
    key: str
    is_exclusive: bool
    """False for an output that its file no longer gives, which another may take over."""
    made_by: Sequence[str] | None


class Paths:
    def __init__(self, database: LedgerDatabase) -> None:
        self._database = database

    def owners(self, wanted: Collection[str], *, any_case: bool = False) -> list[Owner]:
        """With `any_case`, paths that differ only in case match too."""
        if not wanted:
            return []
        with self._database.reading() as connection:
            if any_case:
                return _owners(connection, paths.c.folded, [path.casefold() for path in wanted])
            return _owners(connection, paths.c.path, wanted)

    def hand_written_by_others(self, flow: str) -> list[Owner]:
        query = _OWNERS.where(paths.c.flow != flow, paths.c.file != "", paths.c.is_exclusive)
        with self._database.reading() as connection:
            return [Owner(*row) for row in connection.execute(query)]

    def receipts(self, flow: str, among: Collection[str] | None = None) -> dict[str, Receipt]:
        """By path, the flow's declared Parquet files as they were last seen."""
        query = sa.select(paths.c.path, paths.c.receipt).where(paths.c.flow == flow, paths.c.file == "")
        with self._database.reading() as connection:
            return {path: _parsed(text) for path, text in rows_among(connection, query, paths.c.path, among)}

    def set_receipts(
        self, flow: str, seen: Mapping[str, tuple[Receipt, Sequence[str]]], gone: Collection[str]
    ) -> None:
        """Note declared files, each with the flows that it came through, and drop those that are `gone`."""
        rows = [
            _row(Owner(path, flow, "", receipt.of.key, True, made_by), json.dumps(receipt.to_json()))
            for path, (receipt, made_by) in seen.items()
        ]
        with self._database.writing(durable=False) as connection:
            for some in chunks(gone):
                connection.execute(paths.delete().where(paths.c.path.in_(some), paths.c.file == ""))
            put_rows(connection, paths.c.path, rows)


def claim_hand_written(connection: sa.Connection, flow: str, edits: Sequence[Edit]) -> None:
    """Bring the owners up to date with the files' own hand-written outputs."""
    changes = [(was, now) for old, new in edits if (was := _claims(flow, old)) != (now := _claims(flow, new))]
    for was, _ in changes:
        for some in chunks(was):
            mine = paths.c.path.in_([one.path for one in some]) & (paths.c.file == some[0].file)
            connection.execute(paths.delete().where(mine))
    claims = [claim for _, now in changes for claim in now]
    owned = _owners(connection, paths.c.path, [claim.path for claim in claims if not claim.is_exclusive])
    taken = {owner.path for owner in owned}
    granted = {one.path: one for one in sorted(claims, key=lambda one: one.is_exclusive)}
    rows = [_row(one, None) for one in granted.values() if one.is_exclusive or one.path not in taken]
    put_rows(connection, paths.c.path, rows)


_OWNERS = sa.select(*(paths.c[name] for name in Owner._fields))


def _claims(flow: str, file: File | None) -> list[Owner]:
    if file is None or not file.written:
        return []
    is_there, made_by = bool(file.counted) or not file.gone_at, file.latest and file.latest.made_by
    return [
        Owner(one.path, flow, file.id, file.key, is_there and one.is_current, made_by or ())
        for one in file.written
        if one.kind == "own"
    ]


def _owners(connection: sa.Connection, column: sa.Column[Any], wanted: Collection[str]) -> list[Owner]:
    return [Owner(*row) for row in rows_among(connection, _OWNERS, column, wanted)]


def _row(owner: Owner, receipt: str | None) -> dict[str, Any]:
    return owner._asdict() | {"folded": owner.path.casefold(), "receipt": receipt}


@lru_cache(maxsize=65536)
def _parsed(text: str) -> Receipt:
    return Receipt.from_json(json.loads(text))
