"""Listing a source. Nothing here opens a file."""

import os
import stat
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from data_engine.authoring.flow import Flow
from data_engine.authoring.places import WHOLE
from data_engine.storage.files import Signature, signature_from, signature_of
from data_engine.storage.state import short_hash
from data_engine.workspace import MODULES, resolve_path

TEMPORARY = "temporary or hidden"
_TEMPORARY_STARTS = (".", "~$")
_TEMPORARY_ENDINGS = ("~", ".tmp", ".temp", ".part", ".partial", ".crdownload", ".download", ".swp")


class KnownOutputs(Protocol):
    def is_output(self, path: Path, flow: Flow) -> bool: ...


@dataclass
class Listing:
    """Paths are relative to the source root, with forward slashes."""

    files: dict[str, Signature] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    folders: dict[str, int] = field(default_factory=dict)
    """When each folder last gained or lost an entry. The root is `""`; the others end in a slash."""
    problem: str | None = None
    """Why the absence of a file proves nothing just now."""

    @property
    def reachable(self) -> bool:
        return "" in self.folders

    def doubt(self, name: str) -> str | None:
        """Why `name` may exist although it is not listed."""
        hidden = (why for place, why in self.unreadable.items() if f"{name}/".startswith(f"{place}/"))
        return self.problem or next(hidden, None)

    def last_change_near(self, name: str) -> int:
        """A file that is not listed has been gone at least since this time."""
        while name:
            name = name.rpartition("/")[0]
            if changed := self.folders.get(f"{name}/" if name else ""):
                return changed
        return 0


def scan(flow: Flow, outputs: KnownOutputs) -> Listing:
    source, mirror = flow.places.source, flow.places.mirror
    if source is None:
        return Listing(folders={"": 0})
    if flow.places.one_file:
        listing = walk(source.parent, (source.name.lower(),), recursive=False)
        signature = signature_of(source)
        listing.files, listing.ignored = {source.name: signature} if signature else {}, {}
    else:
        listing = walk(source, flow.trigger.extensions, recursive=True, skip=mirror)
        if source == mirror:
            for name in [name for name in listing.files if outputs.is_output(source / name, flow)]:
                del listing.files[name]
    if not listing.reachable or (flow.places.one_file and not listing.files):
        listing.problem = (listing.problem or "") + _hint(flow) or None
    return listing


def walk(
    root: Path, extensions: tuple[str, ...] | None, *, recursive: bool, skip: Path | None = None
) -> Listing:
    """The one rule for which files count, shared by `watch` and `collect`."""
    listing = Listing()
    waiting: list[tuple[Path, str, tuple[object, ...]]] = [(root, "", ())]
    while waiting:
        folder, prefix, above = waiting.pop()
        try:
            about = folder.stat()
            identity = (about.st_dev, about.st_ino) if about.st_ino else folder
            hidden = getattr(about, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
            if prefix and (hidden or folder == skip or identity in above):
                continue
            below = _read_folder(folder, prefix, extensions, listing)
        except OSError as error:
            if prefix:
                listing.unreadable[prefix[:-1]] = _unreadable(prefix[:-1], error)
            else:
                listing.problem = (
                    f"The folder {root} cannot be reached ({error.strerror}), so nothing is removed."
                )
            continue
        listing.folders[prefix] = about.st_ctime_ns
        if recursive:
            waiting += [
                (folder / name, f"{prefix}{name}/", (*above, identity)) for name in below if name[0] != "."
            ]
    if not (listing.problem or listing.files or any(why != TEMPORARY for why in listing.ignored.values())):
        listing.problem = f"The folder {root} is empty, as a dropped share would be, so nothing is removed."
    return listing


def _read_folder(
    folder: Path, prefix: str, extensions: tuple[str, ...] | None, listing: Listing
) -> list[str]:
    """Add a folder's files to the listing, and give the names of its subfolders."""
    below = []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name
            try:
                if entry.is_file() and is_watched(entry.name, extensions):
                    listing.files[name] = signature_from(entry.stat())
                elif entry.is_dir() or (entry.is_symlink() and "." not in entry.name and not entry.is_file()):
                    below.append(entry.name)  # a link to a folder that is down turns out unreadable
                elif not is_watched(entry.name, None):
                    listing.ignored[name] = TEMPORARY
                else:
                    wanted = " or ".join(extensions) if extensions and entry.is_file() else "a regular file"
                    listing.ignored[name] = f"not {wanted}"
            except FileNotFoundError:
                continue
            except OSError as error:
                listing.unreadable[name] = _unreadable(name, error)
    return below


def is_watched(name: str, extensions: tuple[str, ...] | None) -> bool:
    lower = name.lower()
    temporary = lower.startswith(_TEMPORARY_STARTS) or lower.endswith(_TEMPORARY_ENDINGS)
    return not temporary and (not extensions or lower.endswith(extensions))


def units_of(flow: Flow, listing: Listing) -> Mapping[str, Signature]:
    """The units of work that the listing holds, by key."""
    places = flow.places
    if places.per_file:
        return listing.files
    if places.source is None:
        return {WHOLE: (0, 0, 0)}
    if not listing.files:
        return {}
    if places.one_file:
        return {WHOLE: listing.files[places.source.name]}
    return {WHOLE: combined(listing.files)}


def combined(files: Mapping[str, Signature]) -> Signature:
    """One signature for a set of files."""
    fingerprint = int(short_hash(repr(sorted(files.items())))[:12], 16)
    return len(files), fingerprint, max((signature[2] for signature in files.values()), default=0)


def age(changed_at: int) -> float:
    """Seconds since a change time. Windows has none, so there nothing is known to be old."""
    return 0 if os.name == "nt" else time.time() - changed_at / 1e9


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: name.split("/"))


def _unreadable(name: str, error: OSError) -> str:
    return f"{name} cannot be read ({error.strerror}), so nothing in it is removed."


def _hint(flow: Flow) -> str:
    workspace, source = flow.origin.workspace, flow.trigger.source
    if not (workspace and source):
        return ""
    setting, other = (
        (MODULES, workspace.root / MODULES)
        if workspace.base == workspace.root
        else ("workspace", workspace.root)
    )
    if (found := resolve_path(source, other)) != flow.places.source and signature_of(found):
        return f' {found} does exist. To use it, put paths_relative_to = "{setting}" in workspace.toml.'
    is_file_now = not flow.places.one_file and os.path.isfile(flow.places.source or "")  # noqa: PTH113
    return " It is a file: reload the definitions to watch it as one." if is_file_now else ""
