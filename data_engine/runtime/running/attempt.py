"""One attempt at a unit: the context for its steps, and a record of all that they read and write."""

import os
import secrets
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from hashlib import sha1
from pathlib import Path

import polars as pl

from data_engine.context.config import Config
from data_engine.context.debug import Debug
from data_engine.context.flow_context import FlowContext
from data_engine.context.paths import LazySourcePaths, MirrorPaths, RemoteMirrorPaths, SourcePaths
from data_engine.model.receipts import Location, Receipt, columns_of
from data_engine.model.records import Claim, Record, item_of
from data_engine.model.seams import Staged
from data_engine.planning.status import Removal
from data_engine.reading.listener import Reading
from data_engine.runtime.committing.commit import Change
from data_engine.runtime.committing.immediate_writes import ImmediateWrites
from data_engine.runtime.committing.ownership import require_free
from data_engine.runtime.handwritten.databases import Databases
from data_engine.runtime.handwritten.mirror import MirrorFiles
from data_engine.runtime.running.fetching import DeferredDownload, Fetched, defers_downloads, fetch_the_rest
from data_engine.runtime.running.outcome import FrameSummary, Outcome, StepsReport
from data_engine.runtime.running.state import RunState
from data_engine.runtime.steps.frames import content_of
from data_engine.runtime.steps.unit_cache import UnitCache
from data_engine.storage.fingerprints import signature_of
from data_engine.storage.names import located, portable

_CLOCK_LAG = 0.01
"""Seconds by which the time that a file system gives a file may be behind the clock."""

item_rejects: ContextVar[list[pl.DataFrame] | None] = ContextVar("item_rejects", default=None)
"""While `map` caches an item's frame, this gathers the item's rejects, which are cached too."""


class Attempt:
    """What one pass of the steps over one unit has read, staged and written so far.

    The context and the helpers report to it: it is the context's `WorkspaceTracker`, and the helpers'
    `UnitHooks` and `ReadListener`.
    """

    is_preview = False
    synthetic = False
    until: str | None = None
    """In a preview, stop once a value is saved under this name."""

    def __init__(
        self,
        run: RunState,
        fetched: Fetched,
        base_record: Record,
        removals: Sequence[Removal],
        downloads: Path,
    ) -> None:
        """`base_record` describes the file as it was fetched, and the outputs of its last success.

        The attempt's final record is made from it. `removals` are the units that this one replaces.
        """
        self.run, self.flow, self.key = run, run.flow, base_record.key
        self.fetched, self.base_record, self.removals = fetched, base_record, removals
        self.downloads, self.collected = downloads, set(fetched.paths.values())
        self.deferred_downloads: dict[Path, DeferredDownload] = {}
        self.previous = run.facts.records.get(base_record.key)
        self._started = time.time()
        self.commit_id = secrets.token_hex(8)
        self.change = Change()
        """What the commit will do besides storing the unit's own record."""
        self.published: dict[object, Receipt] = {}
        """By slot, the outputs that could not wait for the commit."""
        self.schemas: dict[object, pl.Schema] = {}
        self.immediate_writes = ImmediateWrites(run.opened, run.run_id, self.commit_id)
        self.databases, self.mirror = self._open()
        in_workspace = self.flow.origin.workspace and not self.is_preview
        self.cache = UnitCache(self.flow.state_folder if in_workspace else run.scratch, self.key)
        self.report = StepsReport()
        self.dependency_values: dict[str, str] = {}
        """What the steps have depended on. It is stored as the record's `uses`."""
        self.returned: list[Path] = []
        """The paths that steps have returned."""
        self.rejects: list[pl.DataFrame] = []
        self.last_reading: Reading | None = None
        self.being_read: Path | None = None
        """The file that `read_file` has begun and not finished."""
        self.last_frame: FrameSummary | None = None
        self.step_label: str | None = None

        self.has_external_effect = False
        """A sink has acted outside the mirror and the databases, as by sending an email."""
        self.failed_items: dict[int, Path] = {}
        """By the `id` of an error, the file on which `map` raised it."""
        self.file_name = self.flow.places.file_name(self.key)
        self.source_path = fetched.paths.get(self.file_name) if self.file_name else None
        self.context = self._context()

    def note_dependency(self, kind: str, subject: str) -> None:
        """Note a dependency's value. Call this before reading it, so that an edit in between is noticed."""
        if self.flow.origin.workspace and (name := f"{kind}:{subject}") not in self.dependency_values:
            self.dependency_values[name] = self.run.dependencies.value(name)

    def changed_setting(self) -> str | None:
        """A config, template or lookup that has changed since the steps used it, making the unit due."""
        for name, value in self.dependency_values.items() if self.flow.trigger.starts_itself else ():
            if (
                name.startswith(("config", "template", "lookup"))
                and self.run.dependencies.value(name) != value
            ):
                return name.replace(":", " ", 1).strip()
        return None

    @property
    def has_unrepeatable_sink(self) -> bool:
        """Whether a sink forbids repeating this unit. A flow with one unit runs its sinks at every change."""
        return self.has_external_effect and self.flow.places.per_file

    @property
    def local_sources(self) -> list[Path]:
        """The unit's files that are read in place, and were not downloaded."""
        return [path for path in self.fetched.paths.values() if not path.is_relative_to(self.downloads)]

    def outcome(self, record: Record) -> Outcome:
        context = self.context
        self.report.metadata = context.metadata
        self.report.artifacts = context.debug.artifacts if context.debug else []
        return Outcome(record, self.report, context=context if self.run.keeps_contexts else None)

    def let_go_of_frames(self) -> None:
        """Free the steps' frames. While it waits for its commit, an attempt needs only what it staged."""
        self.last_reading = None
        if not self.run.keeps_contexts:
            self.context.current, self.context.objects = None, {}

    def receipt_for(self, frame: pl.DataFrame, location: Location, name: str) -> Receipt:
        """The receipt for a frame that this attempt writes as `name` at `location`."""
        unit = self.fetched.unit
        return Receipt(
            location=location,
            name=name,
            flow=self.flow.id,
            key=self.key,
            source=self.flow.source_id,
            digest=self.fetched.digest,
            size=unit.size,
            modified=unit.modified,
            version=self.flow.version,
            unrepeatable=self.has_unrepeatable_sink or self.databases.changed_by_steps(),
            content=content_of(frame),
            rows=frame.height,
            columns=columns_of(frame),
        )

    def publish_now(self, staged: Sequence[Staged], remove: Sequence[Receipt] = ()) -> None:
        """Change a table before the commit, so that a later step can read it. A failure undoes it."""
        slots = {item.receipt.slot for item in staged}
        recorded = (*self.previous.outputs, *self.previous.leftovers) if self.previous else ()
        with self.databases.on_behalf_of_the_runtime():
            self.immediate_writes.publish(staged, [*remove, *(one for one in recorded if one.slot in slots)])
        self.change.remove = [receipt for receipt in self.change.remove if receipt not in remove]

    # The context calls these.

    def take_database(self, name: str) -> Path:
        return self.databases.take(self._workspace_file("databases", name))

    def take_template(self, name: str) -> Path:
        self.note_dependency("template", name)
        return self._workspace_file("templates", name)

    # The helpers call these.

    def hold_database(self, path: Path) -> AbstractContextManager[Path]:
        return self.databases.transaction(path)

    def output_path(self, path: Path) -> Path:
        path = Path(os.path.normpath(path))
        inside = self.mirror.root and path.is_relative_to(self.mirror.root)
        return self.mirror.take_file(path, own=self.mirror.in_own_folder(path)) if inside else path

    def replace_rows(self, database: Path, table: str, column: str, value: str, frame: pl.DataFrame) -> None:
        opened, location = self.run.opened, Location("duckdb", portable(database, self.flow.home))
        receipt = replace(self.receipt_for(frame, location, table), match=(column, value))
        with self.databases.transaction(database):
            require_free(opened, [(Claim(item_of(receipt), False, True), self.key)], {self.key})
        self.publish_now([opened.destination(location).stage(receipt, frame)])
        self.published[receipt.slot] = receipt

    def warn(self, message: str) -> None:
        self.report.warnings.append(message)

    def inform(self, message: str) -> None:
        self.report.notices.append(message)

    def before_read(self, path: Path) -> None:
        """Note a file that a step reads as a lookup, unless it is the unit's own source or output."""
        mirror, real = self.mirror.root, Path(os.path.normpath(path))
        self.being_read = real
        is_output = (
            mirror and real.is_relative_to(mirror) and self.mirror.was_asked_for(self.mirror.relative(real))
        )
        if real in self.collected or is_output or real.is_relative_to(self.run.scratch):
            return
        name = portable(real, self.flow.home)
        # A file that changed during this attempt may have been saved by a person just then. If that also
        # happened in the previous attempt, the steps write the file themselves, and it is no lookup.
        if _changed_since(real, self._started):
            self.note_dependency("fresh", name)
            if self.previous and f"fresh:{name}" in self.previous.uses:
                return
        self.note_dependency("lookup", name)

    def forget_temporary_files(self) -> None:
        """Drop the lookups that came and went while the steps ran, such as a file that they unpacked."""
        for name in [
            use.removeprefix("fresh:") for use in self.dependency_values if use.startswith("fresh:")
        ]:
            if signature_of(located(name, self.flow.home)) is None:
                del self.dependency_values[f"fresh:{name}"]
                self.dependency_values.pop(f"lookup:{name}", None)

    def forget_folders_that_steps_fill(self) -> None:
        """Stop following a collected folder that changed during this attempt and during the previous one.

        The steps then write there themselves, so each file's run would make every file due, for ever.
        """
        for name, value in list(self.dependency_values.items()) if self.flow.places.per_file else ():
            kind, _, folder = name.partition(":")
            if kind == "folder" and self.run.dependencies.value(name) != value:
                self.note_dependency("filled", folder)
                if self.previous and f"filled:{folder}" in self.previous.uses:
                    del self.dependency_values[name]

    def after_read(self, reading: Reading) -> None:
        """Keep the rejects and the counts of a file that `read_file` has read."""
        self.last_reading, self.being_read = reading, None
        if reading.rejects.height:
            is_own_file = reading.path == self.source_path
            named = {"source_file": pl.lit(self.file_name)} if is_own_file else {}
            self.rejects.append(reading.rejects.with_columns(**named))
            if (of_item := item_rejects.get()) is not None:
                of_item.append(reading.rejects)
        if reading.error_cells:
            name = "error cells read as empty"
            self.report.counts[name] = self.report.counts.get(name, 0) + reading.error_cells

    def _open(self) -> tuple[Databases, MirrorFiles]:
        """Make the trackers of databases and mirror files. A preview overrides this to use copies."""
        tables = (at.path for kind, at in self.flow.destinations.values() if kind == "duckdb" and at.path)
        databases, keys = Databases(tables), (self.key, *(old.key for old in self.removals))
        return databases, MirrorFiles(self.run.opened, keys, self.previous, self.commit_id, databases.take)

    def _workspace_file(self, folder: str, name: str) -> Path:
        path = self.flow.workspace.root / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _context(self) -> FlowContext:
        flow, workspace, root = self.flow, self.flow.origin.workspace, self.fetched.root
        relative = Path(self.file_name) if self.file_name else None
        metadata = {
            "started_at_utc": datetime.now(UTC).isoformat(),
            "run_id": self.run.run_id,
            "step_outputs": {},
        }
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
            source = LazySourcePaths(root, partial(fetch_the_rest, self.run, self.fetched, root))
        return FlowContext(
            flow_name=flow.short_name,
            group=flow.group,
            inputs=dict(self.run.inputs),
            fields=dict(self.run.listing.fields.get(self.file_name or "", {})),
            metadata=metadata,
            source=source,
            mirror=mirror,
            config=Config(workspace.root / "config" if workspace else None, self.note_dependency),
            debug=Debug(self.cache.debug_folder) if workspace else None,
            _tracker=self if workspace else None,
        )


def _changed_since(path: Path, moment: float) -> bool:
    about = signature_of(path)
    return bool(about and moment - _CLOCK_LAG <= max(about[1:]) / 1e9 <= time.time())
