"""The lookups that one import of a flow's code has read, and may hold in memory."""

import glob
import json
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from data_engine.storage.fingerprints import digest_of, signature_of
from data_engine.storage.names import short_hash


@dataclass
class Lookups:
    """What was read at the top of a module, or by code that has a cache, is not read again for each file.

    So every attempt depends on all of it, and the code is imported afresh when any of it changes.
    """

    remembers: bool = False
    """Whether the code may keep what a step has read."""
    in_memory: dict[Path, str] = field(default_factory=dict)
    """Each lookup's value when it was first read."""

    def remember(self, path: Path) -> None:
        if path not in self.in_memory:
            self.in_memory[path] = lookup_value(path)

    def have_changed(self) -> bool:
        return any(lookup_value(path) != value for path, value in list(self.in_memory.items()))


def lookup_value(path: Path) -> str:
    """A digest of a file, of a folder's files, or of those that a pattern matches. Empty if there is none."""
    if path.is_file():
        return _content_of(path, signature_of(path))
    if path.is_dir():
        files = [file for file in path.rglob("[!.~]*") if file.is_file()]
    else:
        files = [file for name in glob.glob(str(path), recursive=True) if (file := Path(name)).is_file()]  # noqa: PTH207
    values = (f"{file.name} {_content_of(file, signature_of(file))}" for file in sorted(files))
    return short_hash(*values) if files else ""


@lru_cache(maxsize=65536)
def _content_of(file: Path, signature: object) -> str:
    """A digest of what the file says: for TOML, comments and layout do not count."""
    if file.suffix == ".toml":
        with suppress(ValueError, OSError):
            return short_hash(json.dumps(tomllib.loads(file.read_text(encoding="utf-8-sig")), default=str))
    try:
        return digest_of(file)
    except OSError:
        return ""
