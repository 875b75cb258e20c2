"""The undo journal: steps write real paths, and a failure or a crash puts them back."""

import filecmp
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from data_engine.errors import LockTimeoutError
from data_engine.storage.atomic import remove_drafts, replacing
from data_engine.storage.locks import Lock
from data_engine.storage.state import State, located, portable

T = TypeVar("T")


class _Entry(NamedTuple):
    path: str
    existed: bool
    inside: list[str] | None
    """If the path is, or becomes, a folder of the taker's own: the files that were in it."""


class Claim:
    """One path, locked and restorable from `take` until `commit` or `undo`."""

    def __init__(self, state: State, path: Path) -> None:
        self.path = path
        self._base = state.shared
        stem = f"{state.journal}/{state.name_for(path)}"
        self._entry, self._copy = Path(f"{stem}.json"), Path(f"{stem}.copy")
        self._lock_file = Path(f"{stem}.lock")

    def take(self, *, own: bool = False) -> bool:
        """Wait for the path, undo what a dead writer left, and say whether a file is there."""
        self._lock = Lock(self._lock_file, self.path)
        self._lock.acquire()
        try:
            self._restore()
            if existed := self.path.is_file():
                shutil.copy2(self.path, self._copy)
            inside = (
                [portable(file, self.path) for file in files_in(self.path)] if own and not existed else None
            )
            entry = _Entry(portable(self.path, self._base), existed, inside)
            self._entry.write_bytes(json.dumps(entry._asdict()).encode())
        except BaseException:
            self._lock.release()
            raise
        return existed

    def commit(self) -> None:
        try:
            self._clear()
        finally:
            self._lock.release()

    def undo(self) -> None:
        """A path that cannot be restored now keeps its entry, for whoever takes it next."""
        with suppress(OSError):
            self._restore()
        self._lock.release()

    def recover(self) -> None:
        """Undo the entry of a dead writer. A live one holds the lock, and is left alone."""
        self._lock = Lock(self._lock_file, self.path)
        if self._lock.try_acquire():
            self.undo()

    def is_open(self) -> bool:
        return self._entry.exists()

    def read_committed(self, read: Callable[[Path], T]) -> T:
        """Read the last committed content, without a lock, even while a step rewrites the file."""
        for _ in range(100):
            before = self._committed()
            try:
                if before is None:
                    raise FileNotFoundError(f"{self.path} does not exist.")
                value = read(before[0])
            except Exception:
                if self._committed() == before:
                    raise
            else:
                if self._committed() == before:
                    return value
        raise LockTimeoutError(f"{self.path} changed each time it was read.")

    def _committed(self) -> tuple[Path, object] | None:
        """The file that holds the committed content, and a mark that changes when that file does."""
        while True:
            entry = _read_entry(self._entry)
            if entry and not entry.existed:
                return None
            file, found = self._copy if entry else self.path, None
            with suppress(FileNotFoundError):
                about = file.stat()
                found = file, (about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns)
            if _read_entry(self._entry) == entry:
                return found

    def _restore(self) -> None:
        if not (entry := _read_entry(self._entry)):
            return
        remove_drafts(self.path)
        if entry.existed:
            if not (self.path.is_file() and filecmp.cmp(self._copy, self.path, shallow=False)):
                with replacing(self.path) as draft:
                    shutil.copy2(self._copy, draft)
        elif self.path.is_file():
            self.path.unlink()
        elif entry.inside is not None:
            for file in set(files_in(self.path)) - {self.path / name for name in entry.inside}:
                file.unlink()
        self._clear()

    def _clear(self) -> None:
        self._entry.unlink(missing_ok=True)
        self._copy.unlink(missing_ok=True)


def open_paths(state: State) -> list[Path]:
    """What is being written now, or was when its writer died."""
    entries = filter(None, map(_read_entry, state.journal.glob("*.json")))
    return [located(entry.path, state.shared) for entry in entries]


def recover_all(state: State) -> None:
    """Put back every path whose writer died."""
    for stem in {file.with_suffix("") for file in state.journal.glob("*")}:
        if entry := _read_entry(stem.with_suffix(".json")):
            Claim(state, located(entry.path, state.shared)).recover()
        elif (lock := Lock(stem.with_suffix(".lock"), stem)).try_acquire():
            if not _read_entry(stem.with_suffix(".json")):
                stem.with_suffix(".json").unlink(missing_ok=True)
                stem.with_suffix(".copy").unlink(missing_ok=True)
            lock.release()


def files_in(path: Path) -> Iterator[Path]:
    return (file for file in (path.rglob("[!.]*") if path.is_dir() else ()) if file.is_file())


def _read_entry(file: Path) -> _Entry | None:
    """An unfinished entry is none: its path was not yet handed out."""
    try:
        return _Entry(**json.loads(file.read_bytes()))
    except (FileNotFoundError, json.JSONDecodeError):
        return None
