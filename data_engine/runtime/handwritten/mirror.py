"""The mirror paths that one attempt has taken, until it keeps or undoes what was written to them."""

import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from data_engine.destinations.parquet.local_folder import remove_empty_folders
from data_engine.errors import FlowValidationError
from data_engine.model.files import is_watched
from data_engine.model.records import Claim, Record, stored_path
from data_engine.runtime.committing.ownership import require_free
from data_engine.runtime.handwritten.journal import TakenPath, files_in
from data_engine.runtime.looking.listing import own_outputs_among
from data_engine.runtime.looking.outputs import SHARED_FILES, creation_note_name
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.atomic import flush
from data_engine.storage.fingerprints import Signature, signature_of
from data_engine.storage.names import located

DATABASE_SUFFIXES = {".db", ".ddb", ".duckdb", ".sqlite", ".sqlite3"}


class MirrorFiles:
    """Hands mirror paths to one attempt's steps, under the journal. It is true if any were taken.

    A path is `own` if it belongs to this unit alone, and shared otherwise.
    """

    def __init__(
        self,
        opened: OpenFlow,
        keys: tuple[str, ...],
        previous: Record | None,
        commit_id: str,
        take_database: Callable[[Path], Path],
    ) -> None:
        """`keys` are the unit's own, and then those of the units that it replaces."""
        self._opened, self._keys, self._commit_id = opened, keys, commit_id
        self._take_database = take_database
        self._places = places = opened.flow.places
        self.root = places.local_mirror
        self.stored_root = places.mirror.stored(opened.home) if places.mirror else ""
        self._previous = previous if previous and previous.mirror == self.stored_root else None
        self._taken: dict[Path, TakenPath] = {}
        self._own: dict[Path, bool] = {}
        """For each file that the steps may have written, whether it is the unit's own."""
        self._folders: dict[Path, dict[Path, Signature | None]] = {}
        """Own paths that are or may become folders, with what was in them."""
        self._declared: set[Path] = set()
        self._deleted: list[tuple[Path, str]] = []
        self._lock = threading.RLock()
        self.request_count = 0
        """How many times a step has asked for a path."""
        self.unannounced: list[str] = []
        """The shared files whose paths a step built by hand and returned."""

    def __bool__(self) -> bool:
        return bool(self._taken or self._own)

    def protect_earlier(self) -> None:
        """Back up the paths that the steps built by hand last time, as they will again not ask."""
        if self._previous and self.root:
            for name in self._previous.unannounced_files:
                self._take(self.root / name, own=False)

    def take_file(self, path: Path, *, own: bool) -> Path:
        """Back up a file that a step is about to write, and check that this unit may write it."""
        own = own and self._places.unit_has_file
        with self._lock:
            self.request_count += 1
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
                self._opened.ledger.set_notes(
                    SHARED_FILES, {creation_note_name(self._stored(path)): time.time()}
                )
            self._own[path] = own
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
            self.request_count += 1
            if own:
                self._take(path, own=True)
        return path

    def take_declared(self, path: Path, *, check: bool) -> None:
        """Back up a declared output that is published or removed before the commit.

        With `check`, raise if the path belongs to another unit.
        """
        with self._lock:
            self._take(path, own=False)
            self._declared.add(path)
            if check:
                self._require_free(path)

    def adopt(self, path: Path) -> None:
        """Count a path that a step returned as an output, if the step built it by hand in the mirror."""
        with self._lock:
            new = path not in self._own and self.root and path.is_relative_to(self.root)
            if new and path not in self._declared and path.is_file() and not self._is_source(path):
                self.request_count += 1
                self._own[path] = self.in_own_folder(path)
                if not self._own[path] and path.suffix.lower() not in DATABASE_SUFFIXES:
                    self.unannounced.append(self.relative(path))

    def delete(self, files: Iterable[tuple[str, str]]) -> None:
        """Delete files, each a stored folder and a name under it, so that `undo` brings them back."""
        for folder, name in files:
            root = located(folder, self._opened.home)
            self._take(root / name, own=False)
            (root / name).unlink(missing_ok=True)
            self._deleted.append((root, name))

    def was_asked_for(self, name: str) -> bool:
        return self.root is not None and (self.root / name in self._own or self.root / name in self._declared)

    def in_own_folder(self, path: Path) -> bool:
        return not self._folders.keys().isdisjoint(path.parents)

    def written(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The names of the unit's own files and of the shared ones, flushed to disk as they are now."""
        for folder, before in self._folders.items():
            for file in files_in(folder):
                if before.get(file) != signature_of(file) and file not in self._declared:
                    self._own.setdefault(file, True)
        found = {path: own for path, own in self._own.items() if path.is_file()}
        # Closing any handle on a database file would drop this process's locks on it.
        files = [path for path in found if path.suffix.lower() not in DATABASE_SUFFIXES]
        flush([*files, *{path.parent for path in found}])
        own, shared = (
            [self.relative(path) for path in found if found[path] == kind] for kind in (True, False)
        )
        return tuple(own), tuple(shared)

    def relative(self, path: Path) -> str:
        assert self.root
        return path.relative_to(self.root).as_posix()

    def keep(self) -> None:
        if self._taken:
            while self._taken:
                self._taken.popitem()[1].keep()
            flush([self._opened.journal.folder])  # An entry that came back after a power cut would be undone.
        for root, name in self._deleted:
            remove_empty_folders(root, [name])

    def undo(self) -> None:
        while self._taken:
            self._taken.popitem()[1].undo()

    def refuse_source(self, path: Path) -> None:
        if self._is_source(path):
            raise FlowValidationError(
                f"{path} is one of this flow's sources, and is not written over. "
                "Use another extension, or a mirror outside the source."
            )

    def _take(self, path: Path, *, own: bool) -> None:
        """Put a path under the journal.

        For a folder, back up its recorded outputs and list its contents, so that a failure can restore the
        old files and remove the new ones.
        """
        if path in self._taken:
            return
        watch_inside = own and not self._holds_others_files(path)
        taken = TakenPath(self._opened.journal, path)
        is_file = taken.take(self._commit_id, own=watch_inside)
        self._taken[path] = taken
        if watch_inside and not is_file:
            self._folders[path] = {file: signature_of(file) for file in files_in(path)}
        if own and not is_file and self._previous and self.root:
            for name in self._previous.own_files:
                if path in (self.root / name).parents:
                    self._take(self.root / name, own=False)

    def _stored(self, path: Path) -> str:
        return stored_path(self.stored_root, self.relative(path))

    def _require_free(self, path: Path) -> None:
        require_free(self._opened, [(Claim(self._stored(path), True, True), self._keys[0])], set(self._keys))

    def _is_source(self, path: Path) -> bool:
        """Whether a path in the mirror is a source file, or would be taken for one."""
        source, mirror = self._places.local_source, self._places.local_mirror
        if source is None or mirror is None or not path.is_relative_to(source):
            return False
        if path in (source, source / self._keys[0]):
            return True
        if not is_watched(path.name, self._opened.flow.trigger.extensions):
            return False
        if source != mirror:
            return not mirror.is_relative_to(source)
        return path.is_file() and not own_outputs_among(self._opened, [self.relative(path)])

    def _holds_others_files(self, path: Path) -> bool:
        """Whether a folder may hold other units' files, as `b/` does if the source has a folder `b/`."""
        source = self._places.source_root.path if self._places.source_root else None
        return source is not None and (source == self.root or (source / self.relative(path)).is_dir())
