"""Temporary folders for downloads and for the copies that `load` scans.

Each has a lock, so that a later process can tell that its owner has died, and delete it.
"""

import atexit
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from data_engine.storage.locks import Lock


@contextmanager
def scratch_folder(state: Path) -> Iterator[Path]:
    """Give the path of a folder that is deleted after the block. Whoever first needs it creates it."""
    folder = state / "scratch" / secrets.token_hex(8)
    with Lock(folder.with_suffix(".lock"), folder):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def clear_dead_scratch(state: Path) -> None:
    """Delete the scratch folders whose processes have died."""
    for folder in {entry.with_suffix("") for entry in (state / "scratch").glob("*")}:
        if (lock := Lock(folder.with_suffix(".lock"), folder)).try_acquire():
            shutil.rmtree(folder, ignore_errors=True)
            lock.release()


@cache
def folder_until_exit() -> Path:
    """A folder that lasts as long as the process, for lazy frames that a caller may collect at any time."""
    folder = Path(tempfile.mkdtemp(prefix="data-engine-")).resolve()
    (lock := Lock(folder / "lock", folder)).acquire()
    (folder / "locked").touch()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(lock.release)
    _clear_dead_neighbours(folder)
    return folder


def _clear_dead_neighbours(own: Path) -> None:
    """Delete the folders that this user's killed processes left beside `own`."""
    for other in own.parent.glob("data-engine-*"):
        with suppress(OSError):
            is_ours = other.lstat().st_uid == own.stat().st_uid and (other / "locked").exists()
            if is_ours and other != own and not Lock(other / "lock", other).is_taken():
                shutil.rmtree(other, ignore_errors=True)
