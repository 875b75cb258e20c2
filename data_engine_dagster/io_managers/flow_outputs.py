"""A flow's output as the input of an ordinary asset."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg
import polars as pl

from data_engine.discovery.catalog import Catalog, Link
from data_engine.tracking.loadable import Loadable
from data_engine.workspace import Workspace
from data_engine_dagster import naming
from data_engine_dagster.history import History

ADDRESS = "data_engine/address"


class Place(NamedTuple):
    workspace: Path
    flow: str
    output: str


def address(place: Place, history: dg.AssetKey) -> dict[str, dg.JsonMetadataValue]:
    """Definition metadata from which any process can find the output."""
    fields = place._asdict() | {"workspace": str(place.workspace), "history": list(history.path)}
    return {ADDRESS: dg.JsonMetadataValue(fields)}


def keys_by_place(assets: Iterable[Any]) -> dict[Place, dg.AssetKey]:
    """The keys of those assets that are flows or their outputs, whatever they were translated to."""
    found = ((asset.metadata[ADDRESS].data, asset.key) for asset in assets if ADDRESS in asset.metadata)
    return {Place(Path(at["workspace"]), at["flow"], at["output"]): key for at, key in found}


def load_flow_output(context: dg.InputContext, **readers: Any) -> pl.DataFrame | None:
    """`None` if the upstream asset is not a flow's."""
    entry = context.upstream_output.definition_metadata.get(ADDRESS) if context.upstream_output else None
    if entry is None:
        return None
    place = entry.data
    flow = Catalog().flow(Workspace.open(place["workspace"]), place["flow"])
    records = History(dg.AssetKey(place["history"])).records(context.instance, flow.id, flow.places.per_file)
    output = Loadable.of(Link(flow, place["output"]), records)
    if not flow.places.per_file:
        return output.read(**readers)
    wanted = (
        {naming.file_of(key) for key in context.asset_partition_keys}
        if context.has_asset_partitions
        else set(output.frames)
    )
    if missing := sorted(wanted - set(output.frames)):
        message = f"{context.asset_key.to_user_string()} has no output for: {', '.join(missing[:100])}."
        if len(missing) == len(wanted):
            raise dg.Failure(f"{message} Materialize that first, or see why it failed.", allow_retries=False)
        context.log.warning(f"{message} The other files are loaded.")
    return output.read(wanted, **readers)


def as_annotated(context: dg.InputContext, frame: pl.DataFrame) -> pl.DataFrame | pl.LazyFrame:
    """The columns that the input's metadata asks for, lazy if its annotation is."""
    frame = frame.select(context.definition_metadata.get("columns") or pl.all())
    return frame.lazy() if context.dagster_type.typing_type is pl.LazyFrame else frame


def eager(context: dg.OutputContext, value: object) -> pl.DataFrame:
    if not isinstance(value, pl.DataFrame | pl.LazyFrame):
        raise dg.Failure(f"{context.name} is {type(value).__name__}. This IO manager stores Polars frames.")
    return value.lazy().collect()
