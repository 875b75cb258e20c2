"""One dynamic partition for each source file."""

from collections.abc import Collection, Iterable

import dagster as dg

from data_engine.authoring.flow import Flow
from data_engine.storage.locks import Lock
from data_engine.tracking.outputs import workspace_of
from data_engine.tracking.survey import Survey
from data_engine_dagster import naming
from data_engine_dagster.history import chunks

_MOST_DELETED_AT_ONCE = 500


def partitions_def(flow: Flow) -> dg.DynamicPartitionsDefinition | None:
    return dg.DynamicPartitionsDefinition(name=naming.job_name(flow.id)) if flow.places.per_file else None


def registered_files(instance: dg.DagsterInstance, flow: Flow) -> set[str]:
    if not flow.places.per_file:
        return set()
    return {naming.file_of(key) for key in instance.get_dynamic_partitions(naming.job_name(flow.id))}


def register(instance: dg.DagsterInstance, flow: Flow, files: Iterable[str]) -> None:
    name = naming.job_name(flow.id)
    for chunk in chunks(
        [naming.partition_key(file) for file in sorted(files)] if flow.places.per_file else []
    ):
        # Dagster looks before it inserts, so a tick and a command that add the same key would collide.
        with Lock(workspace_of(flow).state.runs / f"{name}.partitions", f"The partitions of {flow.id}"):
            instance.add_dynamic_partitions(name, chunk)


def unregister(instance: dg.DagsterInstance, flow: Flow, files: Iterable[str]) -> None:
    if flow.places.per_file:
        for file in files:
            instance.delete_dynamic_partition(naming.job_name(flow.id), naming.partition_key(file))


def follow(instance: dg.DagsterInstance, look: Survey, registered: Collection[str]) -> None:
    """Keep a partition for every file that is there or has a record. `registered` is from before the scan."""
    wanted = {status.key for status in look.statuses}
    register(instance, look.flow, wanted.difference(registered))
    stale = [file for file in registered if file not in wanted and file not in look.facts.running]
    unregister(
        instance, look.flow, [file for file in stale if not look.listing.doubt(file)][:_MOST_DELETED_AT_ONCE]
    )
