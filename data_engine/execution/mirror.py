"""The mirror files that one unit has taken, until it commits or undoes them."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from data_engine.errors import FlowValidationError
from data_engine.execution.session import Session
from data_engine.storage.journal import Claim
from data_engine.tracking.owners import Owner, living_claim
from data_engine.tracking.records import Record
from data_engine.tracking.scan import Signature, is_watched, signature_of

DATABASE_SUFFIXES = {".db", ".ddb", ".duckdb", ".sqlite", ".sqlite3"}


class OutputTakenError(FlowValidationError):
    """Another source owns the path."""

    def __init__(self, message: str, output: str, owner: str) -> None:
        super().__init__(message)
        self.output, self.owner = output, owner


class MirrorFiles:
    def __init__(
        self, session: Session, key: str, previous: Record | None, take_database: Callable[[Path], Path]
    ) -> None:
        self._session, self._key, self._previous = session, key, previous
        self._take_database = take_database
        self.root = session.flow.places.mirror
        self._claims: dict[Path, Claim] = {}
        self._own: dict[Path, bool] = {}
        self._folders: dict[Path, dict[Path, Signature | None]] = {}
        self._turn = threading.RLock()
        self.was_used = False
        self.displaced: dict[tuple[str, str], Owner] = {}

    def take_file(self, path: Path, *, own: bool) -> Path:
        own = own and self._session.flow.places.source_file(self._key) is not None
        with self._turn:
            self.was_used = True
            if path in self._own and (self._own[path] or not own):
                return path
            self._refuse_source(path)
            if not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix.lower() in DATABASE_SUFFIXES:
                existed = self._take_database(path).exists()
            elif path in self._claims:
                existed = True
            else:
                claim = Claim(self._session.state, path)
                existed = claim.take()
                self._claims[path] = claim
            if own:
                self._assert_right_to(path)
                if path.is_dir():
                    self.take_folder(path, own=True)
            elif not existed and not path.is_dir():
                self._session.owners.note_birth(path)
            self._own[path] = own
        return path

    def take_folder(self, path: Path, *, own: bool) -> Path:
        """Nobody knows what a step will write in a folder: keep what it wrote there before, and watch."""
        path.mkdir(parents=True, exist_ok=True)
        with self._turn:
            self.was_used = True
            if self._previous and self.root:
                for output in self._previous.outputs if own else self._previous.shared:
                    if (file := self.root / output) != path and file.is_relative_to(path):
                        self.take_file(file, own=own)
            if own and path not in self._folders and not self._mirrors_a_folder(path):
                self._folders[path] = {file: signature_of(file) for file in _files_in(path)}
        return path

    def adopt(self, path: Path) -> None:
        """A step returned this path. If it made it by hand in the mirror, that is an output too."""
        if self.root and path.is_relative_to(self.root) and path.is_file() and not self._is_source(path):
            with self._turn:
                self.was_used = True
                self._own.setdefault(path, self.in_own_folder(path))

    def holds(self, output: str) -> bool:
        return self.root is not None and self.root / output in self._own

    def in_own_folder(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self._folders)

    def written(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The unit's own outputs and the shared ones, as they exist now."""
        for folder, before in self._folders.items():
            for file in _files_in(folder):
                if before.get(file) != signature_of(file):
                    self._own.setdefault(file, True)
        found = [(self.relative(path), own) for path, own in self._own.items() if path.is_file()]
        return tuple(name for name, own in found if own), tuple(name for name, own in found if not own)

    def relative(self, path: Path) -> str:
        assert self.root
        return path.relative_to(self.root).as_posix()

    def commit(self, record: Record) -> None:
        session = self._session
        for output in (*record.outputs, *record.shared):
            assert self.root
            path = self.root / output
            if self._own[path] or not ((owner := session.owners.get(path)) and owner.exclusive):
                session.owners.set(path, Owner(session.flow.id, record, self._own[path]))
        while self._claims:
            self._claims.popitem()[1].commit()

    def undo(self) -> None:
        with ExitStack() as stack:  # every claim is undone, even if one cannot be
            while self._claims:
                stack.callback(self._claims.popitem()[1].undo)
            for folder, before in self._folders.items():
                for file in set(_files_in(folder)) - before.keys():
                    file.unlink(missing_ok=True)

    def _assert_right_to(self, path: Path) -> None:
        session = self._session
        owner = session.owners.get(path)
        if (
            owner is None
            or not owner.exclusive
            or (owner.flow_id, owner.record.key) == (session.flow.id, self._key)
        ):
            return
        rival = living_claim(owner, path, session.flow, session.catalog)
        if rival is None:  # Saving in Excel takes a file away for a moment.
            time.sleep(session.flow.trigger.settle)
            rival = living_claim(owner, path, session.flow, session.catalog)
        if rival:
            output = self.relative(path)
            raise OutputTakenError(
                f"{session.flow.places.file_name(self._key)} and {rival} both write {output}, which "
                "belongs to the second. Rename one of them, or give them different outputs.",
                output,
                rival,
            )
        self.displaced[owner.flow_id, owner.record.key] = owner

    def _refuse_source(self, path: Path) -> None:
        if self._is_source(path):
            raise FlowValidationError(
                f"{path} is one of this flow's sources, and is not written over. "
                "Use another extension, or a mirror outside the source."
            )

    def _is_source(self, path: Path) -> bool:
        flow = self._session.flow
        source, mirror = flow.places.source, flow.places.mirror
        if source is None or mirror is None or not path.is_relative_to(source):
            return False
        if path == source or path == flow.places.source_file(self._key):
            return True
        if source == mirror:
            made_here = self._session.owners.is_output(path, flow) or self._was_mine(path)
            return is_watched(path.name, flow.trigger.extensions) and path.is_file() and not made_here
        return not mirror.is_relative_to(source) and is_watched(path.name, flow.trigger.extensions)

    def _was_mine(self, path: Path) -> bool:
        return (
            self._previous is not None
            and self.relative(path) in self._previous.outputs + self._previous.shared
        )

    def _mirrors_a_folder(self, path: Path) -> bool:
        """`b/` beside `b.xlsx` holds other files' outputs, which are not this unit's to undo."""
        source = self._session.flow.places.source_root
        return source is not None and source != self.root and (source / self.relative(path)).is_dir()


def remove_outputs(session: Session, key: str, outputs: Collection[str]) -> None:
    """Delete a unit's own outputs, except any that have passed to another owner."""
    if (root := session.flow.places.mirror) is None:
        return
    for output in outputs:
        claim = Claim(session.state, path := root / output)
        claim.take()
        try:
            owner = session.owners.get(path)
            if owner is None or (owner.flow_id, owner.record.key) == (session.flow.id, key):
                path.unlink(missing_ok=True)
                session.owners.forget(path)
        finally:
            claim.commit()


def remove_empty_folders(root: Path, outputs: Collection[str]) -> None:
    for output in outputs:
        with suppress(OSError):
            for folder in Path(output).parents[:-1]:
                (root / folder).rmdir()


def _files_in(folder: Path) -> Iterator[Path]:
    return (file for file in folder.rglob("[!.]*") if file.is_file())
