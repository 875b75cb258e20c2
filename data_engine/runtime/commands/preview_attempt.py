"""An attempt for previews. Each path that it could write leads to a copy, made on first use."""

import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import polars as pl

from data_engine.errors import describe_error
from data_engine.model.facts import File
from data_engine.model.files import FileVersion
from data_engine.model.inputs import DateRange
from data_engine.planning.facts import Facts
from data_engine.planning.plan import plan
from data_engine.runtime import failures
from data_engine.runtime.handwritten.databases import Databases
from data_engine.runtime.handwritten.mirror import DATABASE_SUFFIXES, MirrorFiles
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.listing import Listing, listed_of
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.prepare import prepare
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.fetching import Fetched, fetch_batch, fetch_file, fetch_the_rest
from data_engine.runtime.running.observing import read_what_decides
from data_engine.runtime.running.outcome import Outcome
from data_engine.runtime.running.state import RunState
from data_engine.runtime.steps.run_steps import run_steps
from data_engine.storage.duckdb.rows import write_rows
from data_engine.storage.locks import using_database
from data_engine.storage.names import short_hash


def preview_unit(
    opened: OpenFlow,
    listing: Listing,
    unit: FileVersion,
    inputs: Mapping[str, DateRange | None],
    scratch: Path,
    *,
    until: str | None,
    synthetic: bool,
    resources: Mapping[str, object],
) -> Outcome:
    """Run the steps on one unit. Nothing is kept, and a failure is returned in the outcome."""
    flow, downloads = opened.flow, scratch / "downloads"
    run = RunState(
        opened=opened,
        run_id="preview",
        inputs=inputs,
        resources=resources,
        dependencies=Dependencies(opened, prepare),
        scratch=scratch,
        listing=listing,
        facts=Facts(flow=flow, now=time.time(), listed=listed_of(flow, listing), files={}),
        keeps_contexts=True,
    )
    if unit.revision == "synthetic":
        root = (flow.places.source_root.path or downloads) if flow.places.source_root else None
        name = flow.places.file_name(unit.key)
        fetched = Fetched(unit, downloads, root, paths={name: root / name} if root and name else {})
    elif flow.places.is_batch:
        read_what_decides(run, plan(run.facts))
        run.facts = replace(run.facts, files=opened.files())
        fetch_the_rest(run, fetched := fetch_batch(run))
    else:
        fetched = fetch_file(run, unit.key)
    attempt, error = PreviewAttempt(run, fetched, None, File(key=unit.key), ()), None
    attempt.until, attempt.synthetic = until, synthetic
    with ExitStack() as scope:
        attempt.listen(scope)
        scope.callback(attempt.mirror.keep)
        try:
            run_steps(attempt)
        except failures.STEP_ERRORS as cause:
            failed_item = attempt.failed_items.get(id(cause))
            file = failed_item.name if failed_item else attempt.file_name
            error = failures.error_for(flow, file, describe_error(cause), cause, attempt.step_label)
    return Outcome(unit.key, "done", "", None, report=attempt.report, error=error, context=attempt.context)


class _Copies:
    """The scratch copies that stand in for a preview's real files."""

    def __init__(self, scratch: Path, real_mirror: Path | None) -> None:
        self._scratch, self._real_mirror = scratch, real_mirror
        self._made: set[Path] = set()
        self.mirror = scratch / "mirror"

    def of(self, path: Path, *, database: bool = False) -> Path:
        """The path to use instead of `path`. The real file, if any, is copied there the first time."""
        real = self._real_mirror
        if real and path.is_relative_to(self.mirror):
            copy, path = path, real / path.relative_to(self.mirror)
        elif path.is_relative_to(self._scratch):
            return path
        elif real and path.is_relative_to(real):
            copy = self.mirror / path.relative_to(real)
        else:
            copy = self._scratch / short_hash(str(path)) / path.name
        if copy not in self._made and not copy.exists():
            self._made.add(copy)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_file() and (database or path.suffix.lower() in DATABASE_SUFFIXES):
                with using_database(path, write=False):
                    shutil.copyfile(path, copy)
                    if (log := path.with_name(f"{path.name}.wal")).exists():
                        shutil.copyfile(log, copy.with_name(log.name))
            elif path.is_file():
                shutil.copyfile(path, copy)
        return copy


class _PreviewDatabases(Databases):
    def __init__(self, copies: _Copies) -> None:
        super().__init__()
        self._copies = copies

    def lock(self, path: Path) -> Path:
        if path in self.awaiting:
            return super().lock(path)  # This refuses it.
        return super().lock(self._copies.of(path, database=True))


class _PreviewMirror(MirrorFiles):
    def __init__(
        self, run: RunState, file: File, take_database: Callable[[Path], Path], copies: _Copies
    ) -> None:
        super().__init__(run, file, (), take_database)
        self._copies = copies
        self.root = self.root and copies.mirror

    def take_file(self, path: Path, *, own: bool) -> Path:
        return super().take_file(self._copies.of(path), own=own)


class PreviewAttempt(Attempt):
    is_preview = True

    def output_path(self, path: Path) -> Path:
        return super().output_path(self._copies.of(path))

    def replace_rows(self, database: Path, table: str, column: str, value: str, frame: pl.DataFrame) -> None:
        write_rows(database, table, frame, replacing={column: [value]})

    def _open(self) -> tuple[Databases, MirrorFiles]:
        self._copies = _Copies(self.run.scratch, self.flow.places.local_mirror)
        databases = _PreviewDatabases(self._copies)
        return databases, _PreviewMirror(self.run, self.file, databases.take, self._copies)

    def _workspace_file(self, folder: str, name: str) -> Path:
        return self.flow.workspace.root / folder / name
