"""A flow's recorded outputs: whether they are still there, and reading them back."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import polars as pl

from data_engine.authoring.flow import Flow
from data_engine.authoring.places import WHOLE
from data_engine.authoring.steps import MAIN, StoredCall, WriteTable
from data_engine.discovery.catalog import Link
from data_engine.errors import DataError
from data_engine.storage import tables
from data_engine.storage.journal import Claim
from data_engine.storage.presence import seems_to_have_table
from data_engine.storage.state import located, short_hash
from data_engine.storage.widening import combine
from data_engine.tracking.owners import Owners
from data_engine.tracking.records import Record
from data_engine.tracking.scan import in_order, signature_of
from data_engine.workspace import Workspace

SOURCE_FILE, SOURCE_FLOW = "source_file", "source_flow"
"""The columns that say whose rows these are, in a table written file by file."""


def workspace_of(flow: Flow) -> Workspace:
    assert flow.origin.workspace, "only workspace flows have a history"
    return flow.origin.workspace


def step_result_path(folder: Path, name: str, key: str) -> Path:
    """Where a step with `asset=True` keeps its frame, in its flow's state folder."""
    stem = folder / "steps" / short_hash(name)
    return stem / f"{key}.parquet" if key else stem.with_suffix(".parquet")


def lost_outputs(flow: Flow, records: Mapping[str, Record]) -> dict[str, str]:
    """For each finished unit, an output that has gone. Each folder and table is looked at once."""
    workspace, mirror = workspace_of(flow), flow.places.mirror
    owners, state = Owners(workspace.state), workspace.state.flow(flow.short_name)
    stored_steps = [name for name, step in flow.outputs.items() if isinstance(step, StoredCall)]

    @cache
    def entries(folder: str) -> set[str]:
        try:
            return set(os.listdir(mirror / folder)) if mirror else set()  # noqa: PTH208
        except OSError:
            return set()

    def exists(output: str) -> bool:
        folder, _, name = output.rpartition("/")
        # The slow look settles what the listing cannot: file systems that ignore case.
        return name in entries(folder) or (mirror is not None and os.path.exists(mirror / output))  # noqa: PTH110

    @cache
    def file_since(output: str) -> float:
        return owners.born_at(mirror / output) if mirror and exists(output) else float("inf")

    @cache
    def table_since(database: str, table: str) -> float:
        path = located(database, workspace.root)
        return owners.born_at(path, table) if seems_to_have_table(path, table) else float("inf")

    def first_lost(record: Record) -> str | None:
        for output in record.outputs:
            if not exists(output):
                return output
        for output in record.shared:
            if file_since(output) > record.written_at:
                return output
        for rows in record.rows:
            if table_since(rows.database, rows.table) > record.written_at:
                return f"table {rows.table}"
        for name in stored_steps:
            if name in record.frames and not step_result_path(state, name, record.key).exists():
                return name
        return None

    return {
        key: lost
        for key, record in records.items()
        if record.outcome == "done" and (lost := first_lost(record))
    }


@dataclass(frozen=True)
class Loadable:
    """One output of a flow, as its records describe it."""

    flow: Flow
    name: str
    records: Mapping[str, Record]

    @classmethod
    def of(cls, link: Link, records: Mapping[str, Record]) -> "Loadable":
        """A flow with no output of its own stands for its only named one, or else its last stored step."""
        flow, name = link.flow, link.output
        if (
            name == MAIN
            and MAIN not in flow.outputs
            and not any(MAIN in old.frames for old in records.values())
        ):
            written = [name for name, step in flow.outputs.items() if not isinstance(step, StoredCall)]
            name = (
                written[0] if len(written) == 1 else MAIN if written else next(reversed(flow.outputs), MAIN)
            )
        return cls(
            flow, name, {key: record for key, record in records.items() if record.outcome != "removed"}
        )

    @cached_property
    def failed(self) -> dict[str, Record]:
        """The source files whose latest attempt failed. A deleted one no longer counts."""
        places = self.flow.places
        return {
            places.file_name(key) or self.flow.short_name: record
            for key, record in self.records.items()
            if record.outcome == "failed"
            and ((source := places.source_file(key)) is None or signature_of(source))
        }

    def obstacle(self) -> str | None:
        """Why flows that load this should not run. One bad file among good ones is no obstacle."""
        usable = any(record.written_at for record in self.records.values())
        if self.failed and not (usable and self.flow.places.per_file):
            return f"waits for {self.flow.id}, which failed"
        return None if usable else f"waits for {self.flow.id}, which has no output yet"

    @cached_property
    def digest(self) -> str:
        """Changes when the loaded rows, or the set of failed files, would."""
        if isinstance(self.flow.outputs.get(self.name), StoredCall):
            parts = {key: repr((signature_of(path) or ())[:2]) for key, path in self._paths().items()}
        else:
            written = [record for record in self.records.values() if self.name in record.frames]
            parts = {
                record.frames[self.name].path or record.key: record.frames[self.name].digest
                for record in sorted(written, key=lambda record: record.written_at)
            }
        return short_hash(repr(sorted(parts.items())), *sorted(self.failed))

    def keys(self) -> set[str]:
        """The units that have this output."""
        stored = isinstance(self.flow.outputs.get(self.name), StoredCall)
        return (
            set(self._paths())
            if stored
            else {key for key, old in self.records.items() if self.name in old.frames}
        )

    def read(
        self,
        keys: Collection[str] | None = None,
        *,
        read_file: Callable[[Path], pl.DataFrame] | None = None,
        read_rows: Callable[..., pl.DataFrame] = tables.read_rows,
    ) -> pl.DataFrame:
        """The committed rows of these units (default: all), combined by column name."""
        step, workspace = self.flow.outputs.get(self.name), workspace_of(self.flow)
        if isinstance(step, WriteTable):
            database = workspace.root / "databases" / step.database
            if not self.flow.places.rows_by_file:
                return read_rows(database, step.name)
            chosen = {} if keys is None or not self.flow.places.per_file else {SOURCE_FILE: list(keys)}
            rows = read_rows(database, step.name, {SOURCE_FLOW: [self.flow.id], **chosen})
            unfinished = [key for key, record in self.records.items() if not record.written_at]
            return rows.filter(~pl.col(SOURCE_FILE).is_in(unfinished)).drop(SOURCE_FLOW)

        paths, owners = self._paths(), Owners(workspace.state)
        if not paths:
            raise DataError(self._nothing_to_load())
        frames, seen = {}, set()
        for key in in_order(paths if keys is None else paths.keys() & set(keys)):
            path = paths[key]
            owner = owners.get(path)
            if path in seen or (
                owner and owner.exclusive and (owner.flow_id, owner.record.key) != (self.flow.id, key)
            ):
                continue
            seen.add(path)
            source = self.flow.places.source_file(key)
            try:
                frames[key or path.name] = Claim(workspace.state, path).read_committed(
                    read_file or read_parquet
                )
            except FileNotFoundError:
                if source is None or source.exists():  # an orphan's output, once deleted, is gone for good
                    raise DataError(
                        f"{path}, an output of {self.flow.id}, is missing. Run that flow."
                    ) from None
        return combine(frames)

    def _paths(self) -> dict[str, Path]:
        places = self.flow.places
        if not isinstance(self.flow.outputs.get(self.name), StoredCall):
            found = {key: record.frames.get(self.name) for key, record in self.records.items()}
            return {
                key: places.mirror / frame.path
                for key, frame in found.items()
                if frame and frame.path and places.mirror
            }
        # Such a step can be run alone, which leaves no record, so its folder is the truth.
        whole = step_result_path(workspace_of(self.flow).state.flow(self.flow.short_name), self.name, WHOLE)
        if not places.per_file:
            return {WHOLE: whole} if whole.exists() else {}
        folder = whole.with_suffix("")
        files = (file for file in folder.rglob("*.parquet") if file.is_file())
        return {file.relative_to(folder).as_posix().removesuffix(".parquet"): file for file in files}

    def _nothing_to_load(self) -> str:
        if self.name == MAIN and (
            named := [f"{self.flow.short_name}/{name}" for name in self.flow.outputs if name]
        ):
            if MAIN not in self.flow.outputs:
                return f"{self.flow.id} has several outputs. Load one of: {', '.join(named)}."
        return (
            f"{Link(self.flow, self.name).id} has no frame to load. Run that flow first; it must use "
            "write_parquet() or write_table(), or return the path of the Parquet file that it writes."
        )


def read_parquet(path: Path) -> pl.DataFrame:
    return pl.read_parquet(path.read_bytes())
