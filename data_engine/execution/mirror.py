"""The mirror files that one unit has taken, until it commits or undoes them."""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from data_engine.errors import FlowValidationError
from data_engine.execution.session import Session
from data_engine.storage.files import Signature, signature_of
from data_engine.storage.journal import Claim, files_in
from data_engine.tracking.owners import Owner, living_claim
from data_engine.tracking.records import Record
from data_engine.tracking.scan import is_watched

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
        """Own paths that are or may become folders, with what was in them."""
        self._deleted: list[Path] = []
        self._turn = threading.RLock()
        self.was_used = False
        self.by_hand: list[str] = []
        self.displaced: dict[tuple[str, str], Owner] = {}

    def protect_earlier(self) -> None:
        """What a step wrote by hand last time it will write again, without asking."""
        if self._previous and self.root:
            for output in self._previous.by_hand:
                self._claim(self.root / output, own=False)

    def take_file(self, path: Path, *, own: bool) -> Path:
        own = own and self._session.flow.places.unit_has_file
        with self._turn:
            self.was_used = True
            if path in self._own and (self._own[path] or not own):
                return path
            if self._is_source(path):
                raise FlowValidationError(
                    f"{path} is one of this flow's sources, and is not written over. "
                    "Use another extension, or a mirror outside the source."
                )
            if not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix.lower() in DATABASE_SUFFIXES:
                self._take_database(path)
            else:
                self._claim(path, own=own)
            if own:
                self._assert_right_to(path)
            elif not path.exists():
                self._session.owners.note_birth(path)
            self._own[path] = own
        return path

    def take_folder(self, path: Path, *, own: bool) -> Path:
        flow = self._session.flow
        if own and self.root == flow.places.source and not flow.trigger.extensions:
            raise FlowValidationError(
                "What is written in mirror.dir would be taken for new sources. "
                "Use namespaced_file(), or give watch() its extensions."
            )
        path.mkdir(parents=True, exist_ok=True)
        with self._turn:
            self.was_used = True
            if own:
                self._claim(path, own=True)
        return path

    def adopt(self, path: Path) -> None:
        """A step returned this path. If it made it by hand in the mirror, that is an output too."""
        with self._turn:
            new = path not in self._own and self.root and path.is_relative_to(self.root)
            if new and path.is_file() and not self._is_source(path):
                self.was_used = True
                self._own[path] = self.in_own_folder(path)
                if not self._own[path] and path.suffix.lower() not in DATABASE_SUFFIXES:
                    self.by_hand.append(self.relative(path))

    def set_aside(self, key: str, outputs: Iterable[str]) -> None:
        """Delete those of a unit's outputs that are still its own, so that `undo` brings them back."""
        for path in (self.root / output for output in outputs) if self.root else ():
            self._claim(path, own=False)
            if self._session.owners.may_delete(path, self._session.flow.id, key):
                path.unlink(missing_ok=True)
                self._deleted.append(path)

    def holds(self, output: str) -> bool:
        return self.root is not None and self.root / output in self._own

    def in_own_folder(self, path: Path) -> bool:
        return not self._folders.keys().isdisjoint(path.parents)

    def written(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The unit's own outputs and the shared ones, as they exist now."""
        for folder, before in self._folders.items():
            for file in files_in(folder):
                if before.get(file) != signature_of(file):
                    self._own.setdefault(file, True)
        found = [(self.relative(path), own) for path, own in self._own.items() if path.is_file()]
        return tuple(name for name, own in found if own), tuple(name for name, own in found if not own)

    def relative(self, path: Path) -> str:
        assert self.root
        return path.relative_to(self.root).as_posix()

    def commit(self, record: Record) -> None:
        owners = self._session.owners
        for path in self._deleted:
            owners.forget(path)
        for output in (*record.outputs, *record.shared):
            assert self.root
            path = self.root / output
            if self._own[path] or not ((owner := owners.get(path)) and owner.exclusive):
                owners.set(path, Owner(self._session.flow.id, record, self._own[path]))
        while self._claims:
            self._claims.popitem()[1].commit()

    def undo(self) -> None:
        while self._claims:
            self._claims.popitem()[1].undo()

    def _claim(self, path: Path, *, own: bool) -> None:
        """Nobody knows what a step will write in a folder: keep what it wrote there before, and watch."""
        if path in self._claims:
            return
        watch_inside = own and not self._holds_others_files(path)
        claim = Claim(self._session.state, path)
        is_file = claim.take(own=watch_inside)
        self._claims[path] = claim
        if watch_inside and not is_file:
            self._folders[path] = {file: signature_of(file) for file in files_in(path)}
        if own and not is_file and self._previous and self.root:
            for output in self._previous.outputs:
                if path in (self.root / output).parents:
                    self._claim(self.root / output, own=False)

    def _assert_right_to(self, path: Path) -> None:
        session = self._session
        owner = session.owners.get(path)
        if owner is None or not owner.exclusive or owner.unit == (session.flow.id, self._key):
            return
        if rival := living_claim(owner, path, session.flow, session.catalog, session.flow.trigger.settle):
            output = self.relative(path)
            raise OutputTakenError(
                f"{session.flow.places.file_name(self._key)} and {rival} both write {output}, which "
                "belongs to the second. Rename one of them, or give them different outputs.",
                output,
                rival,
            )
        self.displaced[owner.unit] = owner

    def _is_source(self, path: Path) -> bool:
        flow = self._session.flow
        source, mirror = flow.places.source, flow.places.mirror
        if source is None or mirror is None or not path.is_relative_to(source):
            return False
        if path == source or path == flow.places.source_file(self._key):
            return True
        if not is_watched(path.name, flow.trigger.extensions):
            return False
        if source != mirror:
            return not mirror.is_relative_to(source)
        earlier = (*self._previous.outputs, *self._previous.shared) if self._previous else ()
        return path.is_file() and not (
            self._session.owners.is_output(path, flow) or self.relative(path) in earlier
        )

    def _holds_others_files(self, path: Path) -> bool:
        """`b/` beside `b.xlsx` holds sources, or their outputs, and those are not this unit's to undo."""
        source = self._session.flow.places.source_root
        return source is not None and (source == self.root or (source / self.relative(path)).is_dir())
