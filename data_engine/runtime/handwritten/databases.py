"""The DuckDB files that one attempt holds, and whether its steps ran SQL of their own in them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data_engine.errors import FlowValidationError
from data_engine.storage.fingerprints import signature_of_database
from data_engine.storage.locks import LockedDatabase


class Databases:
    """The DuckDB files that one attempt has locked. It is true if there are any.

    A step's own SQL cannot be seen. It is inferred when a file that was handed to a step changes outside the
    transactions of the helpers.
    """

    def __init__(self) -> None:
        self._locked: dict[Path, LockedDatabase] = {}
        self._taking = threading.Lock()
        self._handed_out: dict[Path, object] = {}
        self._changed_by_steps = False
        self.awaiting: set[Path] = set()
        """The databases to which the attempt has a write waiting."""

    def __bool__(self) -> bool:
        return bool(self._locked)

    def take(self, path: Path) -> Path:
        """Hand a database to a step, which may open it however it likes."""
        real = path.resolve()
        opened = self.lock(real)
        self._handed_out.setdefault(real, signature_of_database(real))
        return path if opened == real else opened

    @contextmanager
    def transaction(self, path: Path) -> Iterator[Path]:
        """Lock a database for one transaction of a helper, and give the path to open."""
        opened = self.lock(path)
        with self._locked[opened].thread_lock:
            self._look_for_changes(path)
            try:
                yield opened
            finally:
                if path in self._handed_out:
                    self._handed_out[path] = signature_of_database(path)

    def were_changed(self) -> bool:
        """Whether a step has changed a database with its own SQL since this was last asked."""
        for path in self._handed_out:
            self._look_for_changes(path)
            self._handed_out[path] = signature_of_database(path)
        changed, self._changed_by_steps = self._changed_by_steps, False
        return changed

    def lock(self, path: Path) -> Path:
        """Lock a database until `release`, and give the path to open."""
        if path in self.awaiting:
            raise FlowValidationError(
                f"This file's rows are written to {path.name} only after all its steps have succeeded, so a "
                "step after the write cannot use that database. Make this step a sink, which runs once the "
                "rows are there, or move it to a second flow that loads the table."
            )
        with self._taking:
            if path not in self._locked:
                self._locked[path] = LockedDatabase(path)
        return path

    def release(self) -> None:
        self._handed_out.clear()
        while self._locked:
            self._locked.popitem()[1].release()

    def _look_for_changes(self, path: Path) -> None:
        if path in self._handed_out and self._handed_out[path] != signature_of_database(path):
            self._changed_by_steps = True
