"""The destination for tables in Postgres.

Receipts are rows of `_data_engine.receipts`, and are written in the same transaction as the table's rows.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager

import polars as pl
import psycopg

from data_engine.destinations.postgres import hand_edits
from data_engine.destinations.shared.output_table import OutputTable
from data_engine.destinations.shared.receipt_table import SCHEMA
from data_engine.errors import BusyError, DataError, UnavailableError, outage_class
from data_engine.model.address import Address
from data_engine.model.receipts import Output, Receipt, Tally
from data_engine.model.seams import Change, Limits
from data_engine.storage.locks import lock_timeout
from data_engine.storage.postgres import types
from data_engine.storage.postgres.connection import WHAT_TO_GRANT, connect, what_the_server_said
from data_engine.storage.postgres.session import PostgresSession
from data_engine.storage.postgres.table import PostgresTable, take_advisory_lock
from data_engine.storage.sql_table import BOOKKEEPING, split_name

_PAUSING_STATES = ("08", "25", "28", "3D", "40", "42501", "53", "55", "57", "58", "XX")
"""The SQLSTATE classes that no file is to blame for: connections, rights, deadlocks, locks, a full disk."""

_receipt_cache: dict[tuple[Address, str], tuple[object, dict[str, Receipt]]] = {}
"""Each table's receipts, kept until the table changes, so that an idle look need not read them."""


class PostgresDestination:
    limits = Limits(longest_name=63, reserved_names=types.SYSTEM_COLUMNS, exactly=types.storable)

    def __init__(self, address: Address) -> None:
        self._address = address

    def receipts(self, output: Output) -> dict[str, Receipt]:
        with self.session() as session:
            if not self._is_set_up(session):
                return {}
            state = hand_edits.state_of(session, output.id)
            cached = _receipt_cache.get((self._address, output.id))
            if state is None or cached is None or cached[0] != state:
                with self._looking_at(session, output) as table:
                    found = table.recorded()
                    found = found if hand_edits.is_unedited(table) else table.counted(found)
                    cached = state if hand_edits.is_tracked(table) else None, found
                _receipt_cache[self._address, output.id] = cached
            return cached[1]

    def receipts_of(
        self, output: Output, flow: str, keys: Collection[str], others: Tally
    ) -> dict[str, Receipt] | None:
        """The receipts of these files, or `None` unless the rest of the table adds up to `others`."""
        with self.session() as session:
            if not self._is_set_up(session):
                return None
            with self._looking_at(session, output) as table:
                return table.recorded_of(flow, keys, others) if hand_edits.is_unedited(table) else None

    def apply(self, output: Output, change: Change) -> None:
        with self.session(patience=5 * lock_timeout()) as session:
            self._set_up(session)
            self._begin(session, "ISOLATION LEVEL READ COMMITTED", lock_timeout())
            # By default the planner assumes a spinning disk, and would scan a large table for a few keys.
            session.run(f"SET LOCAL {hand_edits.IS_WRITING} = 'on'; SET LOCAL random_page_cost = 1.1")
            take_advisory_lock(session, f"table {output.id}")
            table = _table(session, output)
            if session.run("SELECT 1 FROM pg_publication LIMIT 1"):
                PostgresTable(session, *split_name(output.table, "public")).allow_publishing()
                PostgresTable(session, BOOKKEEPING, "edits").allow_publishing()
            was_unedited = hand_edits.is_unedited(table)
            table.apply(change, self.limits)
            if table.stored.columns and not (was_unedited and hand_edits.is_unedited(table)):
                hand_edits.track(table)
            session.run("COMMIT")

    def rows(self, output: Output, receipts: Sequence[Receipt]) -> pl.LazyFrame:
        with (
            self.session(patience=5 * lock_timeout()) as session,
            self._snapshot(session, output, lock_timeout()) as table,
        ):
            return table.rows(receipts)

    def probe(self) -> None:
        with self.session() as session:
            if session.run("SHOW transaction_read_only") == [("on",)]:
                raise UnavailableError(f"{self._address} is read-only just now.")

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
    def _looking_at(self, session: PostgresSession, output: Output) -> Iterator[OutputTable]:
        try:
            with self._snapshot(session, output, patience=1) as table:
                yield table
        except psycopg.errors.LockNotAvailable:
            raise BusyError(f"{output} is being changed.") from None

    @contextmanager
    def _snapshot(self, session: PostgresSession, output: Output, patience: float) -> Iterator[OutputTable]:
        """The table in a read-only transaction.

        It is locked before the first query takes the snapshot. Widening a column rewrites the table, which
        would then look empty to a snapshot from before.
        """
        stored = _table(session, output).stored
        self._begin(session, "ISOLATION LEVEL REPEATABLE READ, READ ONLY", patience)
        if stored.columns:
            session.run(f"LOCK TABLE {stored.sql} IN ACCESS SHARE MODE")
        yield _table(session, output)
        session.run("COMMIT")

    @contextmanager
    def session(self, patience: float | None = None) -> Iterator[PostgresSession]:
        """Closing the connection rolls back whatever was not committed."""
        try:
            with closing(connect(self._address.url, autocommit=True)) as connection:
                connection.patience = patience
                yield PostgresSession(connection, str(self._address))
        except psycopg.Error as error:
            said = what_the_server_said(error)
            is_outage = (error.sqlstate or "08").startswith(_PAUSING_STATES)
            if isinstance(error, psycopg.DataError) or not is_outage:
                raise DataError(
                    f"{self._address} refused the rows, and is unchanged. Postgres said: {said}."
                ) from None
            advice = WHAT_TO_GRANT if error.sqlstate == "42501" else "Check the server and the login."
            raise outage_class(said)(f"{self._address} cannot be used ({said}). {advice}") from None


def _table(session: PostgresSession, output: Output) -> OutputTable:
    return OutputTable(PostgresTable(session, *split_name(output.table, "public")), output)
