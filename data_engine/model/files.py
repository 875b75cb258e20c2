"""What a source lists. Keys are paths under the source's root, with forward slashes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from data_engine.storage.names import short_hash

_TEMPORARY_STARTS = (".", "~$")
_TEMPORARY_ENDINGS = (
    *("~", ".tmp", ".temp", ".swp"),
    *(".part", ".partial", ".filepart", ".crdownload", ".download"),
)
_MADE_BY_THE_SYSTEM = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}


class FileVersion(NamedTuple):
    key: str
    revision: str
    """A text that only its source can interpret. While it is the same, the file is not read again."""
    size: int
    modified: float
    changed: float | None = None
    """When the file last changed by this machine's clock, if the source can tell."""


class FolderStat(NamedTuple):
    """What a local file system knows of a folder. Other sources list no folders."""

    identity: str
    """It changes when another directory takes this path, as when a mount has dropped."""
    changed: float | None


@dataclass
class Page:
    """A part of a listing. A source leaves out hidden folders, and no other file or folder."""

    files: list[FileVersion] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    """The folders and links that could not be listed, each with the system's reason."""
    ignored: dict[str, str] = field(default_factory=dict)
    """The files that no flow may take, such as a stranger's mail, each with the reason."""
    folders: dict[str, FolderStat] = field(default_factory=dict)
    """The key of the root is `""`, and every other key ends in a slash."""


def is_watched(name: str, extensions: tuple[str, ...] | None) -> bool:
    """The one rule for which file names count, shared by `watch` and `collect`."""
    lower = name.lower()
    temporary = lower.startswith(_TEMPORARY_STARTS) or lower.endswith(_TEMPORARY_ENDINGS)
    return not (temporary or lower in _MADE_BY_THE_SYSTEM) and (not extensions or lower.endswith(extensions))


def in_order(keys: Iterable[str]) -> list[str]:
    """Sort keys folder by folder, as `Path` objects sort."""
    return sorted(keys, key=lambda key: key.split("/"))


def base_name(key: str) -> str:
    return key.rpartition("/")[2]


def revision_of_all(files: Mapping[str, FileVersion]) -> str:
    """One revision for a set of files, which changes when any of them is added, removed or changed."""
    return short_hash(*(f"{key} {files[key].revision}" for key in sorted(files)))
