"""A workspace folder, and where its parts are."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

MODULES = "flow_modules"
STATE_VARIABLE = "DATA_ENGINE_STATE"


@dataclass(frozen=True)
class Workspace:
    root: Path
    base: Path
    """Where the relative paths of its flows start."""
    neighbours: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The `[workspaces]` table of workspace.toml: the path of each workspace that is not beside this one."""
    alerts: tuple[str, ...] = field(default=(), compare=False, repr=False)
    board: str = field(default="", compare=False)
    """The path at which to keep its board, as it was written."""

    @property
    def name(self) -> str:
        return self.root.name

    @cached_property
    def project(self) -> Path:
        """The folder whose `.state/` holds the ledger. Workspaces share one, as they may share outputs."""
        return self.root.parent if self.root.parent.name == "workspaces" else self.root

    @property
    def state(self) -> Path:
        """The folder for its flows' caches and debug files."""
        return state_of(self.project) / "workspaces" / self.name if _named_state() else self.root / ".state"

    def module(self, flow_name: str) -> Path:
        return self.root / MODULES / f"{flow_name}.py"


def state_of(project: Path) -> Path:
    """The folder for a project's ledger, store, journal and locks."""
    return _named_state() or project / ".state"


def _named_state() -> Path | None:
    named = os.environ.get(STATE_VARIABLE)
    return Path(named).expanduser().resolve() if named else None
