"""A `Launch` as Dagster run config, and back."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from data_engine.authoring.flow import Flow
from data_engine.tracking.launches import Launch
from data_engine_dagster import naming
from data_engine_dagster.project import Project

PARTITION_TAG = "dagster/partition"
VERSION_TAG = "data_engine/version"
RETRY_TAG = "data_engine/retry"


def config_schema(flow: Flow) -> dict[str, dg.Field]:
    launch = {
        "files": dg.Field([str], is_required=False, description="Partition keys. The default is every file."),
        "gone": dg.Field([str], is_required=False, description="Vanished files to look into."),
        "force": dg.Field(bool, is_required=False, description="False skips what is up to date."),
        "workers": dg.Field(int, is_required=False, description="At most the flow's max_parallel."),
    }
    schema = {"launch": dg.Field(launch, is_required=False, description="Set by sensors and schedules.")}
    if flow.manual_inputs:
        ends = {
            end: dg.Field(str, description='A date in quotes, such as "2026-01-31".')
            for end in ("start", "end")
        }
        inputs = {
            item.name: dg.Field(ends, is_required=item.required, description=item.label)
            for item in flow.manual_inputs
        }
        schema["inputs"] = dg.Field(inputs, is_required=any(item.required for item in flow.manual_inputs))
    return schema


def run_request(project: Project, flow: Flow, launch: Launch, *, retry: bool = False) -> dg.RunRequest:
    """A run of one file is keyed, so that its partition shows as running, and turns red if it fails."""
    keys = [naming.partition_key(key) for key in launch.keys or ()]
    gone = [naming.partition_key(key) for key in launch.gone or ()]
    config: dict[str, object] = {
        "launch": {
            "files": keys,
            "gone": gone,
            "force": launch.force,
            "workers": launch.workers or flow.trigger.max_parallel,
        }
    }
    if launch.inputs:
        config["inputs"] = dict(launch.inputs)
    # Dagster refuses an unkeyed run of an asset with a partitioned parent, so there one file lends its key.
    keyed = flow.places.per_file and (len(keys) == 1 or project.has_partitioned_parent(flow))
    partition = [*keys, *gone][0] if keyed else None
    # With its tag already set, Dagster does not look the partition up again.
    tags = {VERSION_TAG: flow.origin.version, PARTITION_TAG: partition, RETRY_TAG: "true" if retry else None}
    return dg.RunRequest(
        run_config={"ops": {naming.op_name(flow.id): {"config": config}}},
        partition_key=partition,
        tags={name: value for name, value in tags.items() if value},
    )


def launch_from(config: Mapping[str, Any], partitions: list[str] | None) -> Launch:
    settings = config.get("launch") or {}
    keys, gone = settings.get("files"), settings.get("gone")
    if partitions and (keys is None or not set(partitions) <= {*keys, *(gone or ())}):
        keys = partitions
    return Launch(
        keys=None if keys is None else [naming.file_of(key) for key in keys],
        gone=None if gone is None else [naming.file_of(key) for key in gone],
        force=settings.get("force", True),
        workers=settings.get("workers"),
        inputs=config.get("inputs") or {},
    )


def launch_of(flow: Flow, run: dg.DagsterRun) -> Launch:
    op: Any = run.run_config.get("ops", {})
    partition = run.tags.get(PARTITION_TAG)
    return launch_from(
        op.get(naming.op_name(flow.id), {}).get("config", {}), [partition] if partition else None
    )
