"""A folder of files that are each written whole, for the store and the mirror. This one is local."""

import errno
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, Protocol

from data_engine.errors import UnavailableError
from data_engine.storage.atomic import draft_of, flush
from data_engine.storage.contents import Content, write_to


class Folder(Protocol):
    """A name is a file's path under the folder. A signature is a text that changes when the file does."""

    def signatures(
        self, names: Sequence[str], *, others: str | tuple[str, ...] | None = None
    ) -> dict[str, str]:
        """The signature of each named file that exists, and of every visible one that ends in `others`."""

    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        """A seekable reader. Raises `FileNotFoundError` if there is no such file."""

    def write(self, files: Mapping[str, Content], *, durable: bool = True) -> None:
        """Add or replace files, each whole or not at all. Unless `durable`, a power cut may lose them."""

    def delete(self, names: Sequence[str]) -> None: ...

    def under(self, name: str) -> "Folder": ...

    def probe(self) -> None:
        """Raise `UnavailableError` if files cannot be written to the folder just now."""


class LocalFolder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def under(self, name: str) -> "LocalFolder":
        return LocalFolder(self.root / name)

    def signatures(
        self, names: Sequence[str], *, others: str | tuple[str, ...] | None = None
    ) -> dict[str, str]:
        found = {} if others is None else dict(self.walk(others))
        # A listing misses files in linked folders, and files whose name is stored in another case.
        for name in set(names) - found.keys():
            try:
                found[name] = output_signature((self.root / name).stat())
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL):
                    raise UnavailableError(
                        f"{self.root / name} cannot be read ({error.strerror})."
                    ) from error
        return found

    def open(self, name: str) -> BinaryIO:
        return (self.root / name).open("rb")

    def write(self, files: Mapping[str, Content], *, durable: bool = True) -> None:
        drafts = {name: self._draft(name) for name in files}
        folders = {draft.parent for draft in drafts.values()}
        try:
            for folder in folders:
                folder.mkdir(parents=True, exist_ok=True)
            for name, draft in drafts.items():
                write_to(draft, files[name])
            flush(drafts.values() if durable else ())
            for name, draft in drafts.items():
                draft.replace(self.root / name)
        except BaseException:
            for draft in drafts.values():
                with suppress(OSError):
                    draft.unlink()
            raise
        flush(folders if durable else ())

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            self._draft(name).unlink(missing_ok=True)
            (self.root / name).unlink(missing_ok=True)
        flush({(self.root / name).parent for name in names})
        remove_empty_folders(self.root, names)

    def probe(self) -> None:
        probe = self.root / f".{secrets.token_hex(4)}.tmp"
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            probe.write_bytes(bytes(1 << 16))
        except OSError as error:
            raise UnavailableError(f"{self.root} cannot be written to ({error.strerror}).") from error
        finally:
            with suppress(OSError):
                probe.unlink()

    def discard_drafts(self, names: Sequence[str] | None = None) -> None:
        """Delete what a writer of these files, or of any, left when it died."""
        for draft in self.root.rglob(".*.next.tmp") if names is None else map(self._draft, names):
            with suppress(OSError):
                draft.unlink()

    def _draft(self, name: str) -> Path:
        """A file's draft always has the same path, so that the next write replaces one that a crash left."""
        return draft_of(self.root / name, "next")

    def walk(self, ending: str | tuple[str, ...]) -> Iterator[tuple[str, str]]:
        """The name and the signature of each visible file with this ending."""
        waiting = [(str(self.root), "")]
        while waiting:
            folder, prefix = waiting.pop()
            try:
                entries = os.scandir(folder)
            except OSError:
                continue
            with entries:
                for entry in entries:
                    if (name := entry.name)[0] == ".":
                        continue
                    try:
                        if name.endswith(ending) and entry.is_file():
                            yield prefix + name, output_signature(entry.stat())
                        elif entry.is_dir(follow_symlinks=False):
                            waiting.append((entry.path, f"{prefix}{name}/"))
                    except FileNotFoundError:
                        continue


def remove_empty_folders(root: Path, names: Sequence[str]) -> None:
    """Remove the folders that deleting these files has emptied."""
    for name in names:
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (root / folder).rmdir()


@cache
def ignores_case(folder: Path) -> bool:
    """Whether two names that differ only in case are one file here, as on macOS and Windows."""
    folder.mkdir(parents=True, exist_ok=True)
    probe = folder / f".case-{secrets.token_hex(4)}.tmp"
    probe.touch()
    try:
        return probe.with_name(probe.name.upper()).exists()
    finally:
        probe.unlink()


def output_signature(details: os.stat_result) -> str:
    """It has no change time, because renaming a draft changes that."""
    return f"{details.st_size}:{details.st_mtime_ns}"
