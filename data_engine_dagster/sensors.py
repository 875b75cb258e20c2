"""A flow's sensor. Each tick looks at the flow, updates the UI, and requests runs for the due files."""

import math
import time
from typing import Any

import dagster as dg

from data_engine.errors import UnavailableError
from data_engine.model.spec import FlowSpec
from data_engine.model.trigger import seconds
from data_engine.planning.launches import Occasion, what_starts
from data_engine.runtime.alerting.sending import alert_about_files
from data_engine.runtime.board.page import keep_board_without_a_look
from data_engine.runtime.feedback.giving import give_feedback
from data_engine.runtime.looking.look import Look
from data_engine.runtime.quiet.keeping import keep_roster
from data_engine.workspace.catalog import BrokenFlow
from data_engine_dagster import naming
from data_engine_dagster.looker import Looker, LookWithRuns, busy_upstream
from data_engine_dagster.project import Project
from data_engine_dagster.reporting.flow_checks import HEALTH_CHECK, verdict_for_error
from data_engine_dagster.reporting.status_text import tick_message
from data_engine_dagster.reporting.tick_reporter import report_checks
from data_engine_dagster.runs.active import backoff_seconds, last_run_was_retry, terminated_retries
from data_engine_dagster.runs.config import run_request
from data_engine_dagster.translator import MEND_AND_RELOAD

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


def broken_sensor(project: Project, broken: BrokenFlow, asset: dg.AssetsDefinition) -> dg.SensorDefinition:
    """Fails the check of a module that does not load, whose asset may still be green from its last run."""

    @dg.sensor(
        name=f"{asset.op.name}_sensor",
        minimum_interval_seconds=DEFAULT_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Says why the flow's module does not load, and when it is time to reload.",
    )
    def on_tick(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        still = (one.error for one in project.as_on_disk().broken if one.id == broken.id)
        message = next(
            (f"{broken.id} does not load. {str(error).rstrip('.')}. {MEND_AND_RELOAD}" for error in still),
            f"{broken.id} has been mended or removed. Choose Reload definitions for that to take effect.",
        )
        keep_board_without_a_look(broken.workspace, broken.name, message)
        report_checks(context.instance, asset.key, {HEALTH_CHECK: verdict_for_error(message)})
        return dg.SkipReason(naming.printable(message))

    return on_tick


class _FlowSensor:
    """What a flow's sensor does at each tick, and the little that it remembers between ticks."""

    def __init__(self, project: Project, flow: FlowSpec) -> None:
        self._project, self._looker = project, Looker(project, flow, whole=False)
        self._waiting_since: float | None = None

    def tick(self, instance: dg.DagsterInstance) -> tuple[list[dg.RunRequest], str]:
        """The runs to request, and the tick's message."""
        idle = self._looker.idle_digest(instance)
        if idle and idle.message:
            return [], idle.message
        seen = self._looker.look_and_report(instance)
        alert_about_files(seen.opened, seen.look)
        give_feedback(seen.opened, seen.look)
        keep_roster(seen.opened, seen.look)
        look, stopped = seen.look, _stopped_by_a_person(instance, seen)
        has_retried = _has_crashed(look) and last_run_was_retry(instance, look.flow)
        launches = what_starts(look.statuses, look.facts, Occasion("tick", seen.active, stopped, has_retried))
        requests = [run_request(self._project, look.flow, launch) for launch in launches]
        why_wait = None
        if requests:
            why_wait = _wait_after_failures(instance, seen) or self._wait_for_upstream(instance, seen)
        if not why_wait:
            self._waiting_since = None
        message = tick_message(seen.look, why_wait or _stopped_message(len(stopped)))
        if idle:
            idle.record(seen.look, message, is_reported=self._looker.has_reported_all(seen))
        return [] if why_wait else requests, message

    def _wait_for_upstream(self, instance: dg.DagsterInstance, seen: LookWithRuns) -> str | None:
        """A reason to wait while an upstream flow is busy, so that its many runs cause only one run here."""
        project, flow = self._project, seen.look.flow
        self._waiting_since = self._waiting_since or time.monotonic()
        if time.monotonic() - self._waiting_since >= UPSTREAM_WAIT_SECONDS:
            return None
        upstream = busy_upstream(project, flow, instance)
        return f"Waiting for {upstream.id} to finish." if upstream else None


def _has_crashed(look: Look) -> bool:
    setbacks = (one for file in look.facts.files.values() for one in file.setbacks)
    return look.counts["failed"] > 0 and any(one.kind == "crash" for one in setbacks)


def _stopped_by_a_person(instance: dg.DagsterInstance, seen: LookWithRuns) -> set[str]:
    """The files whose retry was terminated, and which no run has tried since.

    A poll or upstream flow has none, because it launches whatever is due until its sensor is switched off.
    """
    flow, files = seen.look.flow, seen.look.facts.files
    if flow.trigger.starts_itself:
        return set()
    due = [
        key
        for key, one in seen.look.statuses.items()
        if one.needs_run and one.cause != "change" and key in files
    ]
    if not due:
        return set()
    terminated_at = terminated_retries(instance, flow, since=min(files[key].changed_at for key in due))
    return {key for key in due if terminated_at.get(key, 0) > files[key].changed_at}


def _stopped_message(count: int) -> str | None:
    files = "1 file waits" if count == 1 else f"{count} files wait"
    return f"A retry was terminated, so {files} for the flow's next run." if count else None


def _wait_after_failures(instance: dg.DagsterInstance, seen: LookWithRuns) -> str | None:
    """A reason to wait if the latest runs failed before they reached any file."""
    look, opened = seen.look, seen.opened
    wait = backoff_seconds(instance, look.flow, opened.ledger.sequence(opened.id) / 1e6)
    # A paused flow has a backoff of its own, and must not wait twice.
    if wait > 0 and "pause" not in opened.ledger.notes(opened.id):
        return f"The last runs failed before reaching any file; trying again in {wait:.0f} s."
    return None
