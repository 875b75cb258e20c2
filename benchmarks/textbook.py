"""The baseline: a sensor that adds a partition, and asks for a run, for each new file."""

from pathlib import Path

import dagster as dg
import polars as pl

files = dg.DynamicPartitionsDefinition(name="files")


@dg.asset(partitions_def=files)
def docs(context: dg.AssetExecutionContext) -> None:
    source = Path("inbox", context.partition_key)
    Path("out/docs").mkdir(parents=True, exist_ok=True)
    pl.read_excel(source).write_parquet(f"out/docs/{source.stem}.parquet")


@dg.sensor(
    name="ws__docs_sensor",
    target=docs,
    minimum_interval_seconds=1,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def new_files(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    new = sorted(
        {file.name for file in Path("inbox").iterdir()}
        - set(context.instance.get_dynamic_partitions("files"))
    )
    return dg.SensorResult(
        run_requests=[dg.RunRequest(partition_key=name) for name in new],
        dynamic_partitions_requests=[files.build_add_request(new)] if new else [],
    )


defs = dg.Definitions(assets=[docs], sensors=[new_files])
