"""A flow's sensor. Each tick looks at the flow, updates the UI, and requests runs for the due files."""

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
from data_engine_dagster.runs.active import backoff_seconds, last_run_was_retry, terminated_retries
from data_engine_dagster.runs.config import run_request

UPSTREAM_WAIT_SECONDS = 60
"""The longest that a flow's due files wait for an upstream flow to finish."""
DEFAULT_TICK_SECONDS = 15
"""The time between ticks for a manual or scheduled flow, which has no polling interval."""


def tick_seconds(flow: FlowSpec) -> int:
    trigger = flow.trigger
    return math.ceil(seconds(trigger.interval or "5s")) if trigger.starts_itself else DEFAULT_TICK_SECONDS


def flow_sensor(project: Project, flow: FlowSpec, job: Any) -> dg.SensorDefinition:
    trigger, sensor = flow.trigger, _FlowSensor(project, flow)
    if trigger.starts_itself:
        description = f"Runs the flow {trigger.describe()}, and retries what failed."
    else:
        description = "Keeps the flow's state up to date, and retries what failed. It starts no new work."

    @dg.sensor(
        name=naming.sensor_name(flow.id),
        job=job,
        minimum_interval_seconds=tick_seconds(flow),
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=description,
    )
    def on_tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            requests, message = sensor.tick(context.instance)
        except UnavailableError as error:
            requests, message = [], f"Paused: {error}"
        message = naming.printable(message)
        if requests:
            context.log.info(message)
        # The cursor holds no state. It is the only text that the UI shows for a tick that requested runs.
        return dg.SensorResult(
            run_requests=requests, skip_reason=None if requests else message, cursor=message
        )

    return on_tick


class _FlowSensor:
    """What a flow's sensor does at each tick, and the little that it remembers between ticks."""

    def __init__(self, project: Project, flow: FlowSpec) -> None:
        self._project, self._looker = project, Looker(project, flow)
        self._waiting_since: float | None = None

    def tick(self, instance: dg.DagsterInstance) -> tuple[list[dg.RunRequest], str]:
        """The runs to request, and the tick's message."""
        idle = self._looker.idle_digest(instance)
        if idle and idle.message:
            return [], idle.message
        seen = self._looker.look_and_report(instance)
        alert_about_files(seen.opened, seen.look)
        due = _due(seen)
        stopped = _stopped_by_a_person(instance, seen, due)
        requests = self._requests(instance, seen, [one for one in due if one.key not in stopped])
        why_wait = None
        if requests:
            why_wait = _wait_after_failures(instance, seen) or self._wait_for_upstream(instance, seen)
        if not why_wait:
            self._waiting_since = None
        message = tick_message(seen.look, why_wait or _stopped_message(len(stopped)))
        if idle:
            idle.record(seen.look, message, is_quiet=self._looker.has_reported_all(seen))
        return [] if why_wait else requests, message

    def _requests(
        self, instance: dg.DagsterInstance, seen: LookWithRuns, due: list[Status]
    ) -> list[dg.RunRequest]:
        """Runs for the `due` files, in the part of `max_parallel` that active runs have left free."""
        flow, records = seen.look.flow, seen.look.facts.records
        slots = flow.trigger.max_parallel - sum(run.workers for run in seen.active)
        # A sweep follows deletions and renames in the whole folder, so no other run may overlap it.
        any_sweep = any(run.sweep for run in seen.active) or any(status.needs_sweep for status in due)
        if not due or slots < 1 or (seen.active and any_sweep):
            return []

        # A file that may have crashed its process is retried in a run of its own, so that it cannot take
        # other files down again.
        suspects = {
            one.key: one for one in due if one.action == "retry" and records[one.key].failure == "crash"
        }
        others = [one for one in due if one.key not in suspects]
        # When there are other files too, the two kinds take turns, so that neither starves the other.
        most = slots if not others else int(bool(suspects) and not last_run_was_retry(instance, flow))
        requests = []
        for key in sorted(suspects, key=lambda key: (records[key].attempts, records[key].at))[:most]:
            requests += self._divide(seen, [suspects[key]], 1)
            if suspects[key].needs_sweep or not flow.places.per_file:
                return requests[-1:]
        if others and not (requests and any_sweep):
            requests += self._divide(seen, others, slots - len(requests))
        return requests

    def _divide(self, seen: LookWithRuns, work: list[Status], slots: int) -> list[dg.RunRequest]:
        flow, records = seen.look.flow, seen.look.facts.records
        # A file is retried with the dates that it failed with. Files with other dates wait for a later tick.
        inputs = records[work[0].key].inputs if flow.manual_inputs else {}
        work = [one for one in work if not flow.manual_inputs or records[one.key].inputs == inputs]
        is_retry = all(status.action != "run" for status in work)
        return [
            run_request(self._project, flow, replace(launch, inputs=inputs), retry=is_retry)
            for launch in divide_into_runs(work, slots=slots, force=False)
        ]

    def _wait_for_upstream(self, instance: dg.DagsterInstance, seen: LookWithRuns) -> str | None:
        """A reason to wait while an upstream flow is busy, so that its many runs cause only one run here."""
        project, flow = self._project, seen.look.flow
        self._waiting_since = self._waiting_since or time.monotonic()
        if time.monotonic() - self._waiting_since >= UPSTREAM_WAIT_SECONDS:
            return None
        upstream = busy_upstream(project, flow, instance)
        return f"Waiting for {upstream.id} to finish." if upstream else None


def _due(seen: LookWithRuns) -> list[Status]:
    """The files to launch. For a manual or scheduled flow, that is only what a run failed or left undone."""
    starts_itself = seen.look.flow.trigger.starts_itself
    return [
        status
        for status in seen.look.statuses.values()
        if status.needs_run and (starts_itself or status.action in ("resume", "retry"))
    ]


def _stopped_by_a_person(instance: dg.DagsterInstance, seen: LookWithRuns, due: list[Status]) -> set[str]:
    """The files whose retry was terminated, and which no run has tried since.

    A poll or upstream flow has none, because it launches whatever is due until its sensor is switched off.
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


def _stopped_message(count: int) -> str | None:
    files = "1 file waits" if count == 1 else f"{count} files wait"
    return f"A retry was terminated, so {files} for the flow's next run." if count else None


def _wait_after_failures(instance: dg.DagsterInstance, seen: LookWithRuns) -> str | None:
    """A reason to wait if the latest runs failed before they reached any file."""
    look, opened = seen.look, seen.opened
    last_record_at = max((record.at for record in look.facts.records.values()), default=0)
    wait = backoff_seconds(instance, look.flow, last_record_at)
    # A paused flow has a backoff of its own, and must not wait twice.
    if wait > 0 and "pause" not in opened.ledger.notes(opened.id):
        return f"The last runs failed before reaching any file; trying again in {wait:.0f} s."
    return None
