"""The databases that one unit holds, and the rows it writes in them."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from data_engine.execution.session import Session
from data_engine.storage import tables
from data_engine.storage.database import MissingError
from data_engine.storage.files import signature_of
from data_engine.storage.locks import HeldDatabase
from data_engine.storage.presence import has_table
from data_engine.storage.scope import Rows
from data_engine.storage.state import located, portable
from data_engine.tracking.records import StoredRows


class Databases:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._held: dict[Path, HeldDatabase] = {}
        self._taking = threading.Lock()
        self._handed_out: dict[Path, object] = {}
        self._used_by_helpers: set[Path] = set()
        self._changed_by_steps = False
        self.rows: dict[StoredRows, None] = {}
        self.undoings: list[Callable[[], None]] = []

    def take(self, path: Path) -> Path:
        """Hand a database to a step, which may open it however it likes."""
        real = path.resolve()
        opened = self.hold(real)
        self._handed_out.setdefault(real, _fingerprint(real))
        return path if opened == real else opened

    @contextmanager
    def turn(self, path: Path) -> Iterator[Path]:
        """One transaction of ours."""
        opened = self.hold(path)
        with self._held[opened].turn:
            self._used_by_helpers.add(path)
            self._look_for_changes(path)
            try:
                yield opened
            finally:
                if path in self._handed_out:
                    self._handed_out[path] = _fingerprint(path)

    def note(self, rows: Rows) -> None:
        session = self._session
        if (rows.database, rows.table) not in session.seen_tables:
            if not has_table(rows.database, rows.table):
                session.owners.note_birth(rows.database, rows.table)
            session.seen_tables.add((rows.database, rows.table))
        self.rows[StoredRows(portable(rows.database, session.home), rows.table, rows.column, rows.value)] = (
            None
        )

    def changed_by_steps(self) -> bool:
        for path in self._handed_out:
            self._look_for_changes(path)
        return self._changed_by_steps

    def ran_own_sql(self) -> bool:
        """Whether a step may have written in a way that running it again would double."""
        return self.changed_by_steps() or not self._handed_out.keys() <= self._used_by_helpers

    def rows_left(self) -> tuple[StoredRows, ...]:
        """The rows that were written, less those of staging tables that a step then dropped."""
        if not self.changed_by_steps():
            return tuple(self.rows)
        self._session.seen_tables.clear()
        return tuple(
            rows for rows in self.rows if has_table(located(rows.database, self._session.home), rows.table)
        )

    def keep_for_undo(self, database: Path, table: str, where: Mapping[str, Sequence[str]] | None) -> None:
        """Remember these rows, so that `undo` can put them back in place of whatever matches then."""
        try:
            earlier = tables.read_rows(database, table, where)
        except MissingError:
            self.undoings.append(partial(tables.delete_rows, database, table, where or {}))
        else:
            self.undoings.append(partial(tables.write_rows, database, table, earlier, replacing=where))

    def undo(self) -> None:
        while self.undoings:
            with suppress(Exception):  # the failure that is being undone is the one to report
                self.undoings.pop()()

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].release()

    def hold(self, path: Path) -> Path:
        with self._taking:
            if path not in self._held:
                self._held[path] = HeldDatabase(path)
        return path

    def _look_for_changes(self, path: Path) -> None:
        if path in self._handed_out and self._handed_out[path] != _fingerprint(path):
            self._changed_by_steps = True


def _fingerprint(database: Path) -> object:
    return signature_of(database), signature_of(database.with_name(f"{database.name}.wal"))
