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
from data_engine.model.facts import FORMAT
from data_engine.model.facts_json import to_json
from data_engine.model.inputs import DateRange
from data_engine.model.steps import MAIN
from data_engine.planning.choose import mirror_files
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.running.outcome import FrameSummary, Outcome, StepsReport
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


def asset_metadata(opened: OpenFlow, output: str, outcome: Outcome) -> Metadata:
    """The metadata of one output. The main asset's also has the steps' report and the file's facts."""
    flow, file, report = opened.flow, outcome.file, outcome.report
    source = flow.places.archive if file and file.archived else flow.places.source_root
    name = flow.places.file_name(outcome.key)
    shown = source and (source.joined((file and file.inbox_name) or name) if name else str(source))
    metadata = _entries({"source": dg.MetadataValue.path(shown)} if shown else {})
    if report and output in report.written:
        metadata |= frame_metadata(report.written[output], is_partition=flow.places.per_file)
    if output != MAIN:
        return metadata
    if report:
        metadata |= _entries({f"rows in {name}": one.rows for name, one in report.written.items() if name})
    if (mirror := flow.places.mirror) and file and (success := file.shown):
        folders = (one for one, target in flow.targets.items() if target.is_folder)
        names = [path for one in folders for path in mirror_files(flow, success, one, file.key)]
        names += [one.path.removeprefix(f"{flow.mirror_id}/") for one in file.written if one.is_current]
        metadata |= _entries({"outputs": [mirror.joined(name) for name in names]} if names else {})
    if report:
        metadata |= {name: value for name, value in report_metadata(report).items() if name not in metadata}
    return metadata | {RECORD_ENTRY: dg.JsonMetadataValue(record_of(opened, outcome))}


def record_of(opened: OpenFlow, outcome: Outcome) -> dict[str, Any]:
    """What a ledger that is lost together with its store is rebuilt from."""
    file, told = outcome.file, outcome.told
    if file:  # A batch's list of files is left out. It can be long, and reading the files gives it again.
        needed = (one for one in file.successes if one is file.latest or one.id == file.counted)
        file = replace(file, successes=tuple(replace(one, members={}) for one in needed))
    # For a key that has lost its file, the id says which file has gone. A renamed one has not.
    gone = told.file if told and not outcome.reason.startswith("renamed") else ""
    return {
        "format": FORMAT,
        "ledger": opened.store.ledger_id,
        "sequence": file.sequence if file else opened.ledger.sequence(opened.id),
        "key": outcome.key,
        "id": file.id if file else gone,
        "file": file and json.loads(json.dumps(to_json(file))),
    }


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
        # The browser's numbers are doubles, so any other number is sent as text.
        if value is None or (isinstance(value, int | float) and abs(value) < 2**53):
            return value
        return str(value)[:_LONGEST_CELL]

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
    if isinstance(plain, list | dict):
        return dg.MetadataValue.json(plain)
    return dg.MetadataValue.text(str(plain))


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
