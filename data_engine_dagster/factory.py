"""`build_definitions`, which assembles the assets, jobs, sensors and schedules of a project's flows."""

import logging
import os

import dagster as dg

from data_engine_dagster.alerts import loading_sensors
from data_engine_dagster.assets import (
    as_external_assets,
    broken_asset,
    flow_assets,
    flow_check_assets,
    whole_output_specs,
)
from data_engine_dagster.deciding import deciding_job
from data_engine_dagster.io_managers import DATABASE_KEY, MIRROR_KEY
from data_engine_dagster.io_managers.database import DatabaseIOManager
from data_engine_dagster.io_managers.mirror import MirrorIOManager
from data_engine_dagster.jobs import flow_job, needs_its_launchpad
from data_engine_dagster.project import Project
from data_engine_dagster.schedules import flow_schedule
from data_engine_dagster.sensors import broken_sensor, flow_sensor
from data_engine_dagster.translator import DataEngineTranslator

# `Definitions.merge` accepts a resource key twice only if it holds the same object, so all calls share these.
_RESOURCES = {MIRROR_KEY: MirrorIOManager(), DATABASE_KEY: DatabaseIOManager()}


def build_definitions(
    path: str | os.PathLike[str], *, translator: DataEngineTranslator | None = None
) -> dg.Definitions:
    """The assets, jobs, sensors and schedules of one workspace, or of a folder of workspaces."""
    return definitions_of(logged(Project([path], translator)))


def logged(project: Project) -> Project:
    """The project, once each module that does not load has been named in the log."""
    for broken in project.broken:
        logging.getLogger("data_engine").error("%s does not load. %s", broken.id, broken.error)
    return project


def definitions_of(project: Project) -> dg.Definitions:
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = []
    triggers: list[dg.SensorDefinition | dg.ScheduleDefinition] = [*loading_sensors(project)]
    jobs, sources, taken = [], {}, set[dg.AssetKey]()
    for flow in project.flows.values():
        executable = flow_assets(project, flow)
        job = flow_job(project, flow, executable)
        if needs_its_launchpad(flow):
            # "Materialize all" gives no dates, so it would always fail if it could select this flow. The job
            # is therefore resolved now, with the op inside it, and the asset graph gets external assets.
            alone = dg.Definitions(assets=[executable], jobs=[job], resources=_RESOURCES)
            job = alone.resolve_job_def(job.name)
            assets += as_external_assets(flow, executable)
        else:
            assets.append(executable)
        assets += [*whole_output_specs(project, flow), flow_check_assets(project, flow)]
        jobs.append(job)
        if flow.places.source and flow.targets:  # Only declared outputs can be held.
            jobs.append(deciding_job(project, flow))
        triggers.append(flow_sensor(project, flow, job))
        if flow.trigger.mode == "schedule":
            triggers.append(flow_schedule(project, flow, job))
        if source := project.source_spec(flow):
            sources[source.key] = source
        taken.update(project.keys_of(flow))
    for broken in project.broken:
        assets.append(placeholder := broken_asset(project, broken, taken))
        triggers.append(broken_sensor(project, broken, placeholder))
    return dg.Definitions(
        assets=[*sources.values(), *assets],
        jobs=jobs,
        sensors=[trigger for trigger in triggers if isinstance(trigger, dg.SensorDefinition)],
        schedules=[trigger for trigger in triggers if isinstance(trigger, dg.ScheduleDefinition)],
        resources=_RESOURCES,
    )
