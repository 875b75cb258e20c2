"""A unit for previews. Each path that it could write leads to a copy, made on first use."""

import shutil
from collections.abc import Callable
from pathlib import Path

from data_engine.execution.databases import Databases
from data_engine.execution.mirror import DATABASE_SUFFIXES, MirrorFiles
from data_engine.execution.session import Session
from data_engine.execution.unit import Unit
from data_engine.storage.locks import database_turn
from data_engine.storage.scope import Rows
from data_engine.storage.state import short_hash
from data_engine.tracking.records import Record


class _Copies:
    def __init__(self, session: Session) -> None:
        assert session.scratch
        self._scratch, self._real_mirror = session.scratch, session.flow.places.mirror
        self._made: set[Path] = set()
        self.mirror = session.scratch / "mirror"

    def of(self, path: Path, *, database: bool = False) -> Path:
        real = self._real_mirror
        if real and path.is_relative_to(self.mirror):
            copy, path = path, real / path.relative_to(self.mirror)
        elif path.is_relative_to(self._scratch):
            return path
        elif real and path.is_relative_to(real):
            copy = self.mirror / path.relative_to(real)
        else:
            copy = self._scratch / short_hash(str(path)) / path.name
        if copy not in self._made and not copy.exists():
            self._made.add(copy)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_file() and (database or path.suffix.lower() in DATABASE_SUFFIXES):
                with database_turn(path, write=False):
                    shutil.copyfile(path, copy)
                    if (log := path.with_name(f"{path.name}.wal")).exists():
                        shutil.copyfile(log, copy.with_name(log.name))
            elif path.is_file():
                shutil.copyfile(path, copy)
        return copy


class _ScratchDatabases(Databases):
    def __init__(self, session: Session, copies: _Copies) -> None:
        super().__init__(session)
        self._copies = copies

    def hold(self, path: Path) -> Path:
        return super().hold(self._copies.of(path, database=True))


class _ScratchMirror(MirrorFiles):
    def __init__(
        self, session: Session, key: str, take_database: Callable[[Path], Path], copies: _Copies
    ) -> None:
        super().__init__(session, key, None, take_database)
        self._copies = copies
        self.root = self.root and copies.mirror

    def take_file(self, path: Path, *, own: bool) -> Path:
        return super().take_file(self._copies.of(path), own=own)


class ScratchUnit(Unit):
    def output_path(self, path: Path) -> Path:
        return super().output_path(self._copies.of(path))

    def note_rows(self, rows: Rows) -> None:
        pass

    def _open(self, previous: Record | None) -> tuple[Databases, MirrorFiles]:
        self._copies = _Copies(self.session)
        databases = _ScratchDatabases(self.session, self._copies)
        return databases, _ScratchMirror(self.session, self.key, databases.take, self._copies)

    def _workspace_file(self, folder: str, name: str) -> Path:
        return self.session.home / folder / name
