"""The body of a flow's op, which executes one `Run` of the flow and yields its outcomes as events."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from data_engine.destinations import Opener
from data_engine.errors import DataEngineError, UnavailableError
from data_engine.model.inputs import parse_inputs
from data_engine.model.places import WHOLE
from data_engine.model.receipts import PARQUET
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import StoredCall
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.running.run import Run
from data_engine.runtime.tick import recover_and_look
from data_engine_dagster import internals, naming
from data_engine_dagster.io_managers import DATABASE_KEY, MIRROR_KEY
from data_engine_dagster.outputs import assets_of_op, whole_outputs
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import file_checks, partitions
from data_engine_dagster.reporting.events import FlowEvents
from data_engine_dagster.reporting.metadata import inputs_metadata
from data_engine_dagster.reporting.run_reporter import RunReporter, RunScope
from data_engine_dagster.reporting.tick_reporter import TickReporter
from data_engine_dagster.runs.active import as_reexecuted, is_from_failure, is_last_run, mark_interrupted
from data_engine_dagster.runs.config import launch_from_config
from data_engine_dagster.sensors import DEFAULT_TICK_SECONDS, tick_seconds


def materialize(context: dg.AssetExecutionContext, project: Project, defined: FlowSpec) -> Iterator[Any]:
    # "Execute all" on the Checks tab selects no asset. So does a re-execution in which any file succeeded.
    if not (context.selected_asset_keys or is_from_failure(context.run)):
        yield from file_checks.repeated(context.instance, context.selected_asset_check_keys)
        return
    try:
        yield from _run(context, project, defined)
        return
    except dg.DagsterExecutionInterruptedError:
        mark_interrupted(context.instance, context.run.run_id)
        raise
    except DataEngineError as error:
        message = str(error)
    # This is raised outside the handler, so that the UI shows the message without a chain of causes.
    raise dg.Failure(message, allow_retries=False)


def _run(context: dg.AssetExecutionContext, project: Project, defined: FlowSpec) -> Iterator[Any]:
    flow, instance = project.current(defined), context.instance
    if missing := {name: value for name, value in (flow.tags or {}).items() if name not in context.run.tags}:
        internals.add_tags(instance, context.run, missing)  # Materialize does not use the flow's job.
    opened = project.open(flow, instance, _through_io_managers(context))
    is_keyed = flow.places.per_file and (context.has_partition_key or context.has_partition_key_range)
    keys = list(context.partition_keys) if is_keyed else None
    launch = launch_from_config(context.op_execution_context.op_config, keys)
    launch = as_reexecuted(instance, opened, context.run, launch)
    events = FlowEvents(project, opened, inputs_metadata(parse_inputs(flow.manual_inputs, launch.inputs)))
    selected = _selected_outputs(context, project, defined)
    steps = _steps_alone(flow, selected)
    planned = [naming.file_of(key) for key in keys or ()] if flow.places.per_file else [WHOLE]
    yields_results = bool(planned) and (not flow.places.per_file or launch.keys == planned)
    yields_results &= not _is_kept_in_step(context, project, flow)
    scope = RunScope(selected, set(planned), steps is not None, yields_results, launch.force)
    # A resource that the module has named since the definitions were loaded is not there to be given.
    resources = {name: getattr(context.resources, name) for name in defined.resources}
    reporter = RunReporter(context, events, scope)
    with Run(opened, launch, run_id=context.run.run_id, steps=steps, resources=resources) as run:
        if launch.keys is None:
            partitions.register(instance, opened, run.keys[: partitions.MOST_PARTITIONS])
        for outcomes in run.outcomes():
            yield from reporter.report(outcomes)
        yield from reporter.finish()
    # The next tick may be a long way off, and the sensor of a flow that was run by hand may be switched off.
    if tick_seconds(defined) > DEFAULT_TICK_SECONDS or (launch.force and steps is None):
        with suppress(UnavailableError):
            _report_flow(TickReporter(project, defined), instance, opened.other(flow))
    reporter.raise_failures(len(run.keys))


def _selected_outputs(context: dg.AssetExecutionContext, project: Project, defined: FlowSpec) -> list[str]:
    keys = context.selected_asset_keys
    return [name for name in assets_of_op(defined) if project.spec(defined, name).key in keys]


def _report_flow(reporter: TickReporter, instance: dg.DagsterInstance, opened: OpenFlow) -> None:
    look = recover_and_look(opened, whole=False)
    if is_last_run(instance, opened):
        reporter.report_outputs(instance, opened, look)
    reporter.report_checks(instance, opened, look)


def _is_kept_in_step(context: dg.AssetExecutionContext, project: Project, flow: FlowSpec) -> bool:
    """Whether this is a sensor's run of a flow that follows a whole output.

    With a result, Dagster notes that output's version as the run began. The rows that the run reads may be
    reported only later, and the asset would then show as unsynced with nothing left to run.
    """
    follows_whole = any(
        name in whole_outputs(other) for other, name in project.parent_assets(project.flows[flow.id])
    )
    return follows_whole and flow.trigger.starts_itself and context.job_name == naming.job_name(flow.id)


def _through_io_managers(context: dg.AssetExecutionContext) -> Opener:
    """Opens each of the flow's destinations with the IO manager for its kind."""
    mirror, database = getattr(context.resources, MIRROR_KEY), getattr(context.resources, DATABASE_KEY)
    return lambda kind, address: (mirror if kind == PARQUET else database)._open_destination(kind, address)


def _steps_alone(flow: FlowSpec, selected: list[str]) -> range | None:
    """The steps to run if only stored steps are selected, or `None` if the whole flow is to run."""
    chosen = [flow.outputs.get(name) for name in selected]
    if not chosen or not all(isinstance(step, StoredCall) for step in chosen):
        return None
    numbers = [number for number, step in enumerate(flow.steps) if step in chosen]
    return range(numbers[0], numbers[-1] + 1)
