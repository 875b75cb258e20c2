"""Folders for downloads and for the copies that `load` scans.

They are deleted after use, or after a crash.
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
    """A path that whoever first needs it makes."""
    folder = state / "scratch" / secrets.token_hex(8)
    with Lock(folder.with_suffix(".lock"), folder):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def clear_dead_scratch(state: Path) -> None:
    """A folder's lock is free only when its process has died."""
    for folder in {entry.with_suffix("") for entry in (state / "scratch").glob("*")}:
        if (lock := Lock(folder.with_suffix(".lock"), folder)).try_acquire():
            shutil.rmtree(folder, ignore_errors=True)
            lock.release()


@cache
def folder_until_exit() -> Path:
    """For lazy frames that are handed to a caller, who may collect them at any time until the process
    ends."""
    folder = Path(tempfile.mkdtemp(prefix="data-engine-")).resolve()
    (lock := Lock(folder / "lock", folder)).acquire()
    (folder / "locked").touch()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(lock.release)
    _clear_dead_neighbours(folder)
    return folder


def _clear_dead_neighbours(own: Path) -> None:
    """What this user's killed processes have left, downloads included."""
    for other in own.parent.glob("data-engine-*"):
        with suppress(OSError):
            is_ours = other.lstat().st_uid == own.stat().st_uid and (other / "locked").exists()
            if is_ours and other != own and not Lock(other / "lock", other).is_held():
                shutil.rmtree(other, ignore_errors=True)
