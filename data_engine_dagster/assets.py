"""A flow's assets and asset checks, and the ops that execute them."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN, WriteTable
from data_engine.planning.launches import MOST_PER_RUN
from data_engine.storage.names import short_hash
from data_engine.workspace.catalog import BrokenFlow
from data_engine_dagster import naming
from data_engine_dagster.io_managers import DATABASE_KEY, MIRROR_KEY
from data_engine_dagster.io_managers.flow_outputs import FlowOutput, output_metadata
from data_engine_dagster.looker import Looker
from data_engine_dagster.outputs import assets_of_op, whole_outputs
from data_engine_dagster.project import Project
from data_engine_dagster.reporting.file_checks import check_specs
from data_engine_dagster.reporting.flow_checks import HEALTH_CHECK, checks_of
from data_engine_dagster.reporting.partitions import partitions_def
from data_engine_dagster.runs.active import is_from_failure
from data_engine_dagster.runs.config import config_schema
from data_engine_dagster.runs.op import materialize
from data_engine_dagster.translator import MEND_AND_RELOAD, DataEngineAssetData


def flow_assets(project: Project, flow: FlowSpec) -> dg.AssetsDefinition:
    """The flow's stored steps and main asset, which one op materializes."""

    @dg.multi_asset(
        name=naming.op_name(flow.id),
        specs=list(_specs_of_op(project, flow)),
        check_specs=check_specs(flow, project.spec(flow).key),
        can_subset=True,
        config_schema=config_schema(flow),
        required_resource_keys={MIRROR_KEY, DATABASE_KEY, *flow.resources},
        op_tags=flow.tags,
        backfill_policy=dg.BackfillPolicy.multi_run(MOST_PER_RUN) if flow.places.per_file else None,
    )
    def run_flow(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from materialize(context, project, flow)

    return run_flow


def whole_output_specs(project: Project, flow: FlowSpec) -> list[dg.AssetSpec]:
    """The flow's whole outputs. To Dagster they are external, since their events are only reported."""
    deps = [dg.AssetDep(project.spec(flow).key)]
    return [_wired(project, flow, name, deps) for name in whole_outputs(flow)]


def flow_check_assets(project: Project, flow: FlowSpec) -> dg.AssetsDefinition:
    """The checks on the flow as a whole.

    Sensor ticks evaluate them. This op exists so that a person can also execute them from the UI.
    """
    key, checks = project.spec(flow).key, checks_of(project, flow)

    @dg.multi_asset_check(
        name=f"check_{naming.job_name(flow.id)}",
        specs=[dg.AssetCheckSpec(check.name, asset=key, description=check.description) for check in checks],
        can_subset=True,
    )
    def check_flow(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        seen = Looker(project, flow).look(context.instance)
        for check in checks:
            if dg.AssetCheckKey(key, check.name) in context.selected_asset_check_keys:
                verdict = check.evaluate(seen.look, seen.opened)
                yield dg.AssetCheckResult(
                    passed=verdict.passed,
                    asset_key=key,
                    check_name=check.name,
                    description=verdict.markdown,
                    metadata=verdict.metadata,
                    severity=verdict.severity,
                )
        # Dagster counts the asset as done if any file succeeded, and a green run would suggest a mend.
        if is_from_failure(context.run) and seen.look.counts["failed"]:
            message = f"{flow.id} still has failed files. To run them again, materialize their partitions."
            raise dg.Failure(message, allow_retries=False)

    return check_flow


def as_external_assets(
    flow: FlowSpec, assets: dg.AssetsDefinition
) -> list[dg.AssetSpec | dg.AssetsDefinition]:
    """The same assets and checks, in a form that the asset graph shows but cannot materialize."""
    job = naming.job_name(flow.id)
    if not (specs := list(assets.check_specs)):
        return list(assets.specs)

    @dg.multi_asset_check(name=f"check_files_of_{job}", specs=specs, can_subset=True)
    def needs_inputs() -> Iterator[dg.AssetCheckResult]:
        raise dg.Failure(f"These checks are steps of {flow.id}, which needs dates. Launch the job {job}.")

    return [*assets.specs, needs_inputs]


def broken_asset(project: Project, broken: BrokenFlow, taken: set[dg.AssetKey]) -> dg.AssetsDefinition:
    """A placeholder for a module that does not load. Materializing it fails, and so does its check.

    Its key is one that is not in `taken`, and is added there.
    """
    module, error = broken.workspace.module(broken.name), str(broken.error)
    data = DataEngineAssetData("broken", broken.workspace.name, broken.name, path=module, error=error)
    spec, suffix = project.translator.get_asset_spec(data), short_hash(broken.id)[:6]
    if spec.key in taken:
        spec = spec.replace_attributes(key=[*spec.key.path[:-1], f"{spec.key.path[-1]}_{suffix}"])
    taken.add(spec.key)
    spec = spec.merge_attributes(
        metadata=output_metadata(FlowOutput(broken.workspace.root, broken.name, MAIN), spec.key)
    )

    @dg.multi_asset(
        name=f"load_{naming.job_name(broken.id)}_{suffix}",
        specs=[spec],
        check_specs=[dg.AssetCheckSpec(HEALTH_CHECK, asset=spec.key, description="The flow's module loads.")],
    )
    def does_not_load():  # type: ignore[no-untyped-def]  # Dagster would read an annotation as outputs.
        raise dg.Failure(
            f"{broken.id} does not load. {error}\n{MEND_AND_RELOAD}", allow_retries=False
        ) from broken.error.__cause__

    return does_not_load


def _specs_of_op(project: Project, flow: FlowSpec) -> Iterator[dg.AssetSpec]:
    """The stored steps and the main asset, as a chain."""
    partitions = partitions_def(flow)
    is_partitioned = {
        project.spec(other, name).key: other.places.per_file and name in assets_of_op(other)
        for other, name in project.parent_assets(flow)
    }
    # Each flow has partitions of its own, so any file here may depend on every file upstream.
    deps = [
        dg.AssetDep(key, partition_mapping=dg.AllPartitionMapping() if per_file and partitions else None)
        for key, per_file in is_partitioned.items()
    ]
    if source := project.source_spec(flow):
        deps.append(dg.AssetDep(source.key))
    for name in assets_of_op(flow):
        spec = _wired(project, flow, name, deps)
        yield spec.replace_attributes(partitions_def=partitions, skippable=True)
        deps = [dg.AssetDep(spec.key)]


def _wired(project: Project, flow: FlowSpec, name: str, deps: list[dg.AssetDep]) -> dg.AssetSpec:
    """The translator's spec, with its dependencies and the IO manager that loads it."""
    spec, output = project.spec(flow, name), FlowOutput(flow.workspace.root, flow.short_name, name)
    given = {dep.asset_key for dep in spec.deps}
    return spec.merge_attributes(
        deps=[dep for dep in deps if dep.asset_key not in given],
        metadata=output_metadata(output, project.spec(flow).key),
    ).with_io_manager_key(DATABASE_KEY if isinstance(flow.outputs.get(name), WriteTable) else MIRROR_KEY)
