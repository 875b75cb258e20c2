"""One attempt at a unit: the context for its steps, and all that they have read and made so far."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from hashlib import sha1
from pathlib import Path

import polars as pl

from data_engine.context.config import Config
from data_engine.context.debug import Debug
from data_engine.context.flow_context import FlowContext
from data_engine.context.paths import LazySourcePaths, MirrorPaths, RemoteMirrorPaths, SourcePaths
from data_engine.context.resources import Resources
from data_engine.errors import DataError
from data_engine.model.facts import WARNING, File, Result, new_id
from data_engine.model.mail import MailRevision
from data_engine.model.pattern import FieldValue
from data_engine.reading.listener import Reading, read_listener
from data_engine.runtime.handwritten.databases import Databases
from data_engine.runtime.handwritten.mirror import MirrorFiles
from data_engine.runtime.handwritten.rows import HelperRows
from data_engine.runtime.running.fetching import Fetched, defers_downloads, fetch_the_rest
from data_engine.runtime.running.made import Made
from data_engine.runtime.running.outcome import StepsReport
from data_engine.runtime.running.sinks import Sinks
from data_engine.runtime.running.state import RunState
from data_engine.runtime.running.uses import Uses
from data_engine.runtime.steps.unit_cache import UnitCache
from data_engine.storage.unit_hooks import active_unit
from data_engine.workspace.lookups import lookup_listener


class Attempt:
    """To the context and the helpers, it is their `WorkspaceTracker`, `UnitHooks` and `ReadListener`."""

    is_preview = False
    synthetic = False
    until: str | None = None
    """In a preview, stop once a value is saved under this name."""

    def __init__(
        self, run: RunState, fetched: Fetched, base: File | None, file: File, replaces: Sequence[str]
    ) -> None:
        """`base` is the file as the ledger has it, and `file` as this attempt has seen it since.

        `replaces` are the keys that stop counting if the attempt succeeds.
        """
        self.run, self.fetched, self.base, self.file, self.replaces = run, fetched, base, file, replaces
        self.flow, self.file_name = run.flow, run.flow.places.file_name(file.key)
        self.databases, self.mirror = self._open()
        self.cache = UnitCache(run.scratch if self.is_preview else run.cache_folder, file.key)
        self.report, self.made, self.uses = StepsReport(), Made(new_id()), Uses(run, file, fetched)
        self.sinks = Sinks(self.flow, file.version)
        self._helper_rows = HelperRows(run.opened, replaces, self.made.id)
        self.last_reading: Reading | None = None
        self.step_label: str | None = None
        self.failed_items: dict[int, Path] = {}
        """By the `id` of an error, the file on which `map` raised it."""
        self.context = self._context()

    @property
    def source_path(self) -> Path | None:
        return self.fetched.paths.get(self.file_name or "")

    def listen(self, scope: ExitStack) -> None:
        """Let the helpers and readers that the steps call find this attempt, until `scope` closes."""
        scope.callback(self.databases.release)
        scope.callback(active_unit.reset, active_unit.set(self))
        scope.callback(read_listener.reset, read_listener.set(self))
        scope.callback(lookup_listener.reset, lookup_listener.set(self.note_lookup))

    @contextmanager
    def running(self) -> Iterator[None]:
        """The block in which steps run. If it raises, what they have written by hand is undone."""
        with ExitStack() as scope:
            self.listen(scope)
            try:
                yield
            except BaseException:
                self.undo()
                raise
            self._helper_rows.keep()

    def undo(self) -> None:
        self.mirror.undo()
        self.databases.awaiting.clear()
        self._helper_rows.undo()

    def save(self, file: File) -> None:
        """Record something of the file at once, but none of what the attempt has made."""
        self.base = self.file = next(iter(self.run.opened.save([(self.base, file)])), file)

    # The context calls these.

    def take_database(self, name: str) -> Path:
        return self.databases.take(self._workspace_file("databases", name))

    def take_template(self, name: str) -> Path:
        self.uses.note("template", name)
        return self._workspace_file("templates", name)

    # The helpers call these.

    def using_database(self, path: Path) -> AbstractContextManager[Path]:
        return self.databases.transaction(path)

    def output_path(self, path: Path) -> Path:
        path = Path(os.path.normpath(path))
        inside = self.mirror.root and path.is_relative_to(self.mirror.root)
        return self.mirror.take_file(path, own=self.mirror.in_own_folder(path)) if inside else path

    def replace_rows(self, database: Path, table: str, column: str, value: str, frame: pl.DataFrame) -> None:
        stored = "duckdb", self.run.opened.stored(database), table
        details = Result(content="", table=stored, match=(column, value), by_sink=self.sinks.is_running)
        with self.databases.transaction(database):
            is_first = not any(one.table == stored for one in self.made.results)
            result = self.made.add(frame, self.flow.id, details)
            self._helper_rows.write(self.file, result, frame, is_first=is_first)

    def warn(self, message: str) -> None:
        self.report.warnings.append(message)

    def inform(self, message: str) -> None:
        self.report.notices.append(message)

    def note_lookup(self, path: Path) -> None:
        if not self.mirror.was_asked_for(Path(os.path.normpath(path))):
            self.uses.note_lookup(path)

    def before_read(self, path: Path) -> None:
        self.fetched.being_read = Path(os.path.normpath(path))
        self.note_lookup(path)

    def after_read(self, reading: Reading) -> None:
        """Keep the rejects and the counts of a file that `read_file` has read."""
        is_own = reading.path == self.source_path
        self.made.notes += [WARNING + one.text if one.is_warning else one.text for one in reading.notes]
        if reading.rejects.height:
            self.made.reject(self.under_its_key(reading.rejects) if is_own else reading.rejects)
        if reading.rejects.height and not reading.height:
            raise every_row_rejected(reading.path.name, reading.rejects)
        self.last_reading, self.fetched.being_read = reading, None
        if reading.error_cells:
            name = "error cells read as empty"
            self.report.counts[name] = self.report.counts.get(name, 0) + reading.error_cells

    def under_its_key(self, rejects: pl.DataFrame) -> pl.DataFrame:
        """Rejects that name the unit's file by its base name, with its key in that place."""
        if not (self.source_path and self.file_name):
            return rejects
        return rejects.with_columns(pl.col("source_file").replace(self.source_path.name, self.file_name))

    def _open(self) -> tuple[Databases, MirrorFiles]:
        """Make the trackers of databases and mirror files. A preview overrides this to use copies."""
        databases = Databases()
        return databases, MirrorFiles(self.run, self.file, self.replaces, databases.take)

    def _workspace_file(self, folder: str, name: str) -> Path:
        path = self.flow.workspace.root / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _fields(self) -> dict[str, FieldValue]:
        fields = dict((self.file_name and self.flow.fields_of(self.file.key)) or {})
        if fields and self.flow.places.is_mailbox:  # A key holds only a hash of the subject.
            fields["subject"] = MailRevision.parse(self.fetched.unit.revision).subject
        return fields

    def _context(self) -> FlowContext:
        flow, workspace, root = self.flow, self.flow.origin.workspace, self.fetched.root
        relative = Path(self.file_name) if self.file_name else None
        started = datetime.now(UTC).isoformat()
        metadata = {"started_at_utc": started, "run_id": self.run.run_id, "step_outputs": {}}
        if self.file_name:
            metadata["file_hash"] = sha1(os.fsencode(self.file_name)).hexdigest()
        mirror: MirrorPaths | None = None
        if self.mirror.root:
            mirror = MirrorPaths(self.mirror.root, relative, self.source_path, self.mirror)
            if not self.mirror.root.is_dir():
                with suppress(OSError):  # The step that writes there will say why not.
                    self.mirror.root.mkdir(parents=True)
        elif flow.places.mirror:
            mirror = RemoteMirrorPaths(str(flow.places.mirror), relative, self.source_path)
        source = SourcePaths(root, relative, self.source_path) if root else None
        if root and defers_downloads(flow):
            source = LazySourcePaths(root, partial(fetch_the_rest, self.run, self.fetched))
        return FlowContext(
            flow_name=flow.short_name,
            group=flow.group,
            inputs=dict(self.run.inputs),
            fields=self._fields(),
            metadata=metadata,
            source=source,
            mirror=mirror,
            config=Config(workspace.root / "config" if workspace else None, self.uses.note),
            debug=Debug(self.cache.debug_folder) if workspace else None,
            resources=Resources(flow.resources, self.run.resources),
            _tracker=self if workspace else None,
        )


def every_row_rejected(name: str, rejects: pl.DataFrame) -> DataError:
    """Such a file says nothing, and must not replace good rows with none."""
    return DataError(f"{name}: every row was rejected. Correct the file. The first: {rejects['reason'][0]}")
