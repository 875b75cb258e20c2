"""The DuckDB files that one attempt holds, and whether its steps ran SQL of their own in them."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from data_engine.storage.fingerprints import signature_of_database
from data_engine.storage.locks import HeldDatabase

_is_runtime: ContextVar[bool] = ContextVar("is_runtime", default=False)


class Databases:
    """The DuckDB files that one attempt has locked. It is true if there are any.

    A step's own SQL cannot be seen. It is inferred when a file that was handed to a step changes outside the
    transactions of the helpers and the destinations.
    """

    def __init__(self, declared: Iterable[Path]) -> None:
        """`declared` are the databases of the flow's `write_table` steps."""
        self._held: dict[Path, HeldDatabase] = {}
        self._taking = threading.Lock()
        self._handed_out: dict[Path, object] = {}
        self._explained = set(declared)
        """The databases that a step may have asked for only to read them, or to hand them to a helper."""
        self._changed_by_steps = False
        self.request_count = 0
        """How many times a step or a helper has asked for a database."""

    def __bool__(self) -> bool:
        return bool(self._held)

    def take(self, path: Path) -> Path:
        """Hand a database to a step, which may open it however it likes."""
        real = path.resolve()
        opened = self.hold(real)
        self._handed_out.setdefault(real, signature_of_database(real))
        self.request_count += 1
        return path if opened == real else opened

    @contextmanager
    def transaction(self, path: Path) -> Iterator[Path]:
        """Hold a database for one transaction of a helper or a destination, and give the path to open."""
        opened = self.hold(path)
        with self._held[opened].thread_lock:
            self._explained.add(path)
            self.request_count += not _is_runtime.get()
            self._look_for_changes(path)
            try:
                yield opened
            finally:
                if path in self._handed_out:
                    self._handed_out[path] = signature_of_database(path)

    @contextmanager
    def on_behalf_of_the_runtime(self) -> Iterator[None]:
        """Do not count the transactions in this block as requests of a step."""
        token = _is_runtime.set(True)
        try:
            yield
        finally:
            _is_runtime.reset(token)

    def changed_by_steps(self) -> bool:
        """Whether a step has changed a database with its own SQL."""
        for path in self._handed_out:
            self._look_for_changes(path)
        return self._changed_by_steps

    def ran_own_sql(self) -> bool:
        """Whether a step may have written in a way that running it again would double."""
        return self.changed_by_steps() or not self._handed_out.keys() <= self._explained

    def hold(self, path: Path) -> Path:
        """Lock a database until `release`, and give the path to open."""
        with self._taking:
            if path not in self._held:
                self._held[path] = HeldDatabase(path)
        return path

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].release()

    def _look_for_changes(self, path: Path) -> None:
        if path in self._handed_out and self._handed_out[path] != signature_of_database(path):
            self._changed_by_steps = True
