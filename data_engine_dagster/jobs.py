"""A flow's job, which sensors, schedules and the command line all launch."""

from collections.abc import Iterable, Set
from typing import Any

import dagster as dg

from data_engine.errors import FlowValidationError
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN
from data_engine_dagster import internals, naming
from data_engine_dagster.io_managers.flow_outputs import FlowOutput, keys_by_output
from data_engine_dagster.project import Project
from data_engine_dagster.runs.config import job_tags


def flow_job(project: Project, flow: FlowSpec, assets: dg.AssetsDefinition) -> Any:
    return dg.define_asset_job(
        naming.job_name(flow.id),
        # The op reports each check when it evaluates it. If the job selected the checks too, a run that
        # executes no step, such as one that follows a deletion, would show them all as skipped.
        selection=_selection(project, flow, assets.keys).without_checks(),
        description=project.spec(flow).description,
        # A second process for the op would double the time that a single file takes.
        executor_def=dg.in_process_executor,
        run_tags=job_tags(flow),
    )


def needs_its_launchpad(flow: FlowSpec) -> bool:
    """Whether the flow runs only as its job. Such a job is resolved early, before any resource is known."""
    return any(item.required for item in flow.manual_inputs) and not flow.resources


def _selection(project: Project, flow: FlowSpec, keys: Set[dg.AssetKey]) -> dg.AssetSelection:
    loaded = project.parent_assets(flow)
    assumed = {
        FlowOutput(other.workspace.root, other.short_name, output): project.spec(other, output).key
        for other, output in (*loaded, *((other, MAIN) for other in project.catalog.upstream(flow)))
        if other.id not in project.flows
    }

    def check_assumed_keys(assets: Iterable[Any]) -> None:
        """Flows in other `Definitions` may have another translator."""
        real = keys_by_output(assets)
        for output, key in assumed.items():
            if real.get(output, key) != key:
                raise FlowValidationError(
                    f"{flow.id} loads from {output.workspace.name}/{output.flow} and expects the asset "
                    f"{key.to_user_string()}, but it was translated to {real[output].to_user_string()}. "
                    "Give both workspaces one translation, which can tell them apart by data.workspace."
                )

    return (
        internals.CheckedSelection(keys, check_assumed_keys) if assumed else dg.AssetSelection.assets(*keys)
    )
