"""Finding the project in the current folder, its Dagster instance, and the flows that a command names."""

import os
import shutil
from pathlib import Path

import dagster as dg
import sqlalchemy as sa

from data_engine.errors import DataEngineError, describe_error
from data_engine.model.spec import FlowSpec
from data_engine.runtime.commands.vanished import VanishedFlow, vanished_flows
from data_engine.workspace.catalog import BrokenFlow
from data_engine_dagster import naming
from data_engine_dagster.cli.own_definitions import (
    DEFAULT_MODULE,
    load_repositories,
    named_modules,
    project_of,
)
from data_engine_dagster.project import Project
from data_engine_dagster.scaffolder import STARTER


class UsageError(DataEngineError):
    """The command was called wrongly."""


def open_project() -> Project:
    if modules := _own_modules():
        project = project_of(load_repositories(modules))
        if not (project.flows or project.broken):
            raise UsageError(
                f"The project's definitions, {', '.join(modules)}, hold no flows. "
                "Add a workspace with DataEngineComponent or build_definitions()."
            )
        return project
    if not Path("workspaces").is_dir():
        raise UsageError(
            f"{Path.cwd()} has no workspaces folder. "
            "Run this in a project, or make one with: data-engine init DIR"
        )
    return Project(["workspaces"], has_resources=False)


def job_of(flow_id: str, repositories: list[dg.RepositoryDefinition]) -> dg.JobDefinition:
    name = naming.job_name(flow_id)
    return next(one.get_job(name) for one in repositories if one.has_job(name))


def open_repositories() -> list[dg.RepositoryDefinition]:
    """The repositories that hold the flows' jobs, together with any resources that the project adds."""
    from data_engine_dagster.factory import definitions_of  # Its IO managers are slow to import.

    modules = _own_modules()
    return load_repositories(modules) if modules else [definitions_of(open_project()).get_repository_def()]


def _own_modules() -> list[str]:
    modules = named_modules()
    if not modules and Path("workspace.yaml").is_file():
        raise UsageError(
            "This command does not read workspace.yaml, and could start a second history without it. "
            'Name the definitions in pyproject.toml too: module_name = "..." under [tool.dagster].'
        )
    return [] if modules == [DEFAULT_MODULE] else modules


def dagster_home() -> Path:
    if named := os.environ.get("DAGSTER_HOME"):
        if not (home := Path(named).expanduser()).is_dir():
            raise UsageError(
                f"DAGSTER_HOME is {named}, which is not a folder. Make it, or unset the variable."
            )
        return home
    if Path("dagster.yaml").is_file():
        return Path.cwd()
    home = Path.cwd() / ".dagster"
    if not (home / "dagster.yaml").exists():
        home.mkdir(exist_ok=True)
        shutil.copyfile(STARTER / "dagster.yaml", home / "dagster.yaml")
    return home


def open_instance() -> dg.DagsterInstance:
    try:
        return dg.DagsterInstance.from_config(str(dagster_home()))
    except (OSError, sa.exc.OperationalError) as error:
        raise DataEngineError(
            f"Dagster's history cannot be opened ({describe_error(getattr(error, 'orig', error))}). "
            "In a read-only project, set DAGSTER_HOME and DATA_ENGINE_STATE to folders outside it."
        ) from error


def select(project: Project, names: list[str] | None) -> tuple[list[FlowSpec], list[BrokenFlow]]:
    """The flows with these names, each given as `name` or `workspace/name`. With no names, every flow."""
    known = [*project.flows, *(broken.id for broken in project.broken)]
    chosen = set() if names else set(known)
    for name in names or ():
        matches = [flow_id for flow_id in known if is_called(flow_id, name)]
        if not matches:
            raise UsageError(f"There is no flow {name!r}. The flows are: {', '.join(known) or 'none'}.")
        if len(matches) > 1:
            raise UsageError(f"{name!r} is in several workspaces. Say which: {', '.join(matches)}.")
        chosen.add(matches[0])
    flows = [flow for flow in project.flows.values() if flow.id in chosen]
    return flows, [broken for broken in project.broken if broken.id in chosen]


def select_vanished(project: Project, names: list[str] | None) -> list[VanishedFlow]:
    """Like `select`, for the flows whose modules are gone and whose outputs are still there."""
    live = [*project.flows, *(broken.id for broken in project.broken)]
    wanted = [name for name in names or () if not any(is_called(flow_id, name) for flow_id in live)]
    found = {flow.id: flow for workspace in project.workspaces for flow in vanished_flows(workspace)}
    return [
        flow
        for flow in found.values()
        if flow.id not in live and (not names or any(is_called(flow.id, name) for name in wanted))
    ]


def is_called(flow_id: str, name: str) -> bool:
    return name in (flow_id, flow_id.partition("/")[2])
