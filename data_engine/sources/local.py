"""A source that is a folder on a local disk or a mounted share."""

import errno
import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from data_engine.model.files import FileVersion, FolderStat, Page
from data_engine.model.seams import Source
from data_engine.storage.atomic import flush, remove_drafts, replacing
from data_engine.storage.fingerprints import signature_from

IsKnown = Callable[[str, str], bool]


class LocalSource:
    def __init__(self, root: Path) -> None:
        self.root = root

    def list(self, *, recursive: bool = True, is_known: IsKnown | None = None) -> Iterator[Page]:
        """Give one page for each folder. Hidden folders, and links to a folder above, are passed over.

        So is each file for whose key and revision `is_known` is true.
        """
        waiting: list[tuple[Path, str, tuple[str, ...]]] = [(self.root, "", ())]
        while waiting:
            folder, prefix, ancestors = waiting.pop()
            page = Page()
            try:
                details = folder.stat()
                identity = f"{details.st_dev}:{details.st_ino}" if details.st_ino else str(folder)
                is_hidden = getattr(details, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
                if prefix and (is_hidden or identity in ancestors):
                    continue
                subfolders = _read_folder(folder, prefix, page, is_known)
            except OSError as error:
                if not prefix:
                    raise
                yield Page(unreadable={prefix[:-1]: str(error.strerror)})
                continue
            page.folders[prefix] = FolderStat(
                identity, details.st_ctime if _has_our_clock(details.st_dev) else None
            )
            yield page
            if recursive:
                waiting += [
                    (folder / name, f"{prefix}{name}/", (*ancestors, identity)) for name in subfolders
                ]

    def digest(self) -> str:
        return tree_digest(self.root)

    def stat(self, key: str) -> FileVersion | None:
        try:
            details = (self.root / key).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return _version(key, _revision(details), details) if stat.S_ISREG(details.st_mode) else None

    def fetch(self, file: FileVersion, folder: Path) -> Path:
        return self.root / file.key

    def store(self, path: Path, key: str) -> None:
        target = self._free_path(key)
        remove_drafts(target)
        with replacing(target) as draft:
            shutil.copyfile(path, draft)
            with suppress(OSError):  # Some shares refuse to set a file's date.
                os.utime(draft, ns=(path.stat().st_mtime_ns,) * 2)
            flush([draft])
        flush([target.parent])

    def archive(self, file: FileVersion, to: Source, key: str, folder: Path) -> None:
        path = self.root / file.key
        if isinstance(to, LocalSource):
            try:
                target = path.rename(to._free_path(key))
            except OSError as error:
                if error.errno != errno.EXDEV:  # Only a move to another file system needs a copy.
                    raise
            else:
                flush([target.parent, path.parent])
                return
        to.store(path, key)
        self.delete(file)

    def delete(self, file: FileVersion) -> None:
        if (now := self.stat(file.key)) and now.revision == file.revision:
            (self.root / file.key).unlink(missing_ok=True)

    def _free_path(self, key: str) -> Path:
        if os.path.lexists(target := self.root / key):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
        target.parent.mkdir(parents=True, exist_ok=True)
        return target


def _read_folder(folder: Path, prefix: str, page: Page, is_known: IsKnown | None) -> list[str]:
    """Add a folder's files to the page, and give the names of its visible subfolders."""
    subfolders = []
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                if entry.is_file():
                    key, revision = prefix + entry.name, _revision(details := entry.stat())
                    if not (is_known and is_known(key, revision)):
                        page.files.append(_version(key, revision, details))
                elif entry.name[0] == ".":
                    continue
                elif entry.is_dir():
                    subfolders.append(entry.name)
                elif entry.is_symlink() and not Path(entry.path).exists():
                    page.unreadable[prefix + entry.name] = "it is a link that leads nowhere"
            except FileNotFoundError:
                continue
            except OSError as error:
                page.unreadable[prefix + entry.name] = str(error.strerror)
    return subfolders


def _revision(details: os.stat_result) -> str:
    """The change time is part of it, because an edit can keep both the size and the date."""
    size, modified, changed = signature_from(details)
    return f"{size}:{modified}:{changed}"


def _version(key: str, revision: str, details: os.stat_result) -> FileVersion:
    changed = details.st_ctime if _has_our_clock(details.st_dev) else None
    return FileVersion(key, revision, details.st_size, details.st_mtime, changed)


@cache
def _has_our_clock(device: int) -> bool:
    """Whether the change times on a device surely come from this machine's clock, and not from a share's."""
    if sys.platform == "win32":  # What Windows reports as the change time is when the file was made.
        return False
    # Linux gives the major number 0 to every file system that is not on a disk of its own, such as a share.
    is_disk = sys.platform == "linux" and os.major(device) != 0
    return is_disk or device in {Path(folder).stat().st_dev for folder in ("/", tempfile.gettempdir())}


def tree_digest(root: Path) -> str:
    """A hash that changes whenever a listing of the folder would, and costs far less than the listing."""
    digest, waiting, seen = hashlib.sha1(), [str(root)], set()
    while waiting:
        try:
            details = os.stat(folder := waiting.pop())  # noqa: PTH116
            identity = details.st_dev, details.st_ino or folder
            # A second link to a folder counts, as it gives the folder's files new names.
            digest.update(os.fsencode(f"{folder} {identity}"))
            if identity in seen:
                continue
            seen.add(identity)
            names, total = [], 0
            with os.scandir(folder) as entries:
                for entry in entries:
                    try:
                        if entry.is_file():
                            total = hash((total, *signature_from(entry.stat())))
                            names.append(entry.name)
                        elif entry.name[0] != ".":
                            waiting.append(entry.path)
                    except OSError as error:  # One entry that cannot be read must not hide the others.
                        names.append(f"{entry.name} {error.errno}")
            digest.update(os.fsencode(f"{total} {'/'.join(names)}"))
        except OSError as error:
            digest.update(os.fsencode(f"{folder} {error.errno}"))
    return digest.hexdigest()
