"""Workspaces in, `Definitions` out."""

import logging
import os

import dagster as dg

from data_engine_dagster import naming
from data_engine_dagster.assets import broken_asset, flow_assets
from data_engine_dagster.io_managers import DATABASE_KEY, MIRROR_KEY
from data_engine_dagster.io_managers.database import DatabaseIOManager
from data_engine_dagster.io_managers.mirror import MirrorIOManager
from data_engine_dagster.project import Project
from data_engine_dagster.schedules import clock
from data_engine_dagster.selection import flow_selection
from data_engine_dagster.sensors import file_sensor
from data_engine_dagster.translator import DataEngineTranslator

# Definitions merge only when a shared key holds the very same object.
_RESOURCES = {MIRROR_KEY: MirrorIOManager(), DATABASE_KEY: DatabaseIOManager()}


def build_definitions(
    path: str | os.PathLike[str], *, translator: DataEngineTranslator | None = None
) -> dg.Definitions:
    """The assets, jobs, sensors and schedules of one workspace, or of a folder of workspaces."""
    project = Project([path], translator)
    for broken in project.broken:
        logging.getLogger("data_engine").error("%s does not load. %s", broken.id, broken.error)
    return definitions_of(project)


def definitions_of(project: Project) -> dg.Definitions:
    assets, jobs, triggers, sources = [], [], [], {}
    for flow in project.flows.values():
        assets.append(flow_assets(project, flow))
        job = dg.define_asset_job(
            naming.job_name(flow.id),
            selection=flow_selection(project, flow, assets[-1].keys),
            description=project.spec(flow).description,
            # One process for the whole run: starting one for the op would double the wait for a single file.
            executor_def=dg.in_process_executor,
            run_tags={"data_engine/flow": flow.id, "dagster/max_retries": "0"},
        )
        jobs.append(job)
        triggers += [
            file_sensor(project, flow, job),
            clock(project, flow, job) if flow.trigger.mode == "schedule" else None,
        ]
        if source := project.source_spec(flow):
            sources[source.key] = source
    taken = {key for asset in assets for key in asset.keys}
    return dg.Definitions(
        assets=[
            *sources.values(),
            *assets,
            *(broken_asset(project, broken, taken) for broken in project.broken),
        ],
        jobs=jobs,
        sensors=[trigger for trigger in triggers if isinstance(trigger, dg.SensorDefinition)],
        schedules=[trigger for trigger in triggers if isinstance(trigger, dg.ScheduleDefinition)],
        resources=_RESOURCES,
    )
