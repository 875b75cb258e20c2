"""Turning a `Launch`, which says what one run is to do, into Dagster run config and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from data_engine.model.spec import FlowSpec
from data_engine.planning.launches import Launch
from data_engine_dagster import naming
from data_engine_dagster.project import Project

PARTITION_TAG = "dagster/partition"
FLOW_TAG = "data_engine/flow"
VERSION_TAG = ".dagster/data_engine_version"
"""The UI hides tags with this prefix, which leaves room for the flow and its files."""
RETRY_TAG = "data_engine/retry"


def config_schema(flow: FlowSpec) -> dict[str, dg.Field]:
    launch = {
        "files": dg.Field([str], is_required=False, description="Partition keys. The default is every file."),
        "sweep": dg.Field(bool, is_required=False, description="False looks only at the files named."),
        "retries": dg.Field(bool, is_required=False, description="True tries failed files again now."),
        "insist": dg.Field(bool, is_required=False, description="True may replace an orphan's outputs."),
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


def run_request(
    project: Project, flow: FlowSpec, launch: Launch, *, run_key: str | None = None, sensor: str | None = None
) -> dg.RunRequest:
    """The request for one run. A run of one file has a partition key, so that the UI shows it as running."""
    keys = [naming.partition_key(key) for key in launch.keys or ()]
    config: dict[str, object] = {
        "launch": {
            "files": keys,
            "sweep": launch.sweep,
            "retries": launch.retries,
            "insist": launch.insist,
            "force": launch.force,
            "workers": launch.workers or flow.trigger.max_parallel,
        }
    }
    # A failed file remembers its inputs, and the flow may have been edited to take fewer since.
    defined = {item.name for item in project.flows[flow.id].manual_inputs}
    taken = {item.name for item in flow.manual_inputs if item.name in defined}
    if inputs := {name: days for name, days in launch.inputs.items() if name in taken}:
        config["inputs"] = inputs
    # Dagster requires a partition key if an upstream asset is partitioned. A run of several files then has
    # its first file's key.
    keyed = flow.places.per_file and (len(keys) == 1 or project.has_partitioned_parent(flow))
    partition = [*keys, *map(naming.partition_key, launch.removing)][0] if keyed else None
    # Setting the partition's tag here saves Dagster from looking the partition up.
    tags = {
        **labels(flow, [*(launch.keys or ()), *launch.removing]),
        **(flow.tags or {}),
        "dagster/sensor_name": sensor,
        VERSION_TAG: flow.origin.version,
        PARTITION_TAG: partition,
        RETRY_TAG: "true" if launch.is_retry else None,
    }
    return dg.RunRequest(
        run_key=run_key,
        run_config={"ops": {naming.op_name(flow.id): {"config": config}}},
        partition_key=partition,
        tags={name: value for name, value in tags.items() if value},
    )


def job_tags(flow: FlowSpec) -> dict[str, str]:
    # The sensor retries the files that failed, so Dagster must not retry the whole run as well.
    return {**(flow.tags or {}), FLOW_TAG: flow.id, "dagster/max_retries": "0"}


def labels(flow: FlowSpec, keys: Sequence[str]) -> dict[str, str]:
    """Tags that name a run's flow and files, short enough for the narrow column of the list of runs."""
    names = [naming.printable(key) for key in dict.fromkeys(keys) if key and flow.places.per_file]
    files = f"{len(names)}, from {names[0]}" if len(names) > 1 else "".join(names)
    return {"flow": flow.short_name} | ({"files": files} if files else {})


def launch_from_config(config: Mapping[str, Any], partitions: list[str] | None) -> Launch:
    """The launch that an op's config and its run's partition keys ask for.

    The defaults suit a person who clicks Materialize, since sensors and schedules set every field.
    """
    settings = config.get("launch") or {}
    keys = settings.get("files")
    # The partitions win if a person has chosen others than those in a config that they copied.
    if partitions and (keys is None or (keys and not set(partitions) <= set(keys))):
        keys = partitions
    return Launch(
        keys=None if keys is None else [naming.file_of(key) for key in keys],
        sweep=settings.get("sweep", True),
        retries=settings.get("retries", False),
        insist=settings.get("insist", bool(partitions)),
        force=settings.get("force", True),
        workers=settings.get("workers"),
        inputs=config.get("inputs") or {},
    )


def launch_of_run(flow: FlowSpec, run: dg.DagsterRun) -> Launch:
    op: Any = run.run_config.get("ops", {})
    partition = run.tags.get(PARTITION_TAG)
    return launch_from_config(
        op.get(naming.op_name(flow.id), {}).get("config", {}), [partition] if partition else None
    )
