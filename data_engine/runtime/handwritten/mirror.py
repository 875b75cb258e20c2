"""The mirror paths that one attempt has taken, until it keeps or undoes what was written to them."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from data_engine.errors import FlowValidationError, UnavailableError
from data_engine.model.facts import File, HandFile, new_id
from data_engine.model.files import is_watched
from data_engine.model.receipts import stored_path
from data_engine.runtime.handwritten.journal import TakenPath, files_in
from data_engine.runtime.handwritten.losses import SHARED_FILES, creation_note_name
from data_engine.runtime.handwritten.ownership import require_free
from data_engine.runtime.looking.listing import own_outputs_among
from data_engine.runtime.running.state import RunState
from data_engine.storage.fingerprints import Signature, signature_of
from data_engine.storage.folders import remove_empty_folders
from data_engine.storage.names import located

DATABASE_SUFFIXES = {".db", ".ddb", ".duckdb", ".sqlite", ".sqlite3"}


class MirrorFiles:
    """Hands mirror paths to one attempt's steps, under the journal. It is true if any were taken.

    A path is `own` if it belongs to this unit alone, and shared otherwise.
    """

    def __init__(
        self, run: RunState, file: File, replaced: Collection[str], take_database: Callable[[Path], Path]
    ) -> None:
        """`replaced` are the keys of the units that this one replaces."""
        self._file, self._replaced, self._take_database = file, replaced, take_database
        self._opened, self._places, self._save_others = run.opened, run.flow.places, run.saver.unlock
        self.root, self.journal_id = self._places.local_mirror, new_id()
        self._taken: dict[Path, TakenPath] = {}
        self._own: dict[Path, bool] = {}
        """For each file that the steps may have written, whether it is the unit's own."""
        self._folders: dict[Path, dict[Path, Signature | None]] = {}
        """Own paths that are or may become folders, with what was in them."""
        self._as_taken: dict[Path, Signature | None] = {}
        self._private: set[Path] = set()
        """Own paths to which no other file has any claim."""
        self._unannounced: set[Path] = set()
        self._by_sinks: set[Path] = set()
        self._lock = threading.RLock()
        self.deleted: list[str] = []
        self.awaiting: set[Path] = set()
        """The declared outputs that the attempt has waiting."""
        self.was_used = False
        """Whether a step has asked for a path, or returned one."""

    def __bool__(self) -> bool:
        return bool(self._taken or self._own)

    @property
    def is_private(self) -> bool:
        """Whether it has touched only paths that no other unit is likely to want."""
        return not self.deleted and self._private.issuperset([*self._taken, *self._own])

    @property
    def locked_count(self) -> int:
        return len(self._taken)

    def protect_earlier(self) -> None:
        """Back up the paths that the steps built by hand last time, as they will again not ask."""
        for path in self._earlier("unannounced"):
            self._take(path, own=False)

    def take_file(self, path: Path, *, own: bool) -> Path:
        """Back up a file that a step is about to write, and check that this unit may write it."""
        if path in self.awaiting:
            raise FlowValidationError(
                f"{path.name} is written only after all this file's steps have succeeded, so no step can "
                "use it. Make this step a sink, which runs once the file is there, or move it to a second "
                "flow."
            )
        with self._lock:
            self.was_used = True
            if path in self._own and (self._own[path] or not own):
                return path
            self.refuse_source(path)
            if not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix.lower() in DATABASE_SUFFIXES:
                self._take_database(path)
            else:
                self._take(path, own=own)
            if own:
                self._require_free(path)
            elif not path.exists():
                # A shared file that is made anew lacks what earlier units put in it, so they are run again.
                note = creation_note_name(self._stored(path))
                self._opened.ledger.set_notes(SHARED_FILES, {note: time.time()})
            self._own[path], self._as_taken[path] = own, signature_of(path)
        return path

    def take_folder(self, path: Path, *, own: bool) -> Path:
        """Create a folder for a step. If it is the unit's own, new files in it become its outputs."""
        if own and self.root == self._places.local_source and not self._opened.flow.trigger.extensions:
            raise FlowValidationError(
                "What is written in mirror.dir would be taken for new sources. "
                "Use namespaced_file(), or give watch() its extensions."
            )
        path.mkdir(parents=True, exist_ok=True)
        with self._lock:
            self.was_used = True
            if own:
                self._take(path, own=True)
        return path

    def adopt(self, path: Path) -> None:
        """Count a path that a step returned as an output, if the step built it by hand in the mirror."""
        with self._lock:
            new = path not in self._own and self.root and path.is_relative_to(self.root)
            if new and path not in self.awaiting and path.is_file() and not self._is_source(path):
                self.was_used = True
                self._own[path] = self.in_own_folder(path)
                if not self._own[path] and path.suffix.lower() not in DATABASE_SUFFIXES:
                    self._unannounced.add(path)

    def delete(self, files: Iterable[HandFile]) -> None:
        """Delete files so that `undo` brings them back."""
        for file in files:
            self._take(path := located(file.path, self._opened.home), own=False)
            path.unlink(missing_ok=True)
            self.deleted.append(file.path)

    def was_asked_for(self, path: Path) -> bool:
        return path in self._own

    @contextmanager
    def for_a_sink(self) -> Iterator[set[Path]]:
        """Gives the files that the block changes, once it has ended. One that it only reads is no output."""
        before, changed = {path: signature_of(path) for path in self._files()}, set[Path]()
        try:
            yield changed
        finally:
            for path in self._files():
                if signature_of(path) != before.get(path, self._as_taken.get(path)):
                    changed.add(path)
                elif path not in before:
                    del self._own[path]
            self._by_sinks |= changed - before.keys()

    def in_own_folder(self, path: Path) -> bool:
        return not self._folders.keys().isdisjoint(path.parents)

    def written(self) -> dict[Path, HandFile]:
        """The files that the steps have written."""
        found = {}
        for path, own in self._files().items():
            kind: Any = "unannounced" if path in self._unannounced else "own" if own else "shared"
            found[path] = HandFile(self._stored(path), kind, self._file.key, by_sink=path in self._by_sinks)
        return found

    def to_flush(self) -> list[Path]:
        """Databases are left out, since closing any handle on one would drop this process's locks on it."""
        found = self._files()
        files = (path for path in found if path.suffix.lower() not in DATABASE_SUFFIXES)
        return [*files, *(path.parent for path in found)]

    def _files(self) -> dict[Path, bool]:
        for folder, before in self._folders.items():
            for file in files_in(folder):
                if before.get(file) != signature_of(file):
                    self._own.setdefault(file, True)
        return {path: own for path, own in self._own.items() if path.is_file()}

    def _relative(self, path: Path) -> str:
        assert self.root
        return path.relative_to(self.root).as_posix()

    def keep(self) -> None:
        while self._taken:
            self._taken.popitem()[1].keep()
        if self.root and self.deleted:
            inside = f"{self._opened.flow.mirror_id}/"
            names = [path.removeprefix(inside) for path in self.deleted if path.startswith(inside)]
            remove_empty_folders(self.root, names)
        self._start_again()

    def keep_if_recorded(self) -> None:
        """After a save that was cut short. If the ledger cannot say, that is left to the next recovery."""
        while self._taken:
            with suppress(UnavailableError):
                self._taken.popitem()[1].keep_if_recorded()
        self._start_again()

    def undo(self) -> None:
        while self._taken:
            self._taken.popitem()[1].undo()
        self._start_again()

    def _start_again(self) -> None:
        """What sinks write later is kept or undone by itself."""
        self._own, self._folders, self.deleted, self.awaiting = {}, {}, [], set()
        self.journal_id = new_id()

    def refuse_source(self, path: Path) -> None:
        if self._is_source(path):
            raise FlowValidationError(
                f"{path} is one of this flow's sources, and is not written over. "
                "Use another extension, or a mirror outside the source."
            )

    def _require_free(self, path: Path) -> None:
        stored = self._stored(path)
        if path.exists() and all(one.path != stored for one in self._file.written):
            self._save_others()  # Where case is ignored, one of them may have it under another spelling.
        if require_free(self._opened, stored, self._file, self._replaced):
            self._private.add(path)

    def _take(self, path: Path, *, own: bool) -> None:
        """Put a path under the journal.

        For a folder, back up its recorded outputs and list its contents, so that a failure can restore the
        old files and remove the new ones.
        """
        if path in self._taken:
            return
        watch_inside = own and not self._holds_others_files(path)
        taken = TakenPath(self._opened.journal, path)
        is_file = taken.take(self.journal_id, own=watch_inside, while_waiting=self._save_others)
        self._taken[path] = taken
        if watch_inside and not is_file:
            self._folders[path] = {file: signature_of(file) for file in files_in(path)}
        for earlier in self._earlier("own") if own and not is_file else ():
            if path in earlier.parents:
                self._take(earlier, own=False)

    def _earlier(self, kind: str) -> list[Path]:
        """The files of this kind that the unit has written in this mirror before."""
        paths = (located(one.path, self._opened.home) for one in self._file.written if one.kind == kind)
        return [path for path in paths if self.root and path.is_relative_to(self.root)]

    def _stored(self, path: Path) -> str:
        return stored_path(self._opened.flow.mirror_id, self._relative(path))

    def _is_source(self, path: Path) -> bool:
        """Whether a path in the mirror is a source file, or would be taken for one."""
        source, mirror = self._places.local_source, self._places.local_mirror
        if source is None or mirror is None or not path.is_relative_to(source):
            return False
        if path in (source, source / self._file.key):
            return True
        if not is_watched(path.name, self._opened.flow.trigger.extensions):
            return False
        if source != mirror:
            return not mirror.is_relative_to(source)
        return path.is_file() and not own_outputs_among(self._opened, [self._relative(path)])

    def _holds_others_files(self, path: Path) -> bool:
        """Whether a folder may hold other units' files, as `b/` does if the source has a folder `b/`."""
        source = self._places.source_root.path if self._places.source_root else None
        return source is not None and (source == self.root or (source / self._relative(path)).is_dir())
