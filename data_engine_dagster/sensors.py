"""The sensor that follows a flow's files."""

import math
import time
from dataclasses import replace
from typing import Any

import dagster as dg

from data_engine.authoring.flow import Flow
from data_engine.authoring.watch import seconds
from data_engine.tracking.launches import divide
from data_engine_dagster import naming
from data_engine_dagster.project import Project
from data_engine_dagster.run_config import run_request
from data_engine_dagster.runs import last_run_was_retry, pause_after_failures
from data_engine_dagster.watching import Look, Watcher

UPSTREAM_PATIENCE = 60
"""Seconds for which a flow holds back while what it loads is still changing."""


def file_sensor(project: Project, flow: Flow, job: Any) -> dg.SensorDefinition | None:
    watch = flow.trigger
    if not (watch.starts_itself or flow.places.per_file):
        return None
    usual = 5 if watch.starts_itself else 15
    follower = _Follower(project, flow)

    @dg.sensor(
        name=f"{naming.job_name(flow.id)}_sensor",
        job=job,
        minimum_interval_seconds=math.ceil(seconds(watch.interval))
        if watch.starts_itself and watch.interval
        else usual,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=(
            f"Runs the flow {watch.describe()}, and retries what failed."
            if watch.starts_itself
            else "Keeps a partition for each file, and retries what failed. It starts no new work."
        ),
    )
    def follow(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        requests, summary = follower.tick(context.instance)
        if requests:
            context.log.info(summary)
        # Nothing reads the cursor back. It is where the UI shows a line for a tick that launched runs.
        return dg.SensorResult(
            run_requests=requests, skip_reason=None if requests else summary, cursor=summary
        )

    return follow


class _Follower:
    def __init__(self, project: Project, flow: Flow) -> None:
        self._project, self._flow = project, flow
        self._watchers: dict[str, Watcher] = {}
        self._waiting_since: float | None = None

    def tick(self, instance: dg.DagsterInstance) -> tuple[list[dg.RunRequest], str]:
        look = self._watcher(self._flow).tend(instance)
        summary = look.survey.summary()
        if not (requests := _requests(self._project, instance, look)):
            self._waiting_since = None
        elif hold := self._reason_to_hold(instance, look):
            return [], f"{summary} {hold}"
        return requests, summary

    def _watcher(self, flow: Flow) -> Watcher:
        return self._watchers.setdefault(flow.id, Watcher(self._project, flow))

    def _reason_to_hold(self, instance: dg.DagsterInstance, look: Look) -> str | None:
        flow = look.survey.flow
        last_record_at = max((record.at for record in look.survey.facts.records.values()), default=0)
        if (pause := pause_after_failures(instance, flow, last_record_at)) > 0:
            return f"The last runs failed before reaching any file; trying again in {pause:.0f} s."
        self._waiting_since = self._waiting_since or time.monotonic()
        if time.monotonic() - self._waiting_since < UPSTREAM_PATIENCE:
            for upstream in (*self._project.catalog.upstream(flow), *self._project.feeders[flow.id]):
                if _is_busy(self._watcher(upstream).observe(instance)):
                    return f"Waiting for {upstream.id} to finish."
        self._waiting_since = None
        return None


def _is_busy(look: Look) -> bool:
    coming = (
        status.state == "settling" or status.action in ("run", "resume", "remove")
        for status in look.survey.statuses
    )
    return bool(look.active) or (look.survey.flow.trigger.starts_itself and any(coming))


def _requests(project: Project, instance: dg.DagsterInstance, look: Look) -> list[dg.RunRequest]:
    flow, records = look.survey.flow, look.survey.facts.records
    if look.survey.counts.keys().isdisjoint({"pending", "failed"}):
        return []
    actions = ("run", "resume", "remove") if flow.trigger.starts_itself else ("resume",)
    work = [status for status in look.survey.statuses if status.action in actions]
    retries = [status for status in look.survey.statuses if status.action == "retry"]
    retries.sort(key=lambda status: (records[status.key].attempts, records[status.key].at))
    slots = flow.trigger.max_parallel - sum(run.workers for run in look.active)
    if slots < 1 or not (work or retries):
        return []
    # New work and retries alternate, so that a flood of either does not starve the other.
    retry_slots = slots if not work else int(bool(retries) and not last_run_was_retry(instance, flow))
    requests = []
    for status in retries[:retry_slots]:
        [launch] = divide([status], slots=1, force=False)
        requests.append(
            run_request(project, flow, replace(launch, inputs=records[status.key].inputs), retry=True)
        )
    if work:
        inputs = records[work[0].key].inputs if flow.manual_inputs else {}
        work = [status for status in work if not flow.manual_inputs or records[status.key].inputs == inputs]
        launches = divide(work, slots=slots - len(requests), force=False)
        requests += [run_request(project, flow, replace(launch, inputs=inputs)) for launch in launches]
    return requests
