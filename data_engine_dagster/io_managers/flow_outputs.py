"""What both IO managers share, chiefly loading a flow's output as the input of an ordinary asset."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg
import polars as pl

from data_engine.destinations import Opener
from data_engine.model.steps import MAIN, REJECTS
from data_engine.runtime.looking.loaded import LoadedOutput
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.prepare import prepare
from data_engine.runtime.scratch import folder_until_exit
from data_engine.workspace.catalog import Catalog
from data_engine.workspace.folders import open_workspace
from data_engine_dagster import internals, naming
from data_engine_dagster.history import DagsterHistory
from data_engine_dagster.outputs import ALL, has_all

OUTPUT_ENTRY = "data_engine/address"
"""The definition metadata entry that says which output of which flow an asset is."""


class FlowOutput(NamedTuple):
    workspace: Path
    flow: str
    output: str


def output_metadata(output: FlowOutput, main_key: dg.AssetKey) -> dict[str, dg.JsonMetadataValue]:
    """Definition metadata from which any process can find the output, and the flow's history."""
    fields = output._asdict() | {"workspace": str(output.workspace), "history": list(main_key.path)}
    return {OUTPUT_ENTRY: dg.JsonMetadataValue(fields)}


def keys_by_output(assets: Iterable[Any]) -> dict[FlowOutput, dg.AssetKey]:
    """The keys of those assets that are flows or their outputs, whatever they were translated to."""
    found = (
        (asset.metadata[OUTPUT_ENTRY].data, asset.key) for asset in assets if OUTPUT_ENTRY in asset.metadata
    )
    return {FlowOutput(Path(at["workspace"]), at["flow"], at["output"]): key for at, key in found}


def load_flow_output(context: dg.InputContext, opener: Opener) -> pl.LazyFrame | None:
    """The rows of the upstream asset's selected partitions, or `None` if that asset is not a flow's."""
    entry = context.upstream_output.definition_metadata.get(OUTPUT_ENTRY) if context.upstream_output else None
    if entry is None:
        return None
    fields, catalog = entry.data, Catalog()
    flow = catalog.flow(open_workspace(fields["workspace"]), fields["flow"])
    history = DagsterHistory(internals.instance_of(context), lambda _: [dg.AssetKey(fields["history"])])
    prepare(opened := OpenFlow(flow, catalog, opener, history))
    output = LoadedOutput(opened, MAIN if fields["output"] == ALL and has_all(flow) else fields["output"])
    # A whole output has no partitions. An asset that has the flow's would count every row for each file.
    partitions = (
        context.asset_partition_keys
        if context.has_asset_partitions
        else internals.partitions_being_made(context, naming.job_name(flow.id))
    )
    if not flow.places.per_file or partitions is None:
        if output.failed_here:
            failed = "; ".join(f"{name} {how}" for name, how in sorted(output.failed_here.items())[:100])
            context.log.warning(f"In {context.asset_key.to_user_string()}: {failed}.")
        return output.read(folder_until_exit())
    wanted = {naming.file_of(key) for key in partitions}
    # A file with no bad rows has no rejects, so none of those can be missing.
    if output.name != REJECTS and (missing := sorted(wanted - set(output.receipts))):
        message = f"{context.asset_key.to_user_string()} has no output for: {', '.join(missing[:100])}."
        if len(missing) == len(wanted):
            raise dg.Failure(f"{message} Materialize that first, or see why it failed.", allow_retries=False)
        context.log.warning(f"{message} The other files are loaded.")
    return output.read(folder_until_exit(), wanted)


def as_annotated(context: dg.InputContext, frame: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame | pl.LazyFrame:
    """The columns that the input's metadata asks for, lazy if its annotation is."""
    chosen = frame.lazy().select(context.definition_metadata.get("columns") or pl.all())
    return chosen if context.dagster_type.typing_type is pl.LazyFrame else chosen.collect()


def collect_output(context: dg.OutputContext, value: object) -> pl.DataFrame:
    if not isinstance(value, pl.DataFrame | pl.LazyFrame):
        raise dg.Failure(f"{context.name} is {type(value).__name__}. This IO manager stores Polars frames.")
    return value.lazy().collect()
