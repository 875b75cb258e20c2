"""The metadata of a file's events. It holds rows of data only if a step passed them to `context.debug`."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl

from data_engine.context.debug import DebugArtifact
from data_engine.model.inputs import DateRange
from data_engine.model.records import Record
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN
from data_engine.runtime.running.outcome import FrameSummary, StepsReport
from data_engine_dagster.history import RECORD_ENTRY

Metadata = dict[str, "dg.MetadataValue[Any]"]
ROW_COUNT = "dagster/row_count"
_LONGEST_CELL = 200
_MOST_COLUMNS = 50


def frame_metadata(written: FrameSummary, *, is_partition: bool = False) -> Metadata:
    columns = [dg.TableColumn(name, str(dtype)) for name, dtype in written.schema.items()]
    found: dict[str, object] = {
        # The UI shows the latest `row_count` as the whole asset's, so a partition must not set it.
        "dagster/partition_row_count" if is_partition else ROW_COUNT: written.rows,
        "dagster/column_schema": dg.TableSchema(columns),
    }
    return _entries({"path": dg.MetadataValue.path(written.where), **found} if written.where else found)


def asset_metadata(flow: FlowSpec, output: str, record: Record, report: StepsReport | None) -> Metadata:
    """The metadata of one output. The main asset's also has the steps' report and the ledger record."""
    source, name = flow.places.source_root, flow.places.file_name(record.key)
    if record.archived:
        source = flow.places.archive
    shown = source and (source.joined(record.inbox_name or name) if name else str(source))
    metadata = _entries({"source": dg.MetadataValue.path(shown)} if shown else {})
    if report and output in report.written:
        metadata |= frame_metadata(report.written[output], is_partition=flow.places.per_file)
    if output != MAIN:
        return metadata
    declared = [
        one.name for one in record.outputs if one.is_file and one.location == flow.locations.get(MAIN)
    ]
    if (mirror := flow.places.mirror) and (names := [*declared, *record.own_files, *record.shared_files]):
        metadata |= _entries({"outputs": [mirror.joined(name) for name in names]})
    if report:
        metadata |= {name: value for name, value in report_metadata(report).items() if name not in metadata}
    # A batch's list of files is left out. It can be long, and reading the files gives it again.
    stored = json.loads(json.dumps(replace(record, members={}).to_json()))
    return metadata | {RECORD_ENTRY: dg.JsonMetadataValue(stored)}


def inputs_metadata(inputs: Mapping[str, DateRange | None]) -> Metadata:
    return _entries(
        {f"input: {name}": f"{days.start} to {days.end}" for name, days in inputs.items() if days}
    )


def report_metadata(report: StepsReport) -> Metadata:
    seconds = {f"{number}. {label}": round(took, 4) for number, (label, took) in enumerate(report.seconds, 1)}
    values = {**report.metadata, "step_seconds": seconds, "warnings": report.warnings, **report.counts}
    hidden = {
        "run_id",
        RECORD_ENTRY,
        *(name for name in ("step_outputs", "step_seconds", "warnings") if not values.get(name)),
    }
    # Debug frames come first, since the flow's author asked to see them.
    shown = dict(_debug_entries(report.artifacts))
    return _entries(shown | {str(name): value for name, value in values.items() if name not in hidden})


def _debug_entries(artifacts: list[DebugArtifact]) -> Iterator[tuple[str, object]]:
    names: set[str] = set()
    for number, artifact in enumerate(artifacts, 1):
        name = f"debug: {artifact.name}" + (f" ({number})" if artifact.name in names else "")
        names.add(artifact.name)
        if artifact.head is not None:
            yield name, _frame_table(artifact.head[:, :_MOST_COLUMNS])
        yield f"{name}, file", artifact.path
        yield f"{name}, info", {"step": artifact.step, **artifact.info}


def _frame_table(head: pl.DataFrame) -> dg.TableMetadataValue:
    def cell(value: object) -> str | int | float | bool | None:
        # The browser holds numbers as doubles, so any other number is sent as text.
        exact = isinstance(value, int | float) and math.isfinite(value) and abs(value) < 2**53
        return (
            value
            if value is None or (exact and isinstance(value, int | float))
            else str(value)[:_LONGEST_CELL]
        )

    return dg.MetadataValue.table(
        [
            dg.TableRecord({name: cell(value) for name, value in row.items()})
            for row in head.iter_rows(named=True)
        ],
        dg.TableSchema([dg.TableColumn(name, str(dtype)) for name, dtype in head.schema.items()]),
    )


def _entries(values: Mapping[str, object]) -> Metadata:
    return {name: _entry(value) for name, value in values.items()}


def _entry(value: object) -> "dg.MetadataValue[Any]":
    if isinstance(value, dg.MetadataValue):
        return value
    if isinstance(value, dg.TableSchema):
        return dg.MetadataValue.table_schema(value)
    if isinstance(value, Path):
        return dg.MetadataValue.path(value)
    plain = _as_json(value)
    if plain is None:
        return dg.MetadataValue.null()
    if isinstance(plain, bool):
        return dg.MetadataValue.bool(plain)
    if isinstance(plain, int):
        return dg.MetadataValue.int(plain)
    if isinstance(plain, float):
        return dg.MetadataValue.float(plain)
    return (
        dg.MetadataValue.json(plain) if isinstance(plain, list | dict) else dg.MetadataValue.text(str(plain))
    )


def _as_json(value: object, depth: int = 0) -> object:
    """The value in a form that JSON can hold. A frame or an array is replaced by the name of its type."""
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Mapping) and depth < 10:
        return {str(key): _as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset) and depth < 10:
        return [_as_json(item, depth + 1) for item in value]
    if hasattr(value, "_repr_html_") or len(getattr(value, "shape", ())) > 0:
        return f"<{type(value).__name__}>"
    return str(value)
