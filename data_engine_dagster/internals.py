"""Calls into Dagster that are not part of its public API.

`tests/plugin/test_internals.py` fails when Dagster changes one of them.
"""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.events import AssetMaterializationPlannedData, AssetObservationData
from dagster._core.execution.api import execute_run_iterator
from dagster._core.instance.utils import RUNLESS_RUN_ID
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus
from dagster._core.storage.event_log import SqlEventLogStorage, SqlEventLogStorageTable, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import DynamicPartitionsTable
from dagster._core.storage.runs import InMemoryRunStorage, SqliteRunStorage
from dagster.components.definitions import LazyDefinitions

TESTED_WITH = ("1.13.27",)
"""The versions whose storages' private methods are used. Any other gets Dagster's slower, stock ways.
Before adding one, read what it changes in its SQL storages, and run the plugin's tests with it."""

CheckTarget = AssetCheckEvaluationTargetMaterializationData
"""The materialization that a check is about. The UI ignores an evaluation that does not name the latest."""


def check_target(event: dg.EventLogRecord | None) -> CheckTarget | None:
    return event and CheckTarget(storage_id=event.storage_id, run_id=event.run_id, timestamp=event.timestamp)


# Definitions


@dataclass(frozen=True, eq=False)
class CheckedSelection(dg.AssetSelection):
    """Selects `own`, and calls `check` with every asset once all the definitions have been merged."""

    own: Set[dg.AssetKey]
    check: Callable[[Iterable[Any]], None]

    def resolve_inner(self, asset_graph: Any, allow_missing: bool) -> Set[dg.AssetKey]:
        self.check(asset_graph.asset_nodes)
        return self.own


def assets_in(repository: dg.RepositoryDefinition) -> Iterable[Any]:
    """Each has a `key` and its `metadata`."""
    return repository.asset_graph.asset_nodes


def loaded_repositories(values: Sequence[object]) -> list[dg.RepositoryDefinition]:
    """The repositories that a module's values define, by the rules of `dagster dev`."""
    found = (
        [value() for value in values if isinstance(value, LazyDefinitions)]
        or [value for value in values if isinstance(value, dg.Definitions)]
        or [value for value in values if isinstance(value, dg.RepositoryDefinition)]
    )
    repositories = [one.get_repository_def() if isinstance(one, dg.Definitions) else one for one in found]
    for repository in repositories:
        repository.load_all_definitions()
    return repositories


# Reading the history


def latest_event_ids(
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    kind: dg.DagsterEventType,
    partitions: Collection[str] | None = None,
) -> Mapping[str, int]:
    """The storage id of each partition's latest event."""
    return instance.get_latest_storage_id_by_partition(
        key, kind, None if partitions is None else set(partitions)
    )


def partitions_with_events(
    instance: dg.DagsterInstance, key: dg.AssetKey, kind: dg.DagsterEventType, partitions_name: str
) -> set[str]:
    """Those of the dynamic partitions that have such an event since the asset was last wiped.

    Unlike Dagster's cache of partition statuses, this notices that a run was deleted. And unlike
    `latest_event_ids`, it looks up one event for each partition, and does not pass over all the asset's.
    """
    log = instance.event_log_storage
    if not (isinstance(log, SqlEventLogStorage) and dg.__version__ in TESTED_WITH):
        return set(latest_event_ids(instance, key, kind))
    events, partitions = SqlEventLogStorageTable.c, DynamicPartitionsTable.c
    each = SqlEventLogStorageTable.alias().c
    latest = sa.select(sa.func.max(each.id)).where(
        each.asset_key == key.to_string(),
        each.dagster_event_type == kind.value,
        each.partition == partitions.partition,
    )
    ids = sa.select(latest.scalar_subquery()).where(partitions.partitions_def_name == partitions_name)
    query = sa.select(events.partition).where(events.id.in_(ids))
    query = log._add_assets_wipe_filter_to_query(query, log._get_assets_details([key]), [key])
    with log.index_connection() as connection:
        return set(connection.scalars(query))


def shown_evaluation(instance: dg.DagsterInstance, key: dg.AssetCheckKey) -> dg.AssetCheckEvaluation | None:
    """The check's latest evaluation, or `None` if a later run planned the check and did not evaluate it."""
    found = instance.event_log_storage.get_asset_check_execution_history(key, limit=1)
    is_evaluated = found and found[0].status != AssetCheckExecutionRecordStatus.PLANNED
    return found[0].evaluation if is_evaluated else None


def last_evaluation(instance: dg.DagsterInstance, key: dg.AssetCheckKey) -> dg.AssetCheckEvaluation | None:
    """The check's latest evaluation, whatever has been planned since."""
    ended = {AssetCheckExecutionRecordStatus.SUCCEEDED, AssetCheckExecutionRecordStatus.FAILED}
    found = instance.event_log_storage.get_asset_check_execution_history(key, limit=1, status=ended)
    return found[0].evaluation if found else None


def last_wipe(instance: dg.DagsterInstance, key: dg.AssetKey) -> float:
    """When the asset was last wiped, or 0."""
    log, wiped = instance.event_log_storage, dg.DagsterEventType.ASSET_WIPED
    if not isinstance(log, SqliteEventLogStorage):
        wipes = log.get_event_records(dg.EventRecordsFilter(wiped, key), 1)
        return max((one.timestamp for one in wipes), default=0)
    # Here that search would open the log of every run, although a wipe belongs to none.
    events = SqlEventLogStorageTable.c
    query = sa.select(events.event).filter_by(dagster_event_type=wiped.value, asset_key=key.to_string())
    with log.run_connection(RUNLESS_RUN_ID) as connection:
        found = connection.scalar(query.order_by(events.id.desc()).limit(1))
    return dg.deserialize_value(found, dg.EventLogEntry).timestamp if found else 0


def is_on_one_machine(instance: dg.DagsterInstance) -> bool:
    return isinstance(instance.run_storage, SqliteRunStorage | InMemoryRunStorage)


# IO managers


def instance_of(context: dg.InputContext | dg.OutputContext) -> dg.DagsterInstance:
    return context.step_context.instance


def storage_folder(instance: dg.DagsterInstance) -> Path:
    return Path(instance.storage_directory())


def partitions_being_made(context: dg.InputContext, name: str) -> Sequence[str] | None:
    """The partition keys of the asset that takes this input, if it has the dynamic partitions `name`."""
    step = context.step_context
    partitions = step.entity_partitions_def
    if not (isinstance(partitions, dg.DynamicPartitionsDefinition) and partitions.name == name):
        return None
    if not step.has_partitions:
        return None
    with dg.partition_loading_context(dynamic_partitions_store=step.instance):
        return partitions.get_partition_keys_in_range(step.partition_key_range)


def partition_paths(manager: dg.UPathIOManager, context: dg.InputContext) -> dict[str, Path]:
    return {key: Path(str(path)) for key, path in manager._get_paths_for_partitions(context).items()}


# Writing the history


def report_planned(
    instance: dg.DagsterInstance, run: dg.DagsterRun, step: str, key: dg.AssetKey, partition: str | None
) -> None:
    """Record that a run planned a partition. Dagster shows it as failed if the run fails without it."""
    planned = AssetMaterializationPlannedData(key, partition)
    event = dg.DagsterEvent.build_asset_materialization_planned_event(run.job_name, step, planned)
    instance.report_dagster_event(event, run.run_id, "DEBUG")


def report_in_run(
    instance: dg.DagsterInstance, run: dg.DagsterRun, event: dg.AssetObservation | dg.AssetCheckEvaluation
) -> None:
    """Add an event to a run from outside it."""
    data: AssetObservationData | dg.AssetCheckEvaluation
    if isinstance(event, dg.AssetObservation):
        kind, data = dg.DagsterEventType.ASSET_OBSERVATION, AssetObservationData(event)
    else:
        kind, data = dg.DagsterEventType.ASSET_CHECK_EVALUATION, event
    instance.report_dagster_event(
        dg.DagsterEvent(kind.value, run.job_name, event_specific_data=data), run.run_id
    )


@contextmanager
def recorded_run(
    instance: dg.DagsterInstance, job: dg.JobDefinition, tags: Mapping[str, str], failure: str | None
) -> Iterator[dg.DagsterRun]:
    """A run that only holds events. It is created as finished, so that a crash cannot leave it open."""
    status = dg.DagsterRunStatus.FAILURE if failure else dg.DagsterRunStatus.SUCCESS
    run = instance.create_run_for_job(job, status=status, tags=tags)
    yield run
    if failure:
        instance.report_run_failed(run, failure)


def events_in_bulk(instance: dg.DagsterInstance) -> AbstractContextManager[None]:
    """Make the events that are reported in the block cheaper to store. All are stored by the time it ends."""
    log = instance.event_log_storage
    in_bulk = getattr(log, "in_bulk", None)  # `storage.py` is imported only if the instance names it.
    return in_bulk() if in_bulk else _index_kept_open(log)


@contextmanager
def _index_kept_open(log: object) -> Iterator[None]:
    """Hold an idle connection to the index of Dagster's stock SQLite event log.

    Dagster connects anew for each event, and whoever closes a SQLite file last must flush and delete its
    write-ahead log. The run's own file is left alone, as the UI follows a run by watching for that flush.
    """
    path_for = getattr(log, "path_for_shard", None)
    with closing(sqlite3.connect(path_for("index") if path_for else ":memory:")) as connection:
        with suppress(sqlite3.Error):
            connection.execute("PRAGMA schema_version").fetchall()
        yield


# Runs


def monitoring_timeout(instance: dg.DagsterInstance, status: dg.DagsterRunStatus) -> float:
    """The seconds that run monitoring gives a run to start, or to cancel. 0 means no limit."""
    if status == dg.DagsterRunStatus.CANCELING:
        return instance.run_monitoring_cancel_timeout_seconds
    return instance.run_monitoring_start_timeout_seconds


def add_tags(instance: dg.DagsterInstance, run: dg.DagsterRun, tags: Mapping[str, str]) -> None:
    instance.add_run_tags(run.run_id, tags)


def latest_run_id(instance: dg.DagsterInstance, job: str) -> str | None:
    return next(iter(instance.get_run_ids(dg.RunsFilter(job_name=job), limit=1)), None)


def last_event_time(instance: dg.DagsterInstance, record: dg.RunRecord) -> float:
    events = instance.get_records_for_run(record.dagster_run.run_id, limit=1, ascending=False).records
    return events[0].timestamp if events else record.create_timestamp.timestamp()


def assets_of_run(instance: dg.DagsterInstance, run_id: str) -> set[dg.AssetKey]:
    """The assets that the run has materialized or observed."""
    kinds = {dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION}
    records = instance.get_records_for_run(run_id, of_type=kinds).records
    return {one.asset_key for one in records if one.asset_key}


def delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """Delete a run with what its steps printed and its SQLite log, both of which Dagster would leave."""
    instance.compute_log_manager.delete_logs(prefix=[run_id])
    instance.delete_run(run_id)
    if isinstance(log := instance.event_log_storage, SqliteEventLogStorage):
        for ending in ("", "-wal", "-shm"):
            with suppress(OSError):  # Windows deletes no open file. This one is empty by now.
                Path(log.path_for_shard(run_id) + ending).unlink()


def launches_here(instance: dg.DagsterInstance) -> bool:
    """Whether the instance launches runs as processes on this machine.

    This reads the launcher's config and does not build the launcher, whose package may not be installed.
    """
    launcher = instance.get_ref().run_launcher_data
    return is_on_one_machine(instance) and (launcher is None or launcher.class_name == "DefaultRunLauncher")


def is_switched_off(instance: dg.DagsterInstance, sensor: str) -> bool:
    states = (state for state in instance.all_instigator_state() if state.instigator_name == sensor)
    return any(state.status.name == "STOPPED" for state in states)


def start_cancelling(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    instance.report_run_canceling(run, message)


def end_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """End a run whose process is gone: as cancelled if someone asked for that, and else as failed."""
    if run.status == dg.DagsterRunStatus.CANCELING:
        instance.report_run_canceled(run)
    elif not run.is_finished:
        instance.report_run_failed(run, message)


def execute_here(
    instance: dg.DagsterInstance,
    job: dg.JobDefinition,
    *,
    sensor: str,
    run_id: str,
    run_config: Mapping[str, Any],
    tags: Mapping[str, str],
) -> Iterator[dg.DagsterEvent]:
    """Execute a job in this process, as a run of the code location in which the daemon last saw `sensor`.

    Without a code location, run status sensors would skip the run, and the UI could not re-execute it.
    """
    states = [state for state in instance.all_instigator_state() if state.instigator_name == sensor]
    latest = max(
        states, key=lambda one: getattr(one.instigator_data, "last_tick_timestamp", 0) or 0, default=None
    )
    run = instance.create_run_for_job(
        job,
        run_id=run_id,
        run_config=run_config,
        tags={**job.run_tags, **tags},
        remote_job_origin=latest.origin.repository_origin.get_job_origin(job.name) if latest else None,
    )
    return execute_run_iterator(InMemoryJob(job), run, instance)
