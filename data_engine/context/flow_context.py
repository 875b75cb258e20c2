"""`FlowContext`, the one argument that a step receives."""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

from data_engine.context.config import Config
from data_engine.context.debug import Debug
from data_engine.context.paths import MirrorPaths, SourcePaths
from data_engine.context.resources import Resources
from data_engine.errors import FlowValidationError
from data_engine.model import arguments
from data_engine.model.inputs import DateRange


@dataclass(frozen=True)
class SourceMetadata:
    path: Path
    name: str
    size_bytes: int
    modified_at_utc: datetime


class WorkspaceTracker(Protocol):
    """The runtime's side of the context. It locks a database or notes a template, and gives its path."""

    def take_database(self, name: str) -> Path: ...

    def take_template(self, name: str) -> Path: ...


@dataclass
class FlowContext:
    """What the steps of one attempt share: the current value, and the paths and config of their unit."""

    flow_name: str
    group: str
    current: Any = None
    objects: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, DateRange | None] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    source: SourcePaths | None = None
    mirror: MirrorPaths | None = None
    config: Config = field(default_factory=Config)
    debug: Debug | None = None
    resources: Resources = field(default_factory=Resources, repr=False)
    _tracker: WorkspaceTracker | None = field(default=None, repr=False)

    def source_metadata(self) -> SourceMetadata | None:
        if self.source is None or (path := self.source.path) is None:
            return None
        stat = path.stat()
        return SourceMetadata(path, path.name, stat.st_size, datetime.fromtimestamp(stat.st_mtime, UTC))

    def database(self, name: str | os.PathLike[str]) -> Path:
        """A path under the workspace's `databases/`. Other units wait for it until this attempt ends."""
        return self._workspace("database").take_database(arguments.relative_path(name, "A database name"))

    def template(self, name: str | os.PathLike[str]) -> Path:
        """A path under the workspace's `templates/`. An edit to that file runs this unit again."""
        return self._workspace("template").take_template(arguments.relative_path(name, "A template name"))

    def _workspace(self, call: str) -> WorkspaceTracker:
        if self._tracker is None:
            raise FlowValidationError(
                f"context.{call}() needs a workspace. Put the flow in a workspace's flow_modules folder."
            )
        return self._tracker
