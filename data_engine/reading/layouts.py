"""Layouts: named sets of options, of which the first that fits a file reads it."""

import hashlib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from os import PathLike
from pathlib import Path

from data_engine.errors import FlowValidationError
from data_engine.model.pattern import FilePattern
from data_engine.reading.messages import Options
from data_engine.reading.options import checked_values, overlaid


@dataclass(frozen=True)
class Layout:
    name: str
    files: tuple[FilePattern, ...]
    options: Options = field(repr=False)

    def is_for(self, key: str) -> bool:
        return not self.files or any(pattern.match(key) is not None for pattern in self.files)


def load_layouts(path: str | PathLike[str]) -> list[Layout]:
    """The `[[layout]]` tables of a TOML file. Options above the first of them belong to all."""
    try:
        return _parsed(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise FlowValidationError(f"The layouts in {path} cannot be read ({error.strerror}).") from None
    except ValueError as error:
        raise FlowValidationError(f"{Path(path).name}: {error}") from None


def layouts_digest(path: str | PathLike[str], key: str) -> str:
    """A value that changes only if the layouts whose `files` match this file do."""
    own = [
        (one.name, bool(one.files), sorted(one.options.items()))
        for one in load_layouts(path)
        if one.is_for(key)
    ]
    return hashlib.sha256(repr(own).encode()).hexdigest()[:16]


@lru_cache(maxsize=32)
def _parsed(text: str) -> list[Layout]:
    shared = tomllib.loads(text)
    return checked_layouts(shared.pop("layout", None), shared)


def checked_layouts(tables: Sequence[Options] | None, shared: Options) -> list[Layout]:
    if not (tables and isinstance(tables, list | tuple) and all(isinstance(one, Mapping) for one in tables)):
        raise FlowValidationError("There must be a list of layouts. In TOML, start each with [[layout]].")
    layouts: list[Layout] = []
    for number, table in enumerate(tables, 1):
        own = dict(table)
        name, files = own.pop("name", None), own.pop("files", [])
        if not isinstance(name, str) or name in (one.name for one in layouts):
            raise FlowValidationError(f"Layout {number} needs a name that no other layout has.")
        try:
            checked_values(shared)
            checked_values(own)
            texts = files if isinstance(files, list | tuple) else [files]
            patterns = tuple(FilePattern.parse(f"**/{text}") for text in texts)
        except (TypeError, ValueError) as error:
            raise FlowValidationError(f'Layout "{name}": {error}') from None
        layouts.append(Layout(name, patterns, overlaid(shared, own)))
    return layouts
