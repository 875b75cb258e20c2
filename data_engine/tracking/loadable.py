"""Reading a flow's output back, for `load` and for the IO managers."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl

from data_engine.authoring.flow import Flow
from data_engine.authoring.places import WHOLE
from data_engine.authoring.steps import MAIN, StoredCall, WriteTable
from data_engine.discovery.catalog import Link
from data_engine.errors import DataError
from data_engine.storage import tables
from data_engine.storage.files import signature_of
from data_engine.storage.journal import Claim
from data_engine.storage.parquet import read_parquet
from data_engine.storage.state import short_hash
from data_engine.storage.widening import combine
from data_engine.tracking.outputs import SOURCE_FILE, SOURCE_FLOW, presence_in, step_result_path, workspace_of
from data_engine.tracking.owners import Owners
from data_engine.tracking.records import Record, StoredFrame
from data_engine.tracking.scan import in_order


@dataclass(frozen=True)
class Loadable:
    """One output of a flow, as its records describe it."""

    flow: Flow
    name: str
    records: Mapping[str, Record]

    @classmethod
    def of(cls, link: Link, records: Mapping[str, Record]) -> Self:
        """A flow with no output of its own stands for its only named one, or else its last stored step."""
        flow, name = link.flow, link.output
        records = {key: record for key, record in records.items() if record.outcome != "removed"}
        if name == MAIN and MAIN not in flow.outputs and flow.outputs:
            written = [old for old in records.values() if old.written_at]
            latest = max(written, key=lambda old: old.written_at).version if written else None
            if not any(MAIN in old.frames and old.version == latest for old in written):
                named = [name for name, step in flow.outputs.items() if not isinstance(step, StoredCall)]
                name = MAIN if len(named) > 1 else (named or list(flow.outputs))[-1]
        return cls(flow, name, records)

    @cached_property
    def frames(self) -> dict[str, StoredFrame]:
        """By key, the frames that exist, oldest first. A path is relative to `_root`."""
        if self._is_step:  # it can be run alone, which leaves no record, so its folder is the truth
            if not self.flow.places.per_file:
                files = {WHOLE: self._step_file} if self._step_file.exists() else {}
            else:
                folder = self._step_file.with_suffix("")
                found = (file for file in folder.rglob("*.parquet") if file.is_file())
                files = {file.relative_to(folder).as_posix().removesuffix(".parquet"): file for file in found}
            return {
                key: StoredFrame(
                    file.relative_to(self._root).as_posix(), repr((signature_of(file) or ())[:2])
                )
                for key, file in files.items()
            }
        exists = presence_in(self.flow.places.mirror)
        return {
            record.key: frame
            for record in sorted(self.records.values(), key=lambda record: record.written_at)
            if (frame := record.frames.get(self.name)) and (not frame.path or exists(frame.path))
        }

    @cached_property
    def left_out(self) -> dict[str, str]:
        """The source files whose rows are missing or old, and why. A deleted file no longer counts."""
        places, found = self.flow.places, {}
        for key, record in self.records.items():
            if record.outcome == "failed":
                how = "failed; its earlier output is used" if key in self.frames else "failed, and is missing"
            elif self.name in record.frames and key not in self.frames:
                how = "has lost its output, and is missing"
            else:
                continue
            if (source := places.source_file(key)) is None or signature_of(source):
                found[places.file_name(key) or self.flow.short_name] = how
        return found

    @cached_property
    def digest(self) -> str:
        """Changes when the loaded rows, or the set of files left out, would."""
        parts = {frame.path or key: frame.digest for key, frame in self.frames.items()}
        return short_hash(repr(sorted(parts.items())), *sorted(self.left_out))

    def obstacle(self) -> str | None:
        """Why flows that load this should not run. One bad file among good ones is no obstacle."""
        failed = any(record.outcome == "failed" for record in self.records.values())
        if self.left_out and not (self.frames and self.flow.places.per_file):
            return f"waits for {self.flow.id}, {'which failed' if failed else 'whose output is missing'}"
        ran = any(record.written_at for record in self.records.values())
        return None if ran else f"waits for {self.flow.id}, which has no output yet"

    def read(
        self,
        keys: Collection[str] | None = None,
        *,
        read_file: Callable[[Path], pl.DataFrame] = read_parquet,
        read_rows: Callable[..., pl.DataFrame] = tables.read_rows,
    ) -> pl.DataFrame:
        """The committed rows of these units (default: all), combined by column name."""
        step, state = self.flow.outputs.get(self.name), workspace_of(self.flow).state
        if isinstance(step, WriteTable):
            return self._read_table(step, keys, read_rows)
        paths = {key: self._root / frame.path for key, frame in self.frames.items() if frame.path}
        if not paths:
            raise DataError(self._nothing_to_load())
        owners, frames, seen = Owners(state), {}, set()
        for key in in_order(paths if keys is None else paths.keys() & set(keys)):
            path, owner = paths[key], owners.get(paths[key])
            if path not in seen and not (owner and owner.exclusive and owner.unit != (self.flow.id, key)):
                seen.add(path)
                frames[key or path.name] = Claim(state, path).read_committed(read_file)
        return combine(frames)

    def _read_table(
        self, step: WriteTable, keys: Collection[str] | None, read_rows: Callable[..., pl.DataFrame]
    ) -> pl.DataFrame:
        database = workspace_of(self.flow).root / "databases" / step.database
        if not self.flow.places.rows_by_file:
            return read_rows(database, step.name)
        chosen = {SOURCE_FILE: list(keys)} if keys is not None and self.flow.places.per_file else {}
        rows = read_rows(database, step.name, {SOURCE_FLOW: [self.flow.id], **chosen})
        unfinished = [key for key, record in self.records.items() if not record.written_at]
        return rows.filter(~pl.col(SOURCE_FILE).is_in(unfinished)).drop(SOURCE_FLOW)

    @property
    def _is_step(self) -> bool:
        return isinstance(self.flow.outputs.get(self.name), StoredCall)

    @cached_property
    def _step_file(self) -> Path:
        return step_result_path(workspace_of(self.flow).state.flow(self.flow.short_name), self.name, WHOLE)

    @cached_property
    def _root(self) -> Path:
        return self._step_file.parent if self._is_step else self.flow.places.mirror or Path()

    def _nothing_to_load(self) -> str:
        flow = self.flow
        if self.name == MAIN and MAIN not in flow.outputs and flow.outputs:
            named = ", ".join(f"{flow.short_name}/{name}" for name in flow.outputs)
            return f"{flow.id} has several outputs. Load one of: {named}."
        return (
            f"{Link(flow, self.name).id} has no frame to load. Run that flow first; it must use "
            "write_parquet() or write_table(), or return the path of the Parquet file that it writes."
        )
