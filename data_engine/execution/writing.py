"""Declared outputs, and finding a flow's own output when it declares none."""

from functools import partial
from pathlib import Path

import polars as pl

from data_engine.authoring.steps import MAIN, StoredCall, WriteParquet, WriteTable
from data_engine.errors import DataError
from data_engine.execution.frames import current_frame, row_hashes
from data_engine.execution.report import Written
from data_engine.execution.stored_steps import save_value
from data_engine.execution.unit import Unit
from data_engine.storage import tables
from data_engine.storage.files import digest_of
from data_engine.storage.scope import Rows
from data_engine.storage.state import short_hash
from data_engine.tracking.outputs import SOURCE_FILE, SOURCE_FLOW, step_result_path
from data_engine.tracking.records import StoredFrame


def write_parquet(step: WriteParquet, unit: Unit) -> None:
    frame, mirror = current_frame(unit.context, "write_parquet"), unit.context.mirror
    assert mirror
    if not unit.file_name:
        path = mirror.root_file(f"{step.name or unit.flow.short_name}.parquet")
    else:
        path = mirror.namespaced_file(f"{step.name}.parquet") if step.name else mirror.with_suffix(".parquet")
    unit.session.writers.parquet(frame, path)
    unit.context.metadata["step_outputs"][step.label] = path
    unit.report.written[step.name] = Written(frame.height, frame.schema, path)
    _remember_file(unit, step.name, path)


def write_table(step: WriteTable, unit: Unit) -> None:
    session, owners = unit.session, unit.session.owners
    frame = current_frame(unit.context, "write_table")
    database = (session.home / "databases" / step.database).resolve()
    file = unit.file_name if unit.flow.places.rows_by_file else None
    content = short_hash(repr(frame.schema), str(frame.height), str(row_hashes(frame).sum()))
    replacing = None
    if file:
        frame = _with_source(frame, file, unit.flow_id)
        replacing = {
            SOURCE_FILE: [file],
            SOURCE_FLOW: [unit.flow_id, *_earlier_names(unit, database, step.name)],
        }
    unit.note_rows(Rows(database, step.name, SOURCE_FILE if file else "", file or ""))
    unit.databases.hold(database)
    if owners.whole_table_writer(database, step.name) == unit.flow_id:
        replacing = None  # a flow that was a batch until now has left rows that belong to no file
        unit.databases.undoings.append(partial(owners.note_birth, database, step.name, whole_by=unit.flow_id))
    if step is not unit.flow.steps[-1]:
        unit.databases.keep_for_undo(database, step.name, replacing)
    try:
        session.writers.table(database, step.name, frame, replacing=replacing)
    except DataError as error:
        raise DataError(
            f"{error} To change a type for every file, drop the table and force a run."
        ) from error
    if replacing is None:
        owners.note_birth(database, step.name, whole_by=None if file else unit.flow_id)
    unit.report.written[step.name] = Written(frame.height, frame.schema, database)
    unit.frames[step.name] = StoredFrame("", content)


def _with_source(frame: pl.DataFrame, file: str, flow_id: str) -> pl.DataFrame:
    if taken := [name for name in frame.columns if name.lower() in (SOURCE_FILE, SOURCE_FLOW)]:
        raise DataError(f'write_table() adds a column "{taken[0]}" of its own. Rename the one in the frame.')
    return frame.with_columns(
        pl.repeat(text, frame.height, dtype=pl.String, eager=True).alias(name)
        for name, text in ((SOURCE_FILE, file), (SOURCE_FLOW, flow_id))
    )


def _earlier_names(unit: Unit, database: Path, table: str) -> list[str]:
    """Rows written before the flow was renamed are replaced too, rather than doubled."""
    retired = unit.session.retired
    if (database, table) not in retired:
        writers = tables.distinct_values(database, table, SOURCE_FLOW)
        retired[database, table] = [old for old in writers if unit.is_retired(old, database)]
    return retired[database, table]


def store_result(step: StoredCall, unit: Unit) -> None:
    if not isinstance(unit.context.current, pl.DataFrame | pl.LazyFrame):
        file = unit.memory.folder / f"result-{short_hash(step.name)}.zip"
        save_value(unit.context.current, unit.memory.draft(file))
        return
    frame = current_frame(unit.context, "step")
    path = step_result_path(unit.session.folder, step.name, unit.key)
    frame.write_parquet(unit.memory.draft(path))
    unit.report.written[step.name] = Written(frame.height, frame.schema, path)
    unit.frames[step.name] = StoredFrame("", "")


def writes_implicitly(unit: Unit) -> bool:
    declares = any(isinstance(step, WriteParquet | WriteTable) for step in unit.flow.steps)
    ends_in_frame = isinstance(unit.context.current, pl.DataFrame | pl.LazyFrame)
    return bool(unit.context.mirror) and ends_in_frame and not declares and not unit.mirror.was_used


def find_own_output(unit: Unit, outputs: tuple[str, ...]) -> None:
    """The Parquet file that a step last returned, else the only one that the steps wrote."""
    if MAIN in unit.frames or not unit.mirror.root:
        return
    named = {frame.path for frame in unit.frames.values()}
    files = [
        unit.mirror.root / name for name in outputs if name.lower().endswith(".parquet") and name not in named
    ]
    returned = [path for path in unit.returned if path in files]
    if not returned and len(files) != 1:
        return
    path = (returned or files)[-1]
    _remember_file(unit, MAIN, path)
    if unit.session.keeps_history:
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        unit.report.written[MAIN] = Written(
            scan.select(pl.len()).collect().item(), scan.collect_schema(), path
        )


def _remember_file(unit: Unit, name: str, path: Path) -> None:
    unit.frames[name] = StoredFrame(
        unit.mirror.relative(path), digest_of(path) if unit.session.keeps_history else ""
    )
