"""Materializing a flow's whole outputs, when and only when their rows have changed.

An output's data version is a digest of the results that it holds. Comparing that with the asset's latest
materialization finds every change, whichever run, command or decision made it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import dagster as dg

from data_engine.model.facts import File
from data_engine.model.receipts import Receipt
from data_engine.model.steps import MAIN, REJECTS, WriteExcel
from data_engine.planning.copies import mark_of
from data_engine.planning.rejects import rejects_of
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.quiet.left_out import NONE_LEFT_OUT
from data_engine.storage.names import short_hash
from data_engine_dagster.history import DATA_VERSION_TAG, MATERIALIZATION, latest_event
from data_engine_dagster.outputs import ALL, whole_outputs
from data_engine_dagster.project import Project
from data_engine_dagster.reporting.metadata import ROW_COUNT, Metadata


class Content(NamedTuple):
    """What one output holds now."""

    version: str
    metadata: Metadata
    exists: bool
    """False until a file has loaded."""


def contents_of(look: Look) -> dict[str, Content]:
    """By name, the whole outputs whose destinations the look could read."""
    found = ((name, _content(look, name)) for name in whole_outputs(look.flow))
    return {name: content for name, content in found if content}


def report_changed(
    instance: dg.DagsterInstance, project: Project, opened: OpenFlow, contents: dict[str, Content]
) -> None:
    # A sensor, a schedule and a run may all come here at once, and only one of them must report a change.
    with opened.ledger.lock(f"reporting {opened.id}", f"The assets of {opened.id}"):
        for name, content in contents.items():
            key, tags = project.spec(opened.flow, name).key, {DATA_VERSION_TAG: content.version}
            last = latest_event(instance, key, MATERIALIZATION)
            reported = last and last.asset_materialization
            has_changed = reported.tags != tags if reported else content.exists
            if has_changed:
                event = dg.AssetMaterialization(key, metadata=content.metadata, tags=tags)
                instance.report_runless_asset_event(event)


def _content(look: Look, name: str) -> Content | None:
    flow, files = look.flow, look.facts.files
    has_loaded = any(file.counted for file in files.values())
    if name in flow.targets:
        receipts = _receipts(look, name)
        return None if receipts is None else _of_receipts(look, name, receipts)
    if name == REJECTS:
        stored = sorted((key, rejects) for key, file in files.items() if (rejects := rejects_of(file)))
        metadata: Metadata = {"files": dg.MetadataValue.int(len(stored))}
        return Content(short_hash(repr(stored)), metadata, has_loaded or bool(stored))
    assert name == ALL
    if (receipts := _receipts(look, MAIN) if MAIN in flow.targets else []) is None:
        return None
    declared = _of_receipts(look, MAIN, receipts)
    by_hand = sorted((key, mark) for key, file in files.items() for mark in _hand_written(file))
    return Content(
        short_hash(declared.version, repr(by_hand)), declared.metadata if receipts else {}, has_loaded
    )


def _receipts(look: Look, name: str) -> list[Receipt] | None:
    """Receipts say what has reached the destination. That is what counts, unless the destination refused."""
    target = look.flow.targets[name]
    if not (look.found and target in look.found.ours):
        return None
    receipts = [one for one in look.found.ours[target].values() if one.output == name or not target.is_folder]
    is_lost = not receipts and look.facts.unsynced  # It is about to be filled again, which changes nothing.
    return None if is_lost else receipts


def _of_receipts(look: Look, name: str, receipts: Collection[Receipt]) -> Content:
    columns, target = _columns(receipts), look.flow.targets.get(name)
    quiet = look.found.left_out if look.found and target else NONE_LEFT_OUT
    marks = sum(map(mark_of, receipts)) + quiet.total(f"mark {name}")
    version = short_hash(str(marks), repr(sorted((one.name, one.type) for one in columns)))
    if isinstance(look.flow.outputs.get(name), WriteExcel):
        return Content(version, {"workbooks": dg.MetadataValue.int(len(receipts))}, bool(receipts))
    # Other flows may write to the same table.
    others = look.found.others[target].values() if look.found and target and not target.is_folder else ()
    metadata: Metadata = {
        ROW_COUNT: dg.MetadataValue.int(
            sum(one.rows for one in (*receipts, *others)) + quiet.total(f"rows {name}")
        ),
        "files": dg.MetadataValue.int(len({one.of.key for one in receipts}) + len(quiet)),
    }
    if columns:
        metadata["dagster/column_schema"] = dg.MetadataValue.table_schema(dg.TableSchema(columns))
    return Content(version, metadata, bool(receipts))


def _columns(receipts: Collection[Receipt]) -> list[dg.TableColumn]:
    """Each column with the types that the files give it."""
    types: dict[str, set[str]] = defaultdict(set)
    for receipt in {(one.columns, one.casts): one for one in receipts}.values():
        for name, column in zip(receipt.column_names, receipt.columns, strict=True):
            types[name].add(column.type)
    return [
        dg.TableColumn(name, " or ".join(sorted(found - {"Null"})) or "Null") for name, found in types.items()
    ]


def _hand_written(file: File) -> Iterator[str]:
    """Marks that change when what the file's steps wrote by themselves does."""
    if (shown := file.shown) is None:
        return
    yield from (
        repr((one.path, one.table, one.match, one.content)) for one in shown.results if one.path or one.match
    )
    # The ledger has no digest of other files, or of what own SQL did, so each attempt counts as a change.
    digested = {result.path for result in shown.results}
    has_other_files = any(one.is_current and one.path not in digested for one in file.written)
    if has_other_files or shown.own_sql or file.version.sinks_wrote:
        yield shown.id
