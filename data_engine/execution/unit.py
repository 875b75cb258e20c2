"""One unit of work while it runs: its context, and everything that its steps take."""

import os
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha1
from pathlib import Path

from data_engine.authoring.config import Config
from data_engine.authoring.context import FlowContext
from data_engine.authoring.debug import Debug
from data_engine.authoring.paths import MirrorPaths, SourcePaths
from data_engine.errors import FlowValidationError
from data_engine.execution.databases import Databases
from data_engine.execution.memory import Memory
from data_engine.execution.mirror import MirrorFiles
from data_engine.execution.report import Report, Written
from data_engine.execution.session import Session
from data_engine.storage.scope import Rows
from data_engine.tracking.outputs import SOURCE_FILE
from data_engine.tracking.records import Record, StoredFrame


class Unit:
    """The `WorkspaceKeeper` behind the context, and the `UnitScope` behind the helpers."""

    def __init__(self, session: Session, previous: Record | None, if_it_dies: Record) -> None:
        self.session, self.flow, self.key = session, session.flow, if_it_dies.key
        self.if_it_dies = if_it_dies
        self.databases, self.mirror = self._open(previous)
        self.memory = Memory(session, self.key)
        self.report = Report()
        self.uses: dict[str, str] = {}
        self.frames: dict[str, StoredFrame] = {}
        self.returned: list[Path] = []
        self.templates: set[str] = set()
        self.last_frame: Written | None = None
        self.step_label: str | None = None
        self.blame: dict[int, Path] = {}
        """The item on which `map` raised, by the error's id."""
        self.file_name = self.flow.places.file_name(self.key)
        self.file_hash = sha1(os.fsencode(self.file_name)).hexdigest() if self.file_name else None
        self.context = self._context()

    @property
    def flow_id(self) -> str:
        return self.flow.id

    def note_use(self, kind: str, subject: str) -> None:
        """Called before the thing is read, so that an edit in between is seen as a change."""
        if self.session.keeps_history and (name := f"{kind}:{subject}") not in self.uses:
            self.uses[name] = self.session.uses.value(name)
            self.expect_death(uses=dict(self.uses))

    def changed_setting(self) -> str | None:
        """A config or template that has changed since the steps used it, and so would start them again."""
        for name, value in self.uses.items() if self.flow.trigger.starts_itself else ():
            if name.startswith(("config", "template")) and self.session.uses.value(name) != value:
                return name.replace(":", " ").strip()
        return None

    def expect_death(self, **changes: object) -> None:
        self.if_it_dies = replace(self.if_it_dies, **changes)  # type: ignore[arg-type]
        self.session.note(self.if_it_dies)

    def take_database(self, name: str) -> Path:
        return self.databases.take(self._workspace_file("databases", name))

    def take_template(self, name: str) -> Path:
        self.note_use("template", name)
        self.templates.add(f"template:{name}")
        return self._workspace_file("templates", name)

    def database_turn(self, path: Path) -> AbstractContextManager[Path]:
        return self.databases.turn(path)

    def output_path(self, path: Path) -> Path:
        path = Path(os.path.normpath(path))
        inside = self.mirror.root and path.is_relative_to(self.mirror.root)
        return self.mirror.take_file(path, own=self.mirror.in_own_folder(path)) if inside else path

    def note_rows(self, rows: Rows) -> None:
        if rows.value == self.file_hash or rows.column in ("", SOURCE_FILE):
            self.databases.note(rows)
            self.expect_death(rows=tuple(dict.fromkeys([*self.if_it_dies.rows, *self.databases.rows])))

    def is_retired(self, flow_id: str, database: Path) -> bool:
        # A database outside the workspace may also serve other projects, whose flows are out of sight.
        near = flow_id.partition("/")[0] == self.flow_id.partition("/")[0] or database.is_relative_to(
            self.session.home
        )
        with suppress(FlowValidationError):
            return (
                near
                and bool(self.flow.origin.workspace)
                and not self.session.catalog.find(flow_id, self.flow)
            )
        return False

    def warn(self, message: str) -> None:
        self.report.warnings.append(message)

    def _open(self, previous: Record | None) -> tuple[Databases, MirrorFiles]:
        databases = Databases(self.session)
        return databases, MirrorFiles(self.session, self.key, previous, databases.take)

    def _workspace_file(self, folder: str, name: str) -> Path:
        path = self.session.home / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _context(self) -> FlowContext:
        flow, places, workspace = self.flow, self.flow.places, self.flow.origin.workspace
        relative = Path(self.file_name) if self.file_name else None
        source = SourcePaths(places.source_root, relative) if places.source_root else None
        metadata = {
            "started_at_utc": datetime.now(UTC).isoformat(),
            "run_id": self.session.run_id,
            "step_outputs": {},
        }
        if self.file_hash:
            metadata["file_hash"] = self.file_hash
        if (root := self.mirror.root) and not root.is_dir():
            with suppress(OSError):  # the step that writes there will say why not
                root.mkdir(parents=True)
        return FlowContext(
            flow_name=flow.short_name,
            group=flow.group,
            inputs=dict(self.session.inputs),
            metadata=metadata,
            source=source,
            mirror=MirrorPaths(root, relative, source.path if source else None, self.mirror)
            if root
            else None,
            config=Config(workspace.root / "config" if workspace else None, self.note_use),
            debug=Debug(self.memory.debug_folder) if workspace else None,
            _keeper=self if workspace else None,
        )
