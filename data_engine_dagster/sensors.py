"""The sensor that follows a flow's files."""

import math
import time
from dataclasses import replace
from typing import Any

import dagster as dg

from data_engine.errors import UnavailableError
from data_engine.model.spec import FlowSpec
from data_engine.model.trigger import seconds
from data_engine.planning.launches import divide_into_runs
from data_engine.planning.status import Status
from data_engine.runtime.alerting.sending import alert_about_files
from data_engine_dagster import naming
from data_engine_dagster.looker import Looker, LookWithRuns, busy_upstream
from data_engine_dagster.project import Project
from data_engine_dagster.reporting.status_text import tick_message
from data_engine_dagster.runs.active import last_run_was_retry, pause_after_failures, terminated_retries
from data_engine_dagster.runs.config import run_request

UPSTREAM_PATIENCE = 60
"""Seconds for which a flow holds back while what it loads is still changing."""
USUAL_TICK_SECONDS = 15


def tick_seconds(flow: FlowSpec) -> int:
    watch = flow.trigger
    return math.ceil(seconds(watch.interval or "5s")) if watch.starts_itself else USUAL_TICK_SECONDS


def file_sensor(project: Project, flow: FlowSpec, job: Any) -> dg.SensorDefinition:
    watch, sensor = flow.trigger, _FlowSensor(project, flow)
    if watch.starts_itself:
        description = f"Runs the flow {watch.describe()}, and retries what failed."
    else:
        description = "Keeps the flow's state up to date, and retries what failed. It starts no new work."

    @dg.sensor(
        name=naming.sensor_name(flow.id),
        job=job,
        minimum_interval_seconds=tick_seconds(flow),
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=description,
    )
    def follow(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            requests, message = sensor.tick(context.instance)
        except UnavailableError as error:
            requests, message = [], f"Paused: {error}"
        message = naming.printable(message)
        if requests:
            context.log.info(message)
        # Nothing reads the cursor back. It is where the UI shows a line for a tick that launched runs.
        return dg.SensorResult(
            run_requests=requests, skip_reason=None if requests else message, cursor=message
        )

    return follow


class _FlowSensor:
    def __init__(self, project: Project, flow: FlowSpec) -> None:
        self._project, self._looker = project, Looker(project, flow)
        self._waiting_since: float | None = None

    def tick(self, instance: dg.DagsterInstance) -> tuple[list[dg.RunRequest], str]:
        idle = self._looker.idle_digest(instance)
        if idle and idle.message:
            return [], idle.message
        seen = self._looker.look_and_report(instance)
        alert_about_files(seen.opened, seen.look)
        due = _due(seen)
        stopped = _stopped_by_a_person(instance, seen, due)
        requests = self._requests(instance, seen, [one for one in due if one.key not in stopped])
        hold = (
            (_hold_after_failures(instance, seen) or self._hold_for_upstream(instance, seen))
            if requests
            else None
        )
        if not hold:
            self._waiting_since = None
        message = tick_message(seen.look, hold or _about_stopped(len(stopped)))
        if idle:
            idle.record(seen.look, message, is_quiet=self._looker.has_told_all(seen))
        return [] if hold else requests, message

    def _requests(
        self, instance: dg.DagsterInstance, seen: LookWithRuns, due: list[Status]
    ) -> list[dg.RunRequest]:
        flow, records = seen.look.flow, seen.look.facts.records
        slots = flow.trigger.max_parallel - sum(run.workers for run in seen.active)
        # A sweep has the flow to itself.
        any_sweep = any(run.sweep for run in seen.active) or any(status.needs_sweep for status in due)
        if not due or slots < 1 or (seen.active and any_sweep):
            return []

        # A file that may have killed its process is tried alone. All other retries go with the rest.
        suspects = {
            one.key: one for one in due if one.action == "retry" and records[one.key].failure == "crash"
        }
        others = [one for one in due if one.key not in suspects]
        # When there are both they take turns, so that a flood of either does not starve the other.
        room = slots if not others else int(bool(suspects) and not last_run_was_retry(instance, flow))
        requests = []
        for key in sorted(suspects, key=lambda key: (records[key].attempts, records[key].at))[:room]:
            requests += self._divided(seen, [suspects[key]], 1)
            if suspects[key].needs_sweep or not flow.places.per_file:
                return requests[-1:]
        if others and not (requests and any_sweep):
            requests += self._divided(seen, others, slots - len(requests))
        return requests

    def _divided(self, seen: LookWithRuns, work: list[Status], slots: int) -> list[dg.RunRequest]:
        flow, records = seen.look.flow, seen.look.facts.records
        # A file is retried with the dates that it failed with. Those with other dates wait for a later tick.
        inputs = records[work[0].key].inputs if flow.manual_inputs else {}
        work = [one for one in work if not flow.manual_inputs or records[one.key].inputs == inputs]
        is_retry = all(status.action != "run" for status in work)
        return [
            run_request(self._project, flow, replace(launch, inputs=inputs), retry=is_retry)
            for launch in divide_into_runs(work, slots=slots, force=False)
        ]

    def _hold_for_upstream(self, instance: dg.DagsterInstance, seen: LookWithRuns) -> str | None:
        """So that a burst of files upstream gives one run here, and not one for each of theirs."""
        project, flow = self._project, seen.look.flow
        self._waiting_since = self._waiting_since or time.monotonic()
        if time.monotonic() - self._waiting_since >= UPSTREAM_PATIENCE:
            return None
        upstream = busy_upstream(project, flow, instance)
        return f"Waiting for {upstream.id} to finish." if upstream else None


def _due(seen: LookWithRuns) -> list[Status]:
    """In a flow that a person or a clock starts, only what such a run left unfinished or failed."""
    starts_itself = seen.look.flow.trigger.starts_itself
    return [
        status
        for status in seen.look.statuses.values()
        if status.needs_run and (starts_itself or status.action in ("resume", "retry"))
    ]


def _stopped_by_a_person(instance: dg.DagsterInstance, seen: LookWithRuns, due: list[Status]) -> set[str]:
    """The files whose retry was terminated, and which no run has tried since.

    A flow that starts itself has none: it takes up whatever is due until its sensor is turned off.
    """
    flow, records = seen.look.flow, seen.look.facts.records
    if flow.trigger.starts_itself or not due:
        return set()
    terminated_at = terminated_retries(instance, flow)
    return {
        one.key
        for one in due
        if terminated_at.get(one.key, 0) > max(records[one.key].at, records[one.key].unread_at)
    }


def _about_stopped(count: int) -> str | None:
    files = "1 file waits" if count == 1 else f"{count} files wait"
    return f"A retry was terminated, so {files} for the flow's next run." if count else None


def _hold_after_failures(instance: dg.DagsterInstance, seen: LookWithRuns) -> str | None:
    look, opened = seen.look, seen.opened
    last_record_at = max((record.at for record in look.facts.records.values()), default=0)
    wait = pause_after_failures(instance, look.flow, last_record_at)
    # A flow that is resuming from a pause has done its waiting already.
    if wait > 0 and "pause" not in opened.ledger.notes(opened.id):
        return f"The last runs failed before reaching any file; trying again in {wait:.0f} s."
    return None
