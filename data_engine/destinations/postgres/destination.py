"""The destination for tables in Postgres.

Receipts are rows of `_data_engine.receipts`, and are written in the same transaction as the table's rows.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl
import psycopg

from data_engine.destinations.postgres import hand_edits
from data_engine.destinations.shared import table_rows
from data_engine.destinations.shared.sql.output_table import OutputTable
from data_engine.destinations.shared.sql.receipt_table import SCHEMA, ReceiptTable
from data_engine.errors import DataError, UnavailableError
from data_engine.model.address import Address
from data_engine.model.receipts import Location, Receipt, table_in
from data_engine.model.seams import Staged
from data_engine.storage.locks import lock_timeout
from data_engine.storage.postgres import types
from data_engine.storage.postgres.connection import connect, what_the_server_said
from data_engine.storage.postgres.session import PostgresSession
from data_engine.storage.postgres.table import PostgresTable, take_advisory_lock
from data_engine.storage.sql_table import BOOKKEEPING, split_name

_PAUSING_STATES = ("08", "25", "28", "3D", "40", "42501", "53", "55", "57", "58", "XX")
"""The SQLSTATE classes that no file is to blame for: connections, rights, deadlocks, locks, a full disk."""

_receipt_cache: dict[tuple[Address, str], tuple[object, list[Receipt]]] = {}
"""Each table's receipts, kept until the table changes, so that an idle look need not read them."""


class PostgresDestination:
    def __init__(self, location: Location, address: Address) -> None:
        self._location, self._address = location, address

    def stage(self, receipt: Receipt, frame: pl.DataFrame) -> Staged:
        if any(len(part.encode()) > types.LONGEST_NAME for part in split_name(receipt.name)):
            raise DataError(
                f'"{receipt.name}" cannot name a table: Postgres allows only 63 bytes. Shorten it.'
            )
        staged = table_rows.stage_rows(receipt, frame)
        return replace(staged, payload=types.storable(staged.payload, f'table "{receipt.name}"'))

    @contextmanager
    def publish(self, staged: Sequence[Staged], remove: Sequence[Receipt]) -> Iterator[Sequence[Receipt]]:
        changes = table_rows.by_table(staged, remove)
        with self._session(patience=5 * lock_timeout()) as session:
            self._set_up(session)
            self._begin(session, "ISOLATION LEVEL READ COMMITTED", lock_timeout())
            # By default the planner assumes a spinning disk, and would scan a large table for a few keys.
            session.run(f"SET LOCAL {hand_edits.IS_WRITING} = 'on'; SET LOCAL random_page_cost = 1.1")
            for name, _, _ in changes:
                take_advisory_lock(session, f"table {table_in(self._location, name)}")
            for name, new, old in changes:
                table = self._table(session, name)
                was_unedited = hand_edits.is_unedited(table)
                table.change(new, old)
                if table.parts and not (was_unedited and hand_edits.is_unedited(table)):
                    hand_edits.track(table)
            session.run("SET CONSTRAINTS ALL IMMEDIATE")
            yield [item.receipt for item in staged]
            session.run("COMMIT")

    def discard_drafts(self, receipts: Sequence[Receipt]) -> None:
        """Postgres rolls back an unfinished transaction by itself."""

    def receipts(self, expected: Sequence[Receipt], *, others: bool) -> list[Receipt] | None:
        wanted, found = {receipt.slot[1] for receipt in expected}, []
        with self._session() as session:
            states = hand_edits.states(session) if self._is_set_up(session) else {}
            for name, state in states.items():
                if not (others or name in wanted):
                    continue
                cached = _receipt_cache.get((self._address, name))
                if state is None or cached is None or cached[0] != state:
                    try:
                        with self._snapshot(session, name, patience=1) as table:
                            state = state if hand_edits.is_tracked(table) else None
                            cached = _receipt_cache[self._address, name] = (
                                state,
                                table.receipts(hand_edits.is_unedited),
                            )
                    except psycopg.errors.LockNotAvailable:
                        return None
                found += cached[1]
        return found

    def read(self, receipts: Sequence[Receipt], folder: Path, *, every_row: bool = False) -> pl.LazyFrame:
        with (
            self._session(patience=5 * lock_timeout()) as session,
            self._snapshot(session, receipts[0].name, lock_timeout()) as table,
        ):
            return table.read(receipts, folder, every_row=every_row)

    def shape(self, name: str) -> str:
        with self._session() as session:
            return " ".join(f"{column} {kind}" for column, kind in _stored(session, name).columns.items())

    def row_count(self, name: str) -> int:
        with self._session() as session:
            table = _stored(session, name)
            return int(session.run(f"SELECT count(*) FROM {table.sql}")[0][0]) if table.columns else 0

    def probe(self) -> None:
        with self._session() as session:
            if session.run("SHOW transaction_read_only") == [("on",)]:
                raise UnavailableError(f"{self._address} is read-only just now.")

    def _table(self, session: PostgresSession, name: str) -> OutputTable:
        receipts = ReceiptTable(PostgresTable(session, BOOKKEEPING, "receipts"), self._location)
        return OutputTable(_stored(session, name), name, receipts)

    def _is_set_up(self, session: PostgresSession) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE schemaname = $1 AND tablename = 'receipts'"
        return bool(session.run(query, BOOKKEEPING))

    def _set_up(self, session: PostgresSession) -> None:
        if self._is_set_up(session):
            return
        self._begin(session, "ISOLATION LEVEL READ COMMITTED", lock_timeout())
        take_advisory_lock(session, "set up")
        if not self._is_set_up(session):
            receipts = PostgresTable(session, BOOKKEEPING, "receipts")
            receipts.append(pl.DataFrame(schema=SCHEMA))
            receipts.ensure_index(["table_name"])
            session.run(f"ALTER TABLE {receipts.sql} ADD PRIMARY KEY (slot); {hand_edits.SET_UP}")
        session.run("COMMIT")

    def _begin(self, session: PostgresSession, how: str, patience: float) -> None:
        """Begin a transaction. The keep-alives let the server free the locks of a machine that has died."""
        session.run(
            f"BEGIN {how}; SET LOCAL lock_timeout = {max(1, int(patience * 1000))}; "
            "SET LOCAL TimeZone = 'UTC'; "
            "SET LOCAL jit = off; SET LOCAL extra_float_digits = 1; SET LOCAL tcp_keepalives_idle = 30; "
            "SET LOCAL tcp_keepalives_interval = 10; SET LOCAL tcp_keepalives_count = 3"
        )

    @contextmanager
    def _snapshot(self, session: PostgresSession, name: str, patience: float) -> Iterator[OutputTable]:
        """The table in a read-only transaction.

        It is locked before the first query takes the snapshot. Widening a column rewrites the table, which
        would then look empty to a snapshot from before.
        """
        stored = _stored(session, name)
        self._begin(session, "ISOLATION LEVEL REPEATABLE READ, READ ONLY", patience)
        if stored.columns:
            session.run(f"LOCK TABLE {stored.sql} IN ACCESS SHARE MODE")
        yield self._table(session, name)
        session.run("COMMIT")

    @contextmanager
    def _session(self, patience: float | None = None) -> Iterator[PostgresSession]:
        """Closing the connection rolls back whatever was not committed."""
        try:
            with closing(connect(self._address.url, autocommit=True)) as connection:
                connection.patience = patience
                yield PostgresSession(connection, str(self._address))
        except psycopg.Error as error:
            said = what_the_server_said(error)
            if isinstance(error, psycopg.DataError) or not (error.sqlstate or "08").startswith(
                _PAUSING_STATES
            ):
                raise DataError(
                    f"{self._address} refused the rows, and is unchanged. Postgres said: {said}."
                ) from None
            raise UnavailableError(
                f"{self._address} cannot be used ({said}). Check the server, the login and its rights."
            ) from None


def _stored(session: PostgresSession, name: str) -> PostgresTable:
    return PostgresTable(session, *split_name(name, "public"))
