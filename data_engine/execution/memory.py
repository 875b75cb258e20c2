"""What one unit keeps in `.state` between runs: caches, row state, stored steps and debug files."""

import filecmp
import secrets
import shutil
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from data_engine.authoring.steps import StoredCall
from data_engine.execution.session import Session
from data_engine.storage.state import short_hash
from data_engine.tracking.outputs import step_result_path

DEBUG_UNITS_KEPT = 200


class Memory:
    """New files are drafts until `commit`, which also drops whatever this attempt did not use."""

    def __init__(self, session: Session, key: str) -> None:
        self._session, self._key = session, key
        self._drafts: dict[Path, Path] = {}
        self._kept: set[Path] = set()

    @cached_property
    def folder(self) -> Path:
        return self._session.folder / "units" / short_hash(self._key)

    @cached_property
    def debug_folder(self) -> Path:
        return self._session.folder / "debug" / short_hash(self._key)

    def keep(self, file: Path) -> Path:
        self._kept.add(file)
        return file

    def draft(self, target: Path) -> Path:
        """Where to write what `target` should hold once the unit has succeeded."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return self._drafts.setdefault(self.keep(target), self.folder / f"{secrets.token_hex(8)}.draft")

    def commit(self) -> None:
        for target, draft in self._drafts.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists() and filecmp.cmp(draft, target, shallow=False):
                draft.unlink()  # its date stays, so flows that load it are not run for nothing
            else:
                draft.replace(target)
        whole_flow_ran = self._session.steps is None and self._session.flow.origin.version
        if whole_flow_ran and self.folder.exists():
            for file in set(self.folder.iterdir()) - self._kept:
                file.unlink()

    def undo(self) -> None:
        for draft in self._drafts.values():
            draft.unlink(missing_ok=True)

    def forget_debug(self) -> None:
        if self.debug_folder.exists():
            shutil.rmtree(self.debug_folder, ignore_errors=True)

    def forget(self) -> None:
        self.forget_debug()
        shutil.rmtree(self.folder, ignore_errors=True)
        for name, step in self._session.flow.outputs.items():
            if isinstance(step, StoredCall):
                step_result_path(self._session.folder, name, self._key).unlink(missing_ok=True)


def prune(session: Session, keys: Collection[str]) -> None:
    """Drop the results of steps that are no longer assets, and all but the newest debug files."""
    named = {short_hash(name) for name in session.flow.outputs}
    for stored in (session.folder / "steps").glob("*") if session.flow.origin.version else ():
        if stored.stem not in named:
            shutil.rmtree(stored) if stored.is_dir() else stored.unlink()
    folders = list((session.folder / "debug").glob("*"))
    if len(folders) > DEBUG_UNITS_KEPT:
        fresh = {short_hash(key) for key in keys}
        for folder in sorted(folders, key=_modified)[:-DEBUG_UNITS_KEPT]:
            if folder.name not in fresh:
                shutil.rmtree(folder, ignore_errors=True)


def _modified(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except FileNotFoundError:  # another run is pruning too
        return 0
