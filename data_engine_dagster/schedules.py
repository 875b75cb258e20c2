"""What launches a scheduled flow: a Dagster schedule, or a sensor if cron cannot express its interval."""

import math
import time
from typing import Any

import dagster as dg

from data_engine.model.spec import FlowSpec
from data_engine.model.trigger import seconds
from data_engine.planning.launches import Occasion, what_starts
from data_engine_dagster import naming
from data_engine_dagster.cron import cron_lines, time_zone
from data_engine_dagster.looker import Looker
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import partitions
from data_engine_dagster.reporting.status_text import tick_message
from data_engine_dagster.runs.config import run_request


def flow_schedule(project: Project, flow: FlowSpec, job: Any) -> dg.ScheduleDefinition | dg.SensorDefinition:
    trigger, looker = flow.trigger, Looker(project, flow, whole=False)
    name = f"{naming.job_name(flow.id)}_schedule"

    if cron := cron_lines(trigger):

        @dg.schedule(
            cron[0] if len(cron) == 1 else cron,
            name=name,
            job=job,
            execution_timezone=time_zone(trigger),
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description=f"Runs the flow {trigger.describe()}, in the time zone {time_zone(trigger)}.",
        )
        def on_schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
            requests, summary = _requests(project, looker, context.instance, "part")
            if requests:
                context.log.info(summary)
            return requests or dg.SkipReason(summary)

        return on_schedule

    period = seconds(trigger.interval)

    @dg.sensor(
        name=name,
        job=job,
        minimum_interval_seconds=min(30, math.ceil(period / 10)),
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Runs the flow {trigger.describe()}.",
    )
    def on_interval(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        # Periods are counted from 1970, so that a late tick or a restart does not shift the later ones.
        period_start = f"{time.time() // period * period:.3f}"
        if context.cursor == period_start:
            return dg.SensorResult(skip_reason=f"The next run is in {period - time.time() % period:.0f} s.")
        requests, summary = _requests(project, looker, context.instance, period_start)
        if requests:
            context.log.info(summary)
        return dg.SensorResult(
            run_requests=requests, skip_reason=None if requests else summary, cursor=period_start
        )

    return on_interval


def _requests(
    project: Project, looker: Looker, instance: dg.DagsterInstance, run_key_prefix: str
) -> tuple[list[dg.RunRequest], str]:
    """The runs for one scheduled time, and the tick's message.

    A schedule must give run keys if it requests several runs. Dagster scopes a schedule's keys to the tick,
    but not a sensor's, so a sensor needs a new `run_key_prefix` each time.
    """
    seen = looker.look_and_report(instance)
    look, summary = seen.look, tick_message(seen.look)
    flow = look.flow
    if earlier := next((run for run in seen.active if not run.is_retry), None):
        return [], tick_message(look, f"Run {earlier.run_id} is still going.")
    if look.facts.blocked and not look.paused:
        return [], summary
    look = look.unblocked()
    launches = what_starts(look.statuses, look.facts, Occasion("clock", seen.active))
    requests = [
        run_request(project, flow, launch, run_key=f"{run_key_prefix} {number}")
        for number, launch in enumerate(launches, 1)
    ]
    for request in requests:
        partitions.register_key_of(instance, seen.opened, request)
    return requests, summary if requests else tick_message(seen.look, "Nothing to do.")
