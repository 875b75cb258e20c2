"""The undo journal: steps write real paths, and a failure or a crash puts them back."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from data_engine.errors import LockTimeoutError
from data_engine.storage.atomic import remove_drafts, replacing
from data_engine.storage.locks import Lock
from data_engine.storage.state import State, located, portable

T = TypeVar("T")


class Claim:
    """One path, locked and restorable from `take` until `commit` or `undo`."""

    def __init__(self, state: State, path: Path) -> None:
        self.path = path
        self.name = state.name_for(path)
        self._base = state.shared
        folder = state.shared / "journal"
        self._entry = folder / f"{self.name}.json"
        self._copy = folder / f"{self.name}.copy"
        self._lock = Lock(folder / f"{self.name}.lock", path)

    def take(self) -> bool:
        """Wait for the path, undo what a dead writer left, and say whether a file is there."""
        self._lock.acquire()
        try:
            self._restore()
            if existed := self.path.is_file():
                shutil.copy2(self.path, self._copy)
            self._entry.write_text(json.dumps({"path": portable(self.path, self._base), "existed": existed}))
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
        try:
            self._restore()
        finally:
            self._lock.release()

    def recover(self) -> None:
        """Undo the entry of a dead writer. A live one holds the lock, and is left alone."""
        if self._lock.try_acquire():
            self.undo()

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

    def _committed(self) -> tuple[Path, int, int, int] | None:
        while True:
            entry = _read_entry(self._entry)
            if entry and not entry[1]:
                return None
            file = self._copy if entry else self.path
            try:
                stat = file.stat()
            except FileNotFoundError:
                stat = None
            if _read_entry(self._entry) == entry:
                return (
                    (file, stat.st_ino, stat.st_size, stat.st_ctime_ns ^ stat.st_mtime_ns) if stat else None
                )

    def _restore(self) -> None:
        if entry := _read_entry(self._entry):
            remove_drafts(self.path)
            if entry[1]:
                with replacing(self.path) as draft:
                    shutil.copy2(self._copy, draft)
            elif self.path.is_file():
                self.path.unlink()
            self._clear()

    def _clear(self) -> None:
        self._entry.unlink(missing_ok=True)
        self._copy.unlink(missing_ok=True)

    def is_open(self) -> bool:
        return self._entry.exists()


def recover_all(state: State) -> None:
    """Put back every path whose writer died."""
    folder = state.shared / "journal"
    for name in {file.stem for file in folder.glob("*")}:
        if entry := _read_entry(folder / f"{name}.json"):
            # A path that cannot be restored now keeps its entry, for whoever takes it next.
            with suppress(OSError):
                Claim(state, located(entry[0], state.shared)).recover()
        elif (lock := Lock(folder / f"{name}.lock", name)).try_acquire():
            if not _read_entry(folder / f"{name}.json"):
                (folder / f"{name}.json").unlink(missing_ok=True)
                (folder / f"{name}.copy").unlink(missing_ok=True)
            lock.release()


def _read_entry(file: Path) -> tuple[str, bool] | None:
    """The path and whether it existed. An unfinished entry is none: its path was not yet handed out."""
    try:
        entry = json.loads(file.read_bytes())
    except (FileNotFoundError, json.JSONDecodeError):
        return None
    return entry["path"], entry["existed"]
