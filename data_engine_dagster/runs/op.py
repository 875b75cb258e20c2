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
from data_engine.runtime.running.run import Run
from data_engine.runtime.tick import recover_and_look
from data_engine_dagster import naming
from data_engine_dagster.io_managers import DATABASE_KEY, MIRROR_KEY
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import partitions
from data_engine_dagster.reporting.events import FlowEvents, assets_in_order
from data_engine_dagster.reporting.metadata import inputs_metadata
from data_engine_dagster.reporting.run_reporter import RunReporter, RunScope
from data_engine_dagster.reporting.tick_reporter import TickReporter
from data_engine_dagster.runs.active import as_reexecuted
from data_engine_dagster.runs.config import launch_from_config
from data_engine_dagster.sensors import DEFAULT_TICK_SECONDS, tick_seconds


def materialize(context: dg.AssetExecutionContext, project: Project, defined: FlowSpec) -> Iterator[Any]:
    try:
        yield from _run(context, project, defined)
        return
    except DataEngineError as error:
        message = str(error)
    # This is raised outside the handler, so that the UI shows the message without a chain of causes.
    raise dg.Failure(message, allow_retries=False)


def _run(context: dg.AssetExecutionContext, project: Project, defined: FlowSpec) -> Iterator[Any]:
    flow, instance = project.current(defined), context.instance
    opened = project.open(flow, instance, _through_io_managers(context))
    is_keyed = flow.places.per_file and (context.has_partition_key or context.has_partition_key_range)
    keys = list(context.partition_keys) if is_keyed else None
    launch = as_reexecuted(
        instance, opened, context.run, launch_from_config(context.op_execution_context.op_config, keys)
    )
    events = FlowEvents(project, opened, inputs_metadata(parse_inputs(flow.manual_inputs, launch.inputs)))
    selected = [
        name
        for name in assets_in_order(defined)
        if project.spec(defined, name).key in context.selected_asset_keys
    ]
    steps = _steps_alone(flow, selected)
    planned = [naming.file_of(key) for key in keys or ()] if flow.places.per_file else [WHOLE]
    yields_results = bool(planned) and (not flow.places.per_file or launch.keys == planned)
    scope = RunScope(selected, set(planned), steps is not None, yields_results, launch.force)
    reporter = RunReporter(context, opened, events, scope)
    with Run(opened, launch, run_id=context.run.run_id, steps=steps) as run:
        if launch.keys is None:
            partitions.register(instance, opened, run.keys[: partitions.MOST_PARTITIONS])
        for outcomes in run.outcomes():
            yield from reporter.report(outcomes)
        yield from reporter.finish()
    # If the next tick is a long way off, the run updates the flow's checks itself.
    if tick_seconds(defined) > DEFAULT_TICK_SECONDS:
        with suppress(UnavailableError):
            TickReporter(project, defined).report_flow(instance, opened, recover_and_look(opened))
    reporter.raise_failures(len(run.keys))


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
