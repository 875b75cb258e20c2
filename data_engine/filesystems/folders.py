"""A `Folder` on a server or in an object store, reached through fsspec."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from data_engine.errors import RefusedLoginError, ThrottledError, UnavailableError
from data_engine.filesystems.connections import connected
from data_engine.filesystems.protocols import protocol_of
from data_engine.model.address import Address
from data_engine.storage.contents import Content, write_to
from data_engine.storage.folders import Folder, LocalFolder
from data_engine.storage.names import short_hash

LARGE = 4 << 20
"""An object of more bytes than this is read in ranges."""
_MOST_ASKED_ONE_BY_ONE = 8
"""To learn of more files than this, the folder is listed."""


def open_folder(address: Address) -> Folder:
    return LocalFolder(address.path) if address.path else RemoteFolder(address)


class RemoteFolder:
    """Only fsspec's calls for single files are used, since the others take `*` in a name for a pattern."""

    def __init__(self, address: Address) -> None:
        self._address, self._protocol = address, protocol_of(address)

    def under(self, name: str) -> "RemoteFolder":
        place, mark, query = self._address.url.partition("?")
        return RemoteFolder(Address(url=f"{place}/{name}{mark}{query}", options=self._address.options))

    def signatures(
        self, names: Sequence[str], *, others: str | tuple[str, ...] | None = None
    ) -> dict[str, str]:
        if not names and others is None:
            return {}
        with connected(self._address) as (fs, root):
            found = {}
            if others is not None or len(names) > _MOST_ASKED_ONE_BY_ONE:
                with suppress(FileNotFoundError):
                    found = dict(self._listed(fs, root, names))
            else:
                for name in names:
                    with suppress(FileNotFoundError):
                        found[name] = fs.info(f"{root}/{name}")
        wanted = set(names)
        return {
            name: self._signature(entry)
            for name, entry in found.items()
            if entry["type"] == "file"
            and (name in wanted or (others is not None and _is_listed(name, others)))
        }

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """A large object is read in ranges, since often only its footer is wanted. Others are downloaded."""
        with connected(self._address) as (fs, root), TemporaryDirectory(prefix="data-engine-") as folder:
            path, copy = f"{root}/{name}", Path(folder, "copy")
            if not self._protocol.is_object_store:
                fs.get_file(path, str(copy))
            elif (entry := fs.info(path))["size"] <= LARGE:
                fs.get_revision(path, entry[self._protocol.tags[0]], copy)
            with copy.open("rb") if copy.exists() else fs.open(path, "rb", block_size=LARGE) as file:
                yield file

    def delete(self, names: Sequence[str]) -> None:
        if not names:
            return
        with connected(self._address) as (fs, root):
            for name in names:
                with suppress(FileNotFoundError):
                    fs.rm_file(f"{root}/{name}")

    def write(self, files: Mapping[str, Content], *, durable: bool = True) -> None:
        if not files:
            return
        with self.blaming_the_file(), connected(self._address) as (fs, root):
            self._upload(fs, {f"{root}/{name}": content for name, content in files.items()})

    @contextmanager
    def blaming_the_file(self) -> Iterator[None]:
        """If a write fails and a probe succeeds, raise `OSError`, which fails one file and pauses no flow.

        The server then refuses only this file, for its name or because someone has it open.
        """
        try:
            yield
        except UnavailableError as error:
            if self._protocol.is_object_store or isinstance(error, RefusedLoginError | ThrottledError):
                raise
            self.probe()
            raise OSError(str(error)) from None

    def probe(self) -> None:
        with connected(self._address) as (fs, root):
            self._upload(fs, {(path := f"{root}/.{token_hex(4)}.tmp"): b"probe"})
            fs.rm_file(path)

    def _upload(self, fs: Any, files: Mapping[str, Content]) -> None:
        """Write each file atomically. An object store does that itself. Elsewhere, a draft is renamed."""
        try:
            if self._protocol.is_object_store:
                fs.pipe({path: one for path, one in files.items() if isinstance(one, bytes)}, batch_size=16)
                for path in (path for path, one in files.items() if not isinstance(one, bytes)):
                    _put(fs, path, files[path])
                return
            for path, content in files.items():
                _put(fs, draft := draft_for(fs, path), content)
                fs.mv(draft, path)
        except FileNotFoundError:
            raise UnavailableError(f"The bucket or share of {self._address} is missing. Create it.") from None

    def _listed(self, fs: Any, root: str, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
        """List every file. A hidden or unreadable subfolder is skipped, unless one of `names` is in it."""
        if self._protocol.is_object_store:
            yield from ((one["name"][len(root) + 1 :], one) for one in fs.objects(root, recursive=True))
            return
        needed = {str(above) for name in names for above in PurePosixPath(name).parents}
        for name, entry in walk(fs, root, lambda name, _: name in needed or _is_listed(name, "")):
            if not isinstance(entry, OSError):
                yield name, entry
            elif name in needed:
                raise entry

    def _signature(self, entry: Mapping[str, Any]) -> str:
        """Quotes are removed, because Azure puts them around a tag in some answers and not in others."""
        tag = next(
            (entry[name] for name in (*self._protocol.tags, "mtime", "created") if entry.get(name)), ""
        )
        return f"{entry['size']}:{tag}".replace('"', "")


def walk(fs: Any, root: str, enters: Callable[[str, Any], bool]) -> Iterator[tuple[str, Any]]:
    """The name and details of all but folders. A subfolder that cannot be listed comes with its error."""
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        try:
            entries = fs.ls(f"{root}/{folder}".rstrip("/") or fs.root_marker, detail=True)
        except (FileNotFoundError, PermissionError) as error:
            if not folder:
                raise
            yield folder, error
            continue
        for entry in entries:
            own = entry["name"].rstrip("/").rpartition("/")[2]
            name = f"{folder}/{own}" if folder else own
            if entry["type"] != "directory":
                yield name, entry
            elif own and enters(name, entry):
                waiting.append(name)


def draft_for(fs: Any, path: str) -> str:
    """Make a file's folder. The draft's name is always the same, so a retry clears away what a crash left."""
    folder, _, name = path.rpartition("/")
    fs.makedirs(folder or "/", exist_ok=True)
    return f"{folder}/.{short_hash(name)}.tmp"


def _put(fs: Any, path: str, content: Content) -> None:
    if isinstance(content, bytes):
        fs.pipe_file(path, content)
        return
    with TemporaryDirectory(prefix="data-engine-") as folder:  # fsspec uploads only a file with a name.
        fs.put_file(str(write_to(Path(folder, "copy"), content)), path)


def _is_listed(name: str, ending: str | tuple[str, ...]) -> bool:
    """Drafts and probes are hidden files."""
    return name.endswith(ending) and not name.rpartition("/")[2].startswith(".")
