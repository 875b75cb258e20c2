"""Locks that work across threads and processes, and die with their process."""

import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import filelock

from data_engine.errors import LockTimeoutError


def lock_timeout() -> float:
    """The longest wait, in seconds, for something that another flow or program is using."""
    return float(os.environ.get("DATA_ENGINE_LOCK_TIMEOUT", "120"))


class Lock:
    """An operating-system lock on `file`, which exists only while held. Any thread may release it."""

    def __init__(self, file: Path, subject: object) -> None:
        self._file = file
        self._subject = subject
        self._lock = filelock.FileLock(file, thread_local=False, poll_interval=0.005)

    def acquire(self) -> None:
        # Uneven waits: of two units that each hold what the other wants, one gives up and one goes on.
        seconds = lock_timeout() * random.uniform(0.8, 1.0)
        try:
            self._lock.acquire(timeout=seconds)
        except filelock.Timeout:
            raise LockTimeoutError(
                f"{self._subject} was still in use after {seconds:.0f} s. Try again when its other user "
                "has finished, or raise DATA_ENGINE_LOCK_TIMEOUT."
            ) from None

    def try_acquire(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        return True

    def release(self) -> None:
        # Safe while held: filelock starts again when the file it locked has been unlinked.
        with suppress(OSError):
            self._file.unlink()
        self._lock.release()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


_held: dict[Path, "HeldDatabase"] = {}


class HeldDatabase:
    """A unit's hold on a database. Threads that the unit's steps start take turns within it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = database_lock(path)
        self._lock.acquire()
        self.turn = threading.RLock()
        _held[path] = self

    def release(self) -> None:
        with self.turn:
            del _held[self._path]
            self._lock.release()


@contextmanager
def database_turn(path: Path, *, write: bool) -> Iterator[Path]:
    """One turn on a database, for callers that are not a unit of work."""
    if held := _held.get(path):
        # Probably a thread started by a step of the holder, which would otherwise wait for itself.
        with held.turn:
            if _held.get(path) is held:
                yield path
                return
    if not write and not os.access(path.parent, os.W_OK):
        yield path
        return
    with database_lock(path):
        yield path


def database_lock(path: Path) -> Lock:
    # Beside the database, so that scripts and other workspaces find the same lock.
    return Lock(path.with_name(f".{path.name}.lock"), f"The database {path}")
