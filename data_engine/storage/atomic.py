"""Replacing a file so that readers see the old one or the new one, never a part."""

import errno
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha1
from pathlib import Path


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a hidden path beside `target`, and rename it over `target` if the block succeeds."""
    if not target.parent.is_dir():
        target.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(target, secrets.token_hex(4))
    try:
        yield draft
        draft.replace(target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def draft_of(target: Path, mark: str) -> Path:
    """The hidden path beside `target` to write first. `mark` tells several drafts of one target apart."""
    return target.with_name(f"{_draft_prefix(target)}{mark}.tmp")


def remove_drafts(target: Path) -> None:
    """Delete the drafts of `target` that a killed process left behind."""
    for draft in target.parent.glob(f"{_draft_prefix(target)}*.tmp"):
        draft.unlink(missing_ok=True)


def _draft_prefix(target: Path) -> str:
    # The name is hashed, because it may already be as long as the file system allows.
    return f".{sha1(os.fsencode(target.name)).hexdigest()[:12]}."


def flush(paths: Iterable[Path]) -> None:
    """Make files, or the names in folders, survive a power cut."""
    one_on_each_disk = {}
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        except (FileNotFoundError, PermissionError):  # Windows cannot open a folder, and needs no flush.
            continue
        try:
            os.fsync(descriptor)
            one_on_each_disk[os.fstat(descriptor).st_dev] = path
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some shares cannot flush a folder.
                raise
        finally:
            os.close(descriptor)
    for path in one_on_each_disk.values():
        _empty_the_disks_cache(path)


def _empty_the_disks_cache(path: Path) -> None:
    """On macOS, `fsync` stops at the disk's own cache. Emptying that is slow, and covers all its files."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError), ExitStack() as stack:  # A share has no such call.
            stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
