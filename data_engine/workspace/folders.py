"""Finding workspaces on disk, and reading their settings."""

import os
import tomllib
from pathlib import Path

from data_engine.errors import FlowValidationError
from data_engine.model.workspace import MODULES, Workspace


def open_workspace(folder: str | os.PathLike[str]) -> Workspace:
    root = Path(folder).expanduser().resolve()
    if not (root / MODULES).is_dir():
        raise FlowValidationError(f"{root} is not a workspace: it has no {MODULES} folder.")
    file = root / "workspace.toml"
    settings = read_toml(file) if file.is_file() else {}
    bases = {"workspace": root, MODULES: root / MODULES}
    base, neighbours = settings.pop("paths_relative_to", "workspace"), settings.pop("workspaces", {})
    alerts, board = settings.pop("alerts", []), settings.pop("board", "")
    if (
        settings
        or not (isinstance(base, str) and base in bases and isinstance(neighbours, dict))
        or not (isinstance(alerts, list) and all(isinstance(url, str) for url in alerts))
        or not isinstance(board, str)
    ):
        raise FlowValidationError(
            f'{file} takes only paths_relative_to ("workspace" or "{MODULES}"), alerts (a list of URLs), '
            "board (a path) and a [workspaces] table."
        )
    return Workspace(root, bases[base], neighbours, tuple(alerts), board)


def workspace_folders(path: Path) -> list[Path]:
    """`path` if it is a workspace, else the workspaces directly inside it."""
    if (path / MODULES).is_dir():
        return [path]
    if not path.is_dir():
        raise FlowValidationError(f"{path} is not a folder. Give a workspace, or a folder of workspaces.")
    return sorted(child for child in path.iterdir() if (child / MODULES).is_dir() and child.name[0] != ".")


def flow_names(workspace: Workspace) -> list[str]:
    modules = (workspace.root / MODULES).glob("*.py")
    return sorted(module.stem for module in modules if not module.name.startswith(("_", ".")))


def neighbour(workspace: Workspace, name: str) -> Workspace | None:
    """Another workspace by name: one listed in workspace.toml, or the folder beside this one."""
    if name == workspace.name:
        return workspace
    listed = workspace.neighbours.get(name)
    folder = workspace.root / listed if listed else workspace.root.parent / name
    return open_workspace(folder) if (folder / MODULES).is_dir() else None


def has_vanished(flow_id: str, near: Workspace) -> bool:
    """Whether the module of a flow that the ledger knows is no longer in this project."""
    folder, _, name = flow_id.partition("/")
    root = near.root if folder == near.name else near.root.parent / folder
    if folder in near.neighbours:
        root = near.root / near.neighbours[folder]
    return not (root / MODULES / f"{name}.py").is_file()


def read_toml(file: Path) -> dict[str, object]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise FlowValidationError(f"{file} is not valid UTF-8 TOML: {error}") from error
