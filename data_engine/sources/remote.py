"""A source that is a folder on a server or in an object store, reached through fsspec."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

from data_engine.errors import UnavailableError
from data_engine.filesystems import connected, protocol_of
from data_engine.filesystems.folders import RemoteFolder, draft_for, walk
from data_engine.filesystems.object_store import ObjectStore
from data_engine.model.address import Address
from data_engine.model.files import FileVersion, Page, base_name
from data_engine.model.seams import Source
from data_engine.sources.entries import add_entry, is_hidden_folder, version_of, why_unsafe


class RemoteSource:
    """Only fsspec's calls for one file are used, since the others take `*` in a name for a pattern."""

    digest = None

    def __init__(self, address: Address) -> None:
        self.address, self._protocol = address, protocol_of(address)

    def list(self, *, recursive: bool = True) -> Iterator[Page]:
        """Give the whole listing as one page, so that no caller sees a part of a listing that then fails."""
        page = Page()
        with connected(self.address) as (fs, root):
            if self._protocol.is_object_store:
                self._list_objects(fs, root, page, recursive=recursive)
            else:
                self._list_folders(fs, root, page, recursive=recursive)
        yield page

    def stat(self, key: str) -> FileVersion | None:
        with connected(self.address) as (fs, root):
            return self._stat(fs, root, key)

    def fetch(self, file: FileVersion, folder: Path) -> Path:
        """Raises `PermissionError` if the server lists the file but refuses to give it."""
        if why := why_unsafe(file.key):
            raise OSError(errno.EINVAL, why, file.key)
        target = folder / file.key
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
        self._wait_for_next_time_step(file)
        try:
            with connected(self.address) as (fs, root):
                is_refused = not self._download(fs, root, file, target)
            if is_refused:
                raise PermissionError(errno.EACCES, "the server refuses it", self.address.joined(file.key))
        except BaseException:
            target.unlink(missing_ok=True)
            raise
        os.utime(target, ns=(round(Fraction(file.modified) * 10**9),) * 2)
        return target

    def store(self, path: Path, key: str) -> None:
        path.stat()  # If the local file has gone, that is no fault of the server's.
        with RemoteFolder(self.address).blaming_the_file(), connected(self.address) as (fs, root):
            _require_free(fs, root, key)
            try:
                self._upload(fs, path, f"{root}/{key}")
            except FileNotFoundError:
                raise UnavailableError(
                    f"The bucket or share of {self.address} is missing. Create it."
                ) from None

    def archive(self, file: FileVersion, to: Source, key: str, folder: Path) -> None:
        if not (isinstance(to, RemoteSource) and self._can_rename_into(to) and self._rename(file, to, key)):
            to.store(self.fetch(file, folder), key)
            self.delete(file)

    def rewrites_files_from(self, source: Source) -> bool:
        """Whether a file that is archived here may come to have other bytes."""
        return self._protocol.rewrites and not (
            isinstance(source, RemoteSource) and source._can_rename_into(self)
        )

    def _rename(self, file: FileVersion, to: "RemoteSource", key: str) -> bool:
        """Gives `False` if the file has to be copied."""
        with connected(to.address) as (_, other_root):
            target = f"{other_root}/{key}"
        with connected(self.address) as (fs, root):
            _require_free(fs, other_root, key)
            fs.makedirs(target.rpartition("/")[0] or "/", exist_ok=True)
            self._require_revision(fs, root, file)
            try:
                fs.mv_new(f"{root}/{file.key}", target)
                return True
            except OSError as error:
                # SFTP gives no reason when the target is on another disk, nor for most other failures.
                if type(error) is OSError and error.errno in (None, errno.EXDEV):
                    return False
                if not isinstance(error, PermissionError):
                    raise
        raise self._refusal("move", file)

    def delete(self, file: FileVersion) -> None:
        with suppress(FileNotFoundError):
            with connected(self.address) as (fs, root):
                self._require_revision(fs, root, file)
                with suppress(PermissionError):
                    if self._protocol.is_object_store:
                        fs.rm_revision(f"{root}/{file.key}", file.revision)
                    else:
                        fs.rm_file(f"{root}/{file.key}")
                    return
            raise self._refusal("delete", file)

    def _list_objects(self, fs: ObjectStore, root: str, page: Page, *, recursive: bool) -> None:
        for entry in fs.objects(root, recursive=recursive):
            key = entry["name"][len(root) + 1 :]
            *folders, name = key.split("/")
            # A key that ends in a slash is a folder that someone made in a console.
            if name and entry["type"] == "file" and not any(map(is_hidden_folder, folders)):
                add_entry(page, key, entry, self._protocol)

    def _list_folders(self, fs: Any, root: str, page: Page, *, recursive: bool) -> None:
        def enters(key: str, folder: Any) -> bool:
            return recursive and not (base_name(key).startswith(".") or folder.get("hidden"))

        for key, entry in walk(fs, root, enters):
            if isinstance(entry, OSError):
                page.unreadable[key] = str(entry.strerror or "it has gone")
            else:
                add_entry(page, key, entry, self._protocol)

    def _stat(self, fs: Any, root: str, key: str) -> FileVersion | None:
        if why_unsafe(key):
            return None
        try:
            entry = fs.info(f"{root}/{key}")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            if not self._protocol.is_object_store:
                raise
            # An object that may not be read has no details either. The listing has, if the login is good.
            beside = fs.objects(f"{root}/{key}".rpartition("/")[0], recursive=False)
            if (entry := next((one for one in beside if one["name"] == f"{root}/{key}"), None)) is None:
                return None
        return version_of(key, entry, self._protocol) if entry["type"] == "file" else None

    def _require_revision(self, fs: Any, root: str, file: FileVersion) -> None:
        if (now := self._stat(fs, root, file.key)) is None or now.revision != file.revision:
            raise FileNotFoundError(self.address.joined(file.key))

    def _download(self, fs: Any, root: str, file: FileVersion, target: Path) -> bool:
        """Gives `False` if the server refuses just this file.

        After an error, the file's details are asked for. That raises if the file has changed, or if it is
        the login that the server refuses.
        """
        try:
            if self._protocol.is_object_store:
                fs.get_revision(f"{root}/{file.key}", file.revision, target)
                return True
            fs.get_file(f"{root}/{file.key}", str(target))
        except OSError as error:
            self._require_revision(fs, root, file)
            if isinstance(error, PermissionError):
                return False
            raise
        self._require_revision(fs, root, file)
        return True

    def _upload(self, fs: Any, path: Path, target: str) -> None:
        if self._protocol.is_object_store:
            fs.put_file(str(path), target, mode="create")
        else:
            fs.put_file(str(path), draft := draft_for(fs, target))
            (fs.mv_new if self._protocol.renames else fs.mv)(draft, target)

    def _wait_for_next_time_step(self, file: FileVersion) -> None:
        """Where times are whole seconds, an edit later in the same second would never be noticed."""
        if 0 < (rest := file.modified + self._protocol.time_step - time.time()) <= self._protocol.time_step:
            time.sleep(rest)

    def _can_rename_into(self, other: "RemoteSource") -> bool:
        """Renaming needs the same top folder, since another may be on another share, library or disk."""
        trees = [one.url.split("/")[:4] for one in (self.address, other.address)]
        return (
            self._protocol.renames and trees[0] == trees[1] and self.address.options == other.address.options
        )

    def _refusal(self, verb: str, file: FileVersion) -> PermissionError:
        return PermissionError(
            errno.EACCES, f"the server refuses to {verb} it", self.address.joined(file.key)
        )


def _require_free(fs: Any, root: str, key: str) -> None:
    """Raise `FileExistsError` if the name is taken. fsspec's `exists` would answer no after any failure."""
    if why := why_unsafe(key):
        raise UnavailableError(f"{key} cannot be stored: {why}.")
    with suppress(FileNotFoundError):
        fs.info(f"{root}/{key}")
        raise FileExistsError(key)
