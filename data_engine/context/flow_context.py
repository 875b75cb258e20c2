"""What a step receives."""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

from data_engine.context.config import Config
from data_engine.context.debug import Debug
from data_engine.context.paths import MirrorPaths, SourcePaths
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
    """Hears of each workspace file before a step does."""

    def take_database(self, name: str) -> Path: ...

    def take_template(self, name: str) -> Path: ...


@dataclass
class FlowContext:
    """The state of one unit of work: one source file, or one batch."""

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
    _keeper: WorkspaceTracker | None = field(default=None, repr=False)

    def source_metadata(self) -> SourceMetadata | None:
        if self.source is None or (path := self.source.path) is None:
            return None
        stat = path.stat()
        return SourceMetadata(path, path.name, stat.st_size, datetime.fromtimestamp(stat.st_mtime, UTC))

    def database(self, name: str | os.PathLike[str]) -> Path:
        """A path under the workspace's `databases/`. It is this unit's alone until the unit ends."""
        return self._workspace("database").take_database(arguments.relative_path(name, "A database name"))

    def template(self, name: str | os.PathLike[str]) -> Path:
        """A path under the workspace's `templates/`. An edit to that file runs this unit again."""
        return self._workspace("template").take_template(arguments.relative_path(name, "A template name"))

    def _workspace(self, call: str) -> WorkspaceTracker:
        if self._keeper is None:
            raise FlowValidationError(
                f"context.{call}() needs a workspace. Put the flow in a workspace's flow_modules folder."
            )
        return self._keeper
