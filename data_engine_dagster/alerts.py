"""Alerts about modules that do not load. Such a module has no flow, and so no sensor to send them."""

from collections.abc import Iterator

import dagster as dg

from data_engine.model.workspace import Workspace
from data_engine.runtime.alerting.sending import alert_about_loading, alert_urls
from data_engine_dagster import naming
from data_engine_dagster.project import Project


def loading_sensors(project: Project) -> Iterator[dg.SensorDefinition]:
    """One sensor for each workspace that names `alerts` in its `workspace.toml`."""
    return (_loading_sensor(project, workspace) for workspace in project.workspaces if alert_urls(workspace))


def _loading_sensor(project: Project, workspace: Workspace) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{naming.identifier(workspace.name)}_alerts",
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Sends an alert when a module of the workspace stops loading, and when it loads again.",
    )
    def look_at_modules() -> dg.SkipReason:
        on_disk = project.as_on_disk()
        alert_about_loading(workspace, on_disk.broken)
        names = ", ".join(one.name for one in on_disk.broken if one.workspace.name == workspace.name)
        return dg.SkipReason(
            naming.printable(f"These do not load: {names}." if names else "Every module loads.")
        )

    return look_at_modules
