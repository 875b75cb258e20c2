"""A workspace folder: where its parts are, and what its relative paths mean."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from data_engine.errors import FlowValidationError
from data_engine.storage.state import State

MODULES = "flow_modules"
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


@dataclass(frozen=True)
class Workspace:
    root: Path
    base: Path
    """Where the relative paths of its flows start."""
    neighbours: Mapping[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        root = Path(folder).expanduser().resolve()
        if not (root / MODULES).is_dir():
            raise FlowValidationError(f"{root} is not a workspace: it has no {MODULES} folder.")
        file = root / "workspace.toml"
        settings = read_toml(file) if file.is_file() else {}
        bases = {"workspace": root, MODULES: root / MODULES}
        base, neighbours = settings.pop("paths_relative_to", "workspace"), settings.pop("workspaces", {})
        if settings or not isinstance(base, str) or base not in bases or not isinstance(neighbours, dict):
            raise FlowValidationError(
                f'{file} takes only paths_relative_to ("workspace" or "{MODULES}") and a [workspaces] table.'
            )
        return cls(root, bases[base], neighbours)

    @property
    def name(self) -> str:
        return self.root.name

    @cached_property
    def state(self) -> State:
        # The workspaces of one project may write to the same folders, so they share what is known of paths.
        project = self.root.parent if self.root.parent.name == "workspaces" else self.root
        return State(self.root / ".state", project / ".state")

    def module(self, flow_name: str) -> Path:
        return self.root / MODULES / f"{flow_name}.py"

    def flow_names(self) -> list[str]:
        modules = (self.root / MODULES).glob("*.py")
        return sorted(module.stem for module in modules if not module.name.startswith(("_", ".")))

    def neighbour(self, name: str) -> "Workspace | None":
        """Another workspace by name: one listed in workspace.toml, or the folder beside this one."""
        if name == self.name:
            return self
        folder = self.root / self.neighbours[name] if name in self.neighbours else self.root.parent / name
        return Workspace.open(folder) if (folder / MODULES).is_dir() else None


def workspace_folders(path: Path) -> list[Path]:
    """`path` if it is a workspace, else the workspaces directly inside it."""
    if (path / MODULES).is_dir():
        return [path]
    if not path.is_dir():
        raise FlowValidationError(f"{path} is not a folder. Give a workspace, or a folder of workspaces.")
    return sorted(child for child in path.iterdir() if (child / MODULES).is_dir() and child.name[0] != ".")


def resolve_path(written: str, base: Path) -> Path:
    """A path as a flow wrote it, with `~`, `${NAME}` and `${NAME:-default}` filled in."""

    def value(match: re.Match[str]) -> str:
        if found := os.environ.get(match[1]) or match[2]:
            return found
        raise FlowValidationError(f"The path {written!r} needs the environment variable {match[1]}. Set it.")

    return (base / Path(_VARIABLE.sub(value, written)).expanduser()).resolve()


def read_toml(file: Path) -> dict[str, object]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise FlowValidationError(f"{file} is not valid UTF-8 TOML: {error}") from error
