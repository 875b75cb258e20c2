"""A flow's recorded outputs: where they are, and whether they are still there."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from data_engine.authoring.flow import Flow
from data_engine.authoring.steps import StoredCall
from data_engine.storage.files import signature_of
from data_engine.storage.presence import seems_to_have_table
from data_engine.storage.state import located, short_hash
from data_engine.tracking.owners import Owners
from data_engine.tracking.records import Record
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


def presence_in(mirror: Path | None) -> Callable[[str], bool]:
    """A test of whether an output exists, which lists each folder once rather than ask for each file."""

    @cache
    def entries(folder: str) -> set[str]:
        try:
            return set(os.listdir(mirror / folder)) if mirror else set()  # noqa: PTH208
        except OSError:
            return set()

    def exists(output: str) -> bool:
        folder, _, name = output.rpartition("/")
        # The slow look settles what the listing cannot: file systems that ignore case.
        return name in entries(folder) or (mirror is not None and bool(signature_of(mirror / output)))

    return exists


def lost_outputs(flow: Flow, records: Mapping[str, Record]) -> dict[str, str]:
    """For each finished unit, an output that has gone."""
    workspace, mirror = workspace_of(flow), flow.places.mirror
    owners, state = Owners(workspace.state), workspace.state.flow(flow.short_name)
    stored_steps = [name for name, step in flow.outputs.items() if isinstance(step, StoredCall)]

    exists = presence_in(mirror)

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
