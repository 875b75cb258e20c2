"""The IO manager for Parquet files: those in a flow's mirror, and those of ordinary assets."""

from pathlib import Path
from typing import Any, ClassVar

import dagster as dg
import polars as pl
from dagster_polars import BasePolarsUPathIOManager
from upath import UPath

from data_engine.destinations import open_destination
from data_engine.model.address import Address
from data_engine.model.seams import Destination
from data_engine.runtime.running.outcome import FrameSummary
from data_engine.storage.atomic import replacing
from data_engine.storage.widening import combine
from data_engine_dagster import internals
from data_engine_dagster.io_managers.flow_outputs import as_annotated, load_flow_output
from data_engine_dagster.reporting.metadata import frame_metadata


class MirrorIOManager(BasePolarsUPathIOManager):
    """Stores a frame as Parquet, replacing the file atomically. Several partitions load as one frame.

    A flow's outputs go to its mirror. Other assets go under `base_dir`, a local or mounted folder that
    defaults to the instance's storage.
    """

    extension: ClassVar[str] = ".parquet"  # type: ignore[misc]

    def _open_destination(self, kind: str, address: Address) -> Destination:
        """Open the destination of a flow's Parquet outputs."""
        return open_destination(kind, address)

    def load_input(self, context: dg.InputContext) -> Any:
        frame = load_flow_output(context, self._open_destination)
        if frame is not None:
            return as_annotated(context, frame)
        is_partitioned = context.has_asset_key and context.has_asset_partitions
        if not is_partitioned or len(context.asset_partition_keys) == 1:
            return super().load_input(context)
        paths = internals.partition_paths(self, context)
        if missing := [key for key, path in paths.items() if not path.exists()]:
            context.log.warning(
                f"These partitions have no output, and are left out: {', '.join(missing[:100])}."
            )
        frames = {key: _read_parquet(path) for key, path in paths.items() if path.exists()}
        return as_annotated(context, combine(frames))

    def write_df_to_path(
        self, context: dg.OutputContext, df: pl.DataFrame | pl.LazyFrame, path: UPath
    ) -> None:
        if path.protocol not in ("", "file", "local"):
            raise dg.Failure(f"MirrorIOManager needs a local or mounted folder, not {path}.")
        frame = df.lazy().collect()
        with replacing(Path(path.path)) as draft:
            frame.write_parquet(draft)
        context.add_output_metadata(frame_metadata(FrameSummary(frame.height, frame.schema)))

    def sink_df_to_path(self, context: dg.OutputContext, df: pl.LazyFrame, path: UPath) -> None:
        self.write_df_to_path(context, df, path)

    def scan_df_from_path(self, path: UPath, context: dg.InputContext) -> pl.LazyFrame:
        return _read_parquet(Path(path.path)).lazy()

    def make_safe_partition_path(self, base_path: UPath, partition: str) -> UPath:
        # A part such as `..` is escaped, so that no partition key leads out of the asset's folder.
        parts = (
            part if part.strip(".") else part.replace(".", "%2E") or "%2F" for part in partition.split("/")
        )
        return base_path.joinpath(*parts)

    def get_metadata(self, context: dg.OutputContext, obj: Any) -> dict[str, Any]:
        # The base class would put sample rows and statistics in the event log.
        return {}


def _read_parquet(path: Path) -> pl.DataFrame:
    # Read the bytes, so that the name is never taken for a pattern and no handle stays open on the file.
    return pl.read_parquet(path.read_bytes())
