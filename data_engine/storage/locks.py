"""Locks that work across threads and processes, and die with their process."""

import os
import random
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Self

import filelock

from data_engine.errors import LockTimeoutError

_LONGEST_DELETION = 2
"""Seconds after which a lock file that still cannot be opened is taken to be forbidden."""


def lock_timeout() -> float:
    """The longest wait, in seconds, for something that another flow or program is using."""
    return float(os.environ.get("DATA_ENGINE_LOCK_TIMEOUT", "120"))


class BaseLock(ABC):
    """A lock that dies with its process. Any thread may release it. `subject` names it in errors."""

    POLL_SECONDS = 0.005

    def __init__(self, subject: object) -> None:
        self._subject = subject

    @abstractmethod
    def try_acquire(self) -> bool: ...

    @abstractmethod
    def release(self) -> None: ...

    def acquire(self, while_waiting: Callable[[], None] = lambda: None) -> None:
        if self.try_acquire():
            return
        # The wait is random, so that in a deadlock one side gives up first and the other can go on.
        seconds = lock_timeout() * random.uniform(0.8, 1.0)
        deadline = time.monotonic() + seconds
        while not self.try_acquire():
            if time.monotonic() > deadline:
                raise LockTimeoutError(
                    f"{self._subject} was still in use after {seconds:.0f} s. Try again when its other user "
                    "has finished, or raise DATA_ENGINE_LOCK_TIMEOUT."
                )
            while_waiting()
            time.sleep(self.POLL_SECONDS)

    def is_taken(self) -> bool:
        """Whether anyone, in any process, holds it."""
        if free := self.try_acquire():
            self.release()
        return not free

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Lock(BaseLock):
    """An operating-system lock on `file`. The file exists only while the lock is taken."""

    def __init__(self, file: Path, subject: object) -> None:
        super().__init__(subject)
        self._file = file

    def try_acquire(self) -> bool:
        deadline = time.monotonic() + _LONGEST_DELETION
        while True:
            try:
                self._handle = self._file.open("ab", buffering=0)
            except FileNotFoundError:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                continue
            except PermissionError:
                # Windows says this of a file that its last holder is deleting.
                if sys.platform != "win32" or time.monotonic() > deadline:
                    raise
                time.sleep(self.POLL_SECONDS)
                continue
            locked = filelock.lock_descriptor(self._handle.fileno(), blocking=False)
            # The last holder may have deleted the file since it was opened. Locking it then excludes nobody.
            with suppress(FileNotFoundError):
                if locked and os.path.samestat(os.fstat(self._handle.fileno()), self._file.stat()):
                    return True
            self._handle.close()
            if not locked:
                return False

    def is_taken(self) -> bool:
        # Unlike `Path.exists`, this does not raise for a file that Windows is deleting.
        return os.path.exists(self._file) and super().is_taken()  # noqa: PTH110

    def release(self) -> None:
        # On POSIX the file must be deleted while it is still locked. Windows cannot delete an open file.
        if os.name != "nt":
            self._file.unlink(missing_ok=True)
        filelock.unlock_descriptor(self._handle.fileno())
        self._handle.close()
        if os.name == "nt":
            with suppress(OSError):
                self._file.unlink()


_locked: dict[Path, "LockedDatabase"] = {}


class LockedDatabase:
    """A DuckDB file that an attempt keeps locked. The attempt's threads share it through `thread_lock`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = database_lock(path)
        self._lock.acquire()
        self.thread_lock = threading.RLock()
        _locked[path] = self

    def release(self) -> None:
        with self.thread_lock:
            del _locked[self._path]
            self._lock.release()


_may_share: ContextVar[bool] = ContextVar("may_share", default=True)


@contextmanager
def without_sharing() -> Iterator[None]:
    """In this block, wait for a database that an attempt of this process holds, as another process would."""
    token = _may_share.set(False)
    try:
        yield
    finally:
        _may_share.reset(token)


@contextmanager
def using_database(path: Path, *, write: bool) -> Iterator[Path]:
    """Lock a DuckDB file for the length of the block, on behalf of code that runs outside an attempt."""
    if _may_share.get() and (locked := _locked.get(path)):
        # The caller may be a thread that one of the holder's steps has started. If it waited for the file
        # lock while that step waits for the thread, neither would ever finish.
        with locked.thread_lock:
            if _locked.get(path) is locked:
                yield path
                return
    if not write and not os.access(path.parent, os.W_OK):  # No lock file can be made in a read-only folder.
        yield path
        return
    with database_lock(path):
        yield path


def is_database_busy(path: Path) -> bool:
    """Whether a flow or a helper has the database locked just now."""
    return path in _locked or database_lock(path).is_taken()


def database_lock(path: Path) -> Lock:
    # The lock file is beside the database, so that scripts and other workspaces find the same one.
    return Lock(path.with_name(f".{path.name}.lock"), f"The database {path}")
