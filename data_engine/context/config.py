"""`context.config`: the workspace's TOML files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_engine.errors import FlowValidationError
from data_engine.model import arguments
from data_engine.workspace.folders import read_toml


@dataclass(frozen=True)
class Config:
    """Each read is reported to `_note_use`, so that an edit runs only the units that read that file."""

    _folder: Path | None = None
    _note_use: Callable[[str, str], None] = field(default=lambda kind, name: None, repr=False)

    @property
    def config_dir(self) -> Path | None:
        self._note_use("config_dir", "")
        return self._folder

    def get(self, name: str) -> dict[str, Any] | None:
        """The content of `config/<name>.toml`, or `None` if there is no such file."""
        stem = arguments.relative_path(name, "A config name").removesuffix(".toml")
        if self._folder is None:
            return None
        self._note_use("config", stem)
        file = self._folder / f"{stem}.toml"
        return read_toml(file) if file.is_file() else None

    def require(self, name: str) -> dict[str, Any]:
        if (found := self.get(name)) is None:
            there = ", ".join(config_names(self._folder)) or "none"
            raise FlowValidationError(
                f"The config {name!r} is missing. Add config/{name}.toml to the workspace. It has: {there}."
            )
        return found

    def names(self) -> tuple[str, ...]:
        self._note_use("config_names", "")
        return config_names(self._folder)

    def all(self) -> dict[str, dict[str, Any]]:
        return {name: self.require(name) for name in self.names()}


def config_names(folder: Path | None) -> tuple[str, ...]:
    return tuple(sorted(file.stem for file in folder.glob("[!.]*.toml"))) if folder else ()
