"""What Dagster's run storage says of a flow: which runs are alive, and how the latest ones ended."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import dagster as dg

from data_engine.model.places import WHOLE
from data_engine.model.spec import FlowSpec
from data_engine.planning.launches import ActiveRun, Launch
from data_engine.runtime.lease import LeaseTerms, live_leases, run_lock
from data_engine.runtime.open_flow import OpenFlow
from data_engine_dagster import internals, naming
from data_engine_dagster.history import INTERRUPTED_TAG
from data_engine_dagster.runs.config import RETRY_TAG, VERSION_TAG, launch_of_run

_Status = dg.DagsterRunStatus
_COMING = [_Status.QUEUED, _Status.NOT_STARTED, _Status.STARTING]
_UNFINISHED = [*_COMING, _Status.STARTED, _Status.CANCELING]
_FROM_FAILURE_TAGS = ("dagster/is_resume_retry", "dagster/is_asset_resume_retry")


def active_runs(instance: dg.DagsterInstance, opened: OpenFlow) -> tuple[list[ActiveRun], list[str]]:
    """The flow's active runs, and the ids of the runs that Dagster shows as unfinished but are dead.

    A run of the flow's own job is known from its config as soon as it is queued. Any other, such as a
    backfill or `run_once()`, is known once it has its lease.
    """
    flow = opened.flow
    active, dead = {}, []
    for record in _runs_that_are(_UNFINISHED, instance, flow):
        run = record.dagster_run
        if run_lock(opened, run.run_id).is_taken() or not _has_timed_out(instance, record):
            launch = launch_of_run(flow, run)
            keys = (launch.keys or ()) if flow.places.per_file else [WHOLE]
            active[run.run_id] = ActiveRun(
                run.run_id, keys, launch.workers or 1, launch.sweep, RETRY_TAG in run.tags
            )
        else:
            dead.append(run.run_id)
    for lease in live_leases(opened):
        terms, is_retry = LeaseTerms(**lease.lease), lease.run_id in active and active[lease.run_id].is_retry
        active[lease.run_id] = ActiveRun(
            lease.run_id, terms.keys or (), terms.workers, terms.sweep, is_retry, True
        )
    return list(active.values()), dead


def is_last_run(instance: dg.DagsterInstance, opened: OpenFlow) -> bool:
    """Asked by a run that has given up its lease: whether no other run of the flow is going or queued."""
    return not (live_leases(opened) or _runs_that_are(_COMING, instance, opened.flow))


def is_from_failure(run: dg.DagsterRun) -> bool:
    return run.parent_run_id is not None and any(tag in run.tags for tag in _FROM_FAILURE_TAGS)


def mark_interrupted(instance: dg.DagsterInstance, run_id: str) -> None:
    """Have a run end as cancelled and not as failed, since none of its files is at fault."""
    run = instance.get_run_by_id(run_id)
    if run and not run.is_finished and run.status != _Status.CANCELING:
        internals.add_tags(instance, run, {INTERRUPTED_TAG: "true"})
        internals.start_cancelling(
            instance, run, "Interrupted. What it finished is kept, and the rest will resume."
        )


def close_dead_run(instance: dg.DagsterInstance, run_id: str) -> None:
    if run := instance.get_run_by_id(run_id):
        message = "The run's process died. What it finished is kept, and the rest will resume."
        internals.end_run(instance, run, message)


def as_reexecuted(
    instance: dg.DagsterInstance, opened: OpenFlow, run: dg.DagsterRun, launch: Launch
) -> Launch:
    """The launch, adjusted if a person is re-executing an earlier run.

    That person wants the files to run again, although the sensor asked only for those that were due.
    Re-executing from failure leaves out the files that have succeeded since the first run started.
    """
    if run.parent_run_id is None:
        return launch
    launch = replace(launch, force=True)
    if not (opened.flow.places.per_file and is_from_failure(run)):
        return launch
    first = instance.get_run_records(dg.RunsFilter(run_ids=[run.root_run_id or run.parent_run_id]))
    since = max((record.start_time or 0 for record in first), default=0)
    files = opened.files()
    done = {key for key, one in files.items() if one.shown and one.shown.at >= since and not one.setbacks}
    keys = list(files) if launch.keys is None else launch.keys
    return replace(launch, keys=[key for key in keys if key not in done]) if done else launch


def backoff_seconds(instance: dg.DagsterInstance, flow: FlowSpec, last_change_at: float) -> float:
    """How much longer to wait when runs keep failing before they reach any file, as after a bad deployment.

    The wait is 10 s after two such runs, and doubles with each further one, up to 320 s.
    """
    failed_at = []
    for record in instance.get_run_records(dg.RunsFilter(job_name=naming.job_name(flow.id)), limit=7):
        run = record.dagster_run
        same_code = run.tags.get(VERSION_TAG) == flow.origin.version
        if not (run.is_failure and same_code and record.create_timestamp.timestamp() > last_change_at):
            break
        failed_at.append(record.end_time or 0)
    return failed_at[0] + 5 * 2 ** (len(failed_at) - 1) - time.time() if len(failed_at) > 1 else 0


def terminated_retries(instance: dg.DagsterInstance, flow: FlowSpec, since: float) -> dict[str, float]:
    """For each file, when a person last terminated a run that the sensor launched to retry or resume it."""
    after = datetime.fromtimestamp(since, UTC)
    wanted = dg.RunsFilter(
        job_name=naming.job_name(flow.id), statuses=[_Status.CANCELED], updated_after=after
    )
    return {
        key: record.end_time or 0
        for record in instance.get_run_records(wanted, order_by="update_timestamp", ascending=True)
        if RETRY_TAG in record.dagster_run.tags and INTERRUPTED_TAG not in record.dagster_run.tags
        for key in launch_of_run(flow, record.dagster_run).keys or ()
    }


def last_run_was_retry(instance: dg.DagsterInstance, flow: FlowSpec) -> bool:
    latest = instance.get_run_records(dg.RunsFilter(job_name=naming.job_name(flow.id)), limit=1)
    return any(RETRY_TAG in record.dagster_run.tags for record in latest)


def _runs_that_are(
    statuses: list[dg.DagsterRunStatus], instance: dg.DagsterInstance, flow: FlowSpec
) -> Sequence[dg.RunRecord]:
    wanted = dg.RunsFilter(job_name=naming.job_name(flow.id), statuses=statuses)
    # In Dagster's own order, SQLite would pass over every run that the job has ever had.
    return instance.get_run_records(wanted, order_by="status")


def _has_timed_out(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    """Whether a run that holds no lock has been silent for longer than Dagster lets a run take to start.

    Until its op takes the lock, a dead run looks just like one that is slow to start, perhaps on another
    machine. A run that dies later leaves a lease with a free lock, and the next look finds that.
    """
    run = record.dagster_run
    if run.status == _Status.QUEUED or not (timeout := internals.monitoring_timeout(instance, run.status)):
        return False
    return time.time() - internals.last_event_time(instance, record) > timeout
