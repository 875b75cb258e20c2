"""What one unit keeps in `.state/` between runs: caches, row state, stored inputs and debug files."""

import secrets
import shutil
from collections.abc import Collection
from pathlib import Path

from data_engine.storage.atomic import flush
from data_engine.storage.names import short_hash

DEBUG_UNITS_KEPT = 200


class UnitCache:
    """One unit's cache files, as one attempt changes them. New files are drafts until `commit`."""

    def __init__(self, flow_folder: Path, key: str) -> None:
        name = short_hash(key)
        self.folder, self.debug_folder = flow_folder / "units" / name, flow_folder / "debug" / name
        self._drafts: dict[Path, Path] = {}
        self._kept: set[Path] = set()

    def keep(self, file: Path) -> Path:
        """Mark a file as used by this attempt, so that `commit` does not drop it."""
        self._kept.add(file)
        return file

    def draft(self, target: Path) -> Path:
        """Where to write what `target` should hold once the unit has succeeded."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return self._drafts.setdefault(self.keep(target), self.folder / f"{secrets.token_hex(8)}.draft")

    def commit(self, *, drop_unused: bool) -> None:
        """Put the drafts in place and, with `drop_unused`, delete the files that were not used."""
        flush(self._drafts.values())
        for target, draft in self._drafts.items():
            draft.replace(target)
        if drop_unused and self.folder.exists():
            for file in set(self.folder.iterdir()) - self._kept:
                file.unlink()

    def undo(self) -> None:
        for draft in self._drafts.values():
            draft.unlink(missing_ok=True)

    def forget_debug(self) -> None:
        if self.debug_folder.exists():
            shutil.rmtree(self.debug_folder, ignore_errors=True)

    def forget(self) -> None:
        """Delete everything that is kept for the unit."""
        self.forget_debug()
        shutil.rmtree(self.folder, ignore_errors=True)


def prune_debug(flow_folder: Path, keys: Collection[str]) -> None:
    """Drop all but the newest debug files, and those of this run."""
    folders = list((flow_folder / "debug").glob("*"))
    if len(folders) > DEBUG_UNITS_KEPT:
        fresh = {short_hash(key) for key in keys}
        for folder in sorted(folders, key=_modified)[:-DEBUG_UNITS_KEPT]:
            if folder.name not in fresh:
                shutil.rmtree(folder, ignore_errors=True)


def _modified(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except FileNotFoundError:  # Another run is pruning too.
        return 0
