"""An `OutputFolder` on a local disk or a mounted share."""

import errno
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from data_engine.errors import UnavailableError
from data_engine.storage.atomic import draft_of, flush


class LocalFolder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def signatures(self, names: Sequence[str], *, others: bool = False) -> dict[str, str]:
        found = dict(self._walk(str(self.root), "")) if others else {}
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

    @contextmanager
    def change(self, write: Mapping[str, bytes], delete: Sequence[str]) -> Iterator[Mapping[str, str]]:
        drafts = {name: self._draft(name) for name in write}
        folders = {draft.parent for draft in drafts.values()}
        try:
            for folder in folders:
                folder.mkdir(parents=True, exist_ok=True)
            for name, draft in drafts.items():
                draft.write_bytes(write[name])
            flush(drafts.values())
            yield {name: output_signature(draft.stat()) for name, draft in drafts.items()}
            # Deletions come first: where case is ignored, Report.parquet and report.parquet are one file.
            for name in delete:
                self.discard_draft(name)
                (self.root / name).unlink(missing_ok=True)
            for name, draft in drafts.items():
                draft.replace(self.root / name)
        except BaseException:
            for draft in drafts.values():
                with suppress(OSError):
                    draft.unlink()
            raise
        flush(folders | {(self.root / name).parent for name in delete})
        remove_empty_folders(self.root, delete)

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

    def discard_draft(self, name: str) -> None:
        self._draft(name).unlink(missing_ok=True)

    def _draft(self, name: str) -> Path:
        """A file's draft always has the same path, so that the next write replaces one that a crash left."""
        return draft_of(self.root / name, "next")

    def _walk(self, folder: str, prefix: str) -> Iterator[tuple[str, str]]:
        try:
            with os.scandir(folder) as listed:
                entries = list(listed)
        except OSError:
            return
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.name.endswith(".parquet") and entry.is_file():
                    yield prefix + entry.name, output_signature(entry.stat())
                elif entry.name[0] != "." and entry.is_dir(follow_symlinks=False):
                    yield from self._walk(entry.path, f"{prefix}{entry.name}/")


def remove_empty_folders(root: Path, names: Sequence[str]) -> None:
    """Remove the folders that deleting these files has emptied."""
    for name in names:
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (root / folder).rmdir()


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
    """A local file's `Receipt.signature`. It has no change time, because renaming a draft changes that."""
    return f"{details.st_size}:{details.st_mtime_ns}"
