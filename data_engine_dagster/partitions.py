"""One dynamic partition for each source file."""

import time
from collections.abc import Iterable

import dagster as dg

from data_engine.authoring.flow import Flow
from data_engine.storage.files import signature_of
from data_engine.storage.locks import Lock
from data_engine.tracking.outputs import workspace_of
from data_engine.tracking.survey import Survey
from data_engine_dagster import naming
from data_engine_dagster.history import TRUST_SECONDS, chunks

_MOST_DELETED_AT_ONCE = 500


def partitions_def(flow: Flow) -> dg.DynamicPartitionsDefinition | None:
    return dg.DynamicPartitionsDefinition(name=naming.job_name(flow.id)) if flow.places.per_file else None


def register(instance: dg.DagsterInstance, flow: Flow, files: Iterable[str]) -> None:
    name = naming.job_name(flow.id)
    for chunk in chunks([naming.partition_key(file) for file in sorted(files) if file]):
        # Dagster looks before it inserts, so a tick and a command that add the same key would collide.
        with Lock(workspace_of(flow).state.runs / f"{name}.partitions", f"The partitions of {flow.id}"):
            instance.add_dynamic_partitions(name, chunk)


def unregister(instance: dg.DagsterInstance, flow: Flow, files: Iterable[str]) -> None:
    for file in filter(None, files):
        instance.delete_dynamic_partition(naming.job_name(flow.id), naming.partition_key(file))


class PartitionKeeper:
    """Keeps a partition for every file that is there or has a record."""

    def __init__(self) -> None:
        self._trusted_until = 0.0

    def follow(self, instance: dg.DagsterInstance, look: Survey) -> None:
        flow = look.flow
        at_rest = look.counts.keys() <= {"done", "orphaned", "outdated"}
        if not flow.places.per_file or (at_rest and time.monotonic() < self._trusted_until):
            return
        registered = {
            naming.file_of(key) for key in instance.get_dynamic_partitions(naming.job_name(flow.id))
        }
        wanted = {status.key for status in look.statuses}
        register(instance, flow, wanted - registered)
        stale = [file for file in registered - wanted - look.facts.running if _is_absent(file, look)]
        unregister(instance, flow, stale[:_MOST_DELETED_AT_ONCE])
        self._trusted_until = time.monotonic() + TRUST_SECONDS if at_rest and not stale else 0


def _is_absent(file: str, look: Survey) -> bool:
    """One that has come since the scan may just have been registered by another process."""
    source = look.flow.places.source_file(file)
    return file in look.listing.ignored or not (look.listing.doubt(file) or (source and signature_of(source)))
