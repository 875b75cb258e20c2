"""The undo journal, which restores hand-written outputs after a failure or a crash.

Before a step is given a path, the journal locks it, copies the file that is there, and writes an entry.
"""

import filecmp
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from data_engine.storage.atomic import flush, remove_drafts, replacing
from data_engine.storage.locks import Lock
from data_engine.storage.names import located, portable, short_hash


class _Entry(NamedTuple):
    """How to restore one path. The fields' names are the keys of the stored JSON."""

    path: str
    existed: bool
    inside: list[str] | None
    """If the path is, or becomes, a folder of the taker's own: the files that were in it."""
    commit: str = ""


class Journal:
    def __init__(self, state: Path, is_recorded: Callable[[str], bool]) -> None:
        self.state, self.folder, self.is_recorded = state, state / "journal", is_recorded

    def open_paths(self) -> list[Path]:
        """What is being written now, or was when its writer died."""
        entries = filter(None, map(_read_entry, self.folder.glob("*.json")))
        return [located(entry.path, self.state) for entry in entries]

    def recover(self) -> None:
        """Recover every path whose writer has died. A live writer holds its path's lock."""
        for stem in {file.with_suffix("") for file in self.folder.glob("*")}:
            if entry := _read_entry(stem.with_suffix(".json")):
                TakenPath(self, located(entry.path, self.state)).recover()
            elif (lock := Lock(stem.with_suffix(".lock"), stem)).try_acquire():
                if not _read_entry(stem.with_suffix(".json")):
                    stem.with_suffix(".json").unlink(missing_ok=True)
                    stem.with_suffix(".copy").unlink(missing_ok=True)
                lock.release()


class TakenPath:
    """One path, locked and restorable from `take` until `keep` or `undo`."""

    def __init__(self, journal: Journal, path: Path) -> None:
        self.path, self._journal = path, journal
        stem = f"{journal.folder}/{short_hash(os.path.normcase(portable(path, journal.state)))}"
        self._entry, self._copy = Path(f"{stem}.json"), Path(f"{stem}.copy")
        self._lock = Lock(Path(f"{stem}.lock"), path)

    def take(
        self, commit: str, *, own: bool = False, while_waiting: Callable[[], None] = lambda: None
    ) -> bool:
        """Lock the path and back it up, and give whether a file is there.

        With `own`, the path may be a folder of the unit's own. Its files are listed, so that an undo can
        delete the new ones.
        """
        self._lock.acquire(while_waiting)
        try:
            self._recover_dead_writer()
            if existed := self.path.is_file():
                _copy(self.path, self._copy)
            is_folder = own and not existed
            inside = [portable(file, self.path) for file in files_in(self.path)] if is_folder else None
            entry = _Entry(portable(self.path, self._journal.state), existed, inside, commit)
            self._entry.write_bytes(json.dumps(entry._asdict()).encode())
            if existed:
                flush([self._copy, self._entry, self._journal.folder])
        except BaseException:
            self._lock.release()
            raise
        return existed

    def keep(self) -> None:
        """Accept what was written, and release the path."""
        try:
            self._clear()
        finally:
            self._lock.release()

    def undo(self) -> None:
        """Restore and release the path. If that fails, the entry stays for whoever takes the path next."""
        with suppress(OSError):
            self._restore()
        self._lock.release()

    def recover(self) -> None:
        if self._lock.try_acquire():
            self.keep_if_recorded()

    def keep_if_recorded(self) -> None:
        """Keep or undo the path as the ledger says, and release it. If that fails, the entry stays."""
        try:
            with suppress(OSError):
                self._recover_dead_writer()
        finally:
            self._lock.release()

    def _recover_dead_writer(self) -> None:
        """Keep what a dead writer wrote if the ledger has recorded it, and otherwise undo it."""
        entry = _read_entry(self._entry)
        if entry and entry.commit and self._journal.is_recorded(entry.commit):
            remove_drafts(self.path)
            self._clear()
        elif entry:
            self._restore()

    def _restore(self) -> None:
        if not (entry := _read_entry(self._entry)):
            return
        remove_drafts(self.path)
        if entry.existed:
            if not (self.path.is_file() and filecmp.cmp(self._copy, self.path, shallow=False)):
                with replacing(self.path) as draft:
                    _copy(self._copy, draft)
                    flush([draft])
        elif self.path.is_file():
            self.path.unlink()
        elif entry.inside is not None:
            for file in set(files_in(self.path)) - {self.path / name for name in entry.inside}:
                file.unlink()
        self._clear()

    def _clear(self) -> None:
        for file in (self._entry, self._copy):
            _delete_patiently(file)


def files_in(path: Path) -> Iterator[Path]:
    """The files under a folder, apart from hidden ones."""
    return (file for file in (path.rglob("[!.]*") if path.is_dir() else ()) if file.is_file())


def _copy(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    with suppress(OSError):  # Some shares refuse to set a file's mode and date.
        shutil.copystat(source, target)


def _delete_patiently(file: Path) -> None:
    """Delete a file. Windows refuses while a tick is reading it, so this retries."""
    for _ in range(200):
        with suppress(PermissionError):
            return file.unlink(missing_ok=True)
        time.sleep(0.05)
    return file.unlink(missing_ok=True)


def _read_entry(file: Path) -> _Entry | None:
    """Read an entry, or give `None` if it is missing, half written or being deleted.

    A half-written entry can be ignored, because its path had not been handed out yet.
    """
    try:
        return _Entry(**json.loads(file.read_bytes()))
    except (FileNotFoundError, PermissionError, json.JSONDecodeError):
        return None
