"""The IO manager for tables: those that flows write, and ordinary assets stored in DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg
import duckdb
import polars as pl
from dagster_duckdb import DuckDBResource
from duckdb import DuckDBPyConnection
from pydantic import Field

from data_engine.destinations import open_destination
from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.model.address import Address
from data_engine.model.seams import Destination
from data_engine.runtime.running.outcome import FrameSummary
from data_engine.storage.duckdb.rows import read_rows, write_rows
from data_engine_dagster import internals
from data_engine_dagster.io_managers.flow_outputs import as_annotated, collect_output, load_flow_output
from data_engine_dagster.reporting.metadata import frame_metadata

PARTITION_COLUMN = "partition_key"


class DatabaseIOManager(dg.ConfigurableIOManager):
    """Stores a frame as a DuckDB table, in one transaction, adding and widening columns as needed.

    A flow's tables go where `write_table` says. Another asset's table is named after its key, or by its
    `table` metadata; if it is partitioned, a `partition_key` column says which rows each partition replaces.
    """

    database: str | None = Field(
        default=None,
        description="The DuckDB file for assets that are not flows; by default in the instance's storage.",
    )

    def _open_destination(self, kind: str, address: Address) -> Destination:
        """Open a destination of a flow's tables. A DuckDB file is connected to through `DuckDBResource`."""
        if kind == "duckdb":
            return DuckDBDestination(address, self._connect)
        return open_destination(kind, address)

    @contextmanager
    def _connect(self, database: Path) -> Iterator[DuckDBPyConnection]:
        # `DuckDBResource` retries for 100 s if another program holds the file. The plain connection fails at
        # once instead, so that the flow pauses. If it succeeds, the resource shares its open file.
        with (
            duckdb.connect(database, config={"custom_user_agent": "dagster"}),
            DuckDBResource(database=str(database)).get_connection() as connection,
        ):
            yield connection

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        if obj is None:
            return
        frame, database, table = collect_output(context, obj), self._database(context), _table_name(context)
        stored, replacing = frame, None
        if context.has_asset_partitions:
            keys = list(context.asset_partition_keys)
            replacing = {PARTITION_COLUMN: keys}
            if PARTITION_COLUMN not in frame.schema and len(keys) == 1:
                column = pl.repeat(keys[0], frame.height, eager=True)
                stored = frame.with_columns(column.alias(PARTITION_COLUMN))
            elif PARTITION_COLUMN not in frame.schema or not set(frame[PARTITION_COLUMN]) <= set(keys):
                raise dg.Failure(
                    f'Each row needs a column "{PARTITION_COLUMN}" that holds one of this run\'s partitions.'
                )
        write_rows(database, table, stored, replacing=replacing, connect=self._connect)
        metadata = frame_metadata(FrameSummary(frame.height, frame.schema, str(database)))
        context.add_output_metadata({**metadata, "dagster/table_name": table})

    def load_input(self, context: dg.InputContext) -> pl.DataFrame | pl.LazyFrame:
        if (loaded := load_flow_output(context, self._open_destination)) is not None:
            return as_annotated(context, loaded)
        assert context.upstream_output
        where = (
            {PARTITION_COLUMN: list(context.asset_partition_keys)} if context.has_asset_partitions else None
        )
        database, table = self._database(context), _table_name(context.upstream_output)
        frame = read_rows(database, table, where, connect=self._connect)
        return as_annotated(context, frame.drop(PARTITION_COLUMN, strict=False) if where else frame)

    def _database(self, context: dg.InputContext | dg.OutputContext) -> Path:
        return Path(
            self.database or internals.storage_folder(internals.instance_of(context)) / "data_engine.duckdb"
        )


def _table_name(context: dg.OutputContext) -> str:
    # The name comes from the whole key, so that `sales/orders` and `returns/orders` are two tables.
    *schema, name = (part.replace(".", "_") for part in context.asset_key.path)
    return str(context.definition_metadata.get("table") or ".".join(filter(None, ["__".join(schema), name])))
