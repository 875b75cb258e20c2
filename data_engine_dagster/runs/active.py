"""A flow's runs that have not ended: which are alive, and what they have taken."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

import dagster as dg

from data_engine.model.places import WHOLE
from data_engine.model.spec import FlowSpec
from data_engine.planning.launches import Launch
from data_engine.runtime.lease import LeaseTerms, live_leases, run_lock
from data_engine.runtime.open_flow import OpenFlow
from data_engine_dagster import internals, naming
from data_engine_dagster.runs.config import RETRY_TAG, VERSION_TAG, launch_of

_Status = dg.DagsterRunStatus
_UNFINISHED = [_Status.QUEUED, _Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]
_FROM_FAILURE_TAGS = ("dagster/is_resume_retry", "dagster/is_asset_resume_retry")


@dataclass(frozen=True)
class ActiveRun:
    run_id: str
    keys: Collection[str]
    workers: int
    sweep: bool
    is_retry: bool = False
    has_lease: bool = False


def active_runs(instance: dg.DagsterInstance, opened: OpenFlow) -> tuple[list[ActiveRun], list[str]]:
    """The runs that are queued or alive, from any job or process; and those that only seem to be."""
    flow = opened.flow
    unfinished = dg.RunsFilter(job_name=naming.job_name(flow.id), statuses=_UNFINISHED)
    active, dead = {}, []
    for record in instance.get_run_records(unfinished):
        run = record.dagster_run
        if run_lock(opened, run.run_id).is_held() or not _has_gone_quiet(instance, record):
            launch = launch_of(flow, run)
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


def close_dead_run(instance: dg.DagsterInstance, run_id: str) -> None:
    if run := instance.get_run_by_id(run_id):
        message = "The run's process died. What it finished is kept, and the rest will resume."
        internals.end_run(instance, run, message)


def as_reexecuted(
    instance: dg.DagsterInstance, opened: OpenFlow, run: dg.DagsterRun, launch: Launch
) -> Launch:
    """A person who re-executes a run wants its files run, although a sensor asked only for what was due.

    "From failure" leaves out the files that have succeeded since the first run started.
    """
    if run.parent_run_id is None:
        return launch
    launch = replace(launch, force=True)
    if not (opened.flow.places.per_file and any(tag in run.tags for tag in _FROM_FAILURE_TAGS)):
        return launch
    first = instance.get_run_records(dg.RunsFilter(run_ids=[run.root_run_id or run.parent_run_id]))
    since = max((record.start_time or 0 for record in first), default=0)
    records = opened.ledger.records(opened.id)
    done = {key for key, one in records.items() if one.outcome == "done" and one.written_at >= since}
    keys = list(records) if launch.keys is None else launch.keys
    return replace(launch, keys=[key for key in keys if key not in done]) if done else launch


def pause_after_failures(instance: dg.DagsterInstance, flow: FlowSpec, last_record_at: float) -> float:
    """Seconds still to wait when runs keep failing before they reach any file, as after a bad deployment."""
    barren = []
    for record in instance.get_run_records(dg.RunsFilter(job_name=naming.job_name(flow.id)), limit=7):
        run = record.dagster_run
        same_code = run.tags.get(VERSION_TAG) == flow.origin.version
        if not (run.is_failure and same_code and record.create_timestamp.timestamp() > last_record_at):
            break
        barren.append(record.end_time or 0)
    return barren[0] + 5 * 2 ** (len(barren) - 1) - time.time() if len(barren) > 1 else 0


def terminated_retries(instance: dg.DagsterInstance, flow: FlowSpec) -> dict[str, float]:
    """By file, when a person last terminated a run that the sensor had launched to retry or resume it."""
    wanted = dg.RunsFilter(
        job_name=naming.job_name(flow.id), statuses=[_Status.CANCELED], tags={RETRY_TAG: "true"}
    )
    return {
        key: record.end_time or 0
        for record in instance.get_run_records(wanted, ascending=True)
        for key in launch_of(flow, record.dagster_run).keys or ()
    }


def last_run_was_retry(instance: dg.DagsterInstance, flow: FlowSpec) -> bool:
    latest = instance.get_run_records(dg.RunsFilter(job_name=naming.job_name(flow.id)), limit=1)
    return any(RETRY_TAG in record.dagster_run.tags for record in latest)


def _has_gone_quiet(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    """For a run that holds no lock. One that died while it held its lock is found at once, by its lease."""
    run = record.dagster_run
    if run.status == _Status.QUEUED or not (allowed := internals.seconds_allowed(instance, run.status)):
        return False
    return time.time() - internals.last_heard_of(instance, record) > allowed
