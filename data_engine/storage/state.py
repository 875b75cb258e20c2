"""The layout of the `.state` folders."""

import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha1
from pathlib import Path

from data_engine.errors import DataEngineError
from data_engine.storage.atomic import replacing

FORMAT = 1


@dataclass(frozen=True)
class State:
    own: Path
    """Things that belong to one workspace's flows."""
    shared: Path
    """Things that belong to an output path, whichever flow writes it."""

    def prepare(self) -> None:
        """Stamp new state with its format, and refuse state from a later release."""
        for folder in {self.own, self.shared}:
            stamp = folder / "format"
            if not stamp.exists():
                with replacing(stamp) as draft:
                    draft.write_text(f"{FORMAT}\n")
            elif (found := stamp.read_text().strip()) != str(FORMAT):
                raise DataEngineError(
                    f"{folder} has format {found} and this release reads format {FORMAT}. "
                    "Upgrade data-engine-dagster."
                )

    @property
    def runs(self) -> Path:
        return self.own / "runs"

    @cached_property
    def journal(self) -> Path:
        return self.shared / "journal"

    def flow(self, name: str) -> Path:
        return self.own / "flows" / name

    def name_for(self, path: Path, *more: str) -> str:
        """A file name for facts about `path` that still holds after the whole project has moved."""
        return short_hash(os.path.normcase(portable(path, self.shared)), *more)


@lru_cache(maxsize=256)
def portable(path: Path, base: Path) -> str:
    """`path` as stored: relative to `base` where there is a way, with forward slashes."""
    try:
        return os.path.relpath(path, base).replace(os.sep, "/")
    except ValueError:  # another drive
        return path.as_posix()


def located(stored: str, base: Path) -> Path:
    return Path(os.path.normpath(base / stored))


def short_hash(*parts: str) -> str:
    return sha1("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:20]
