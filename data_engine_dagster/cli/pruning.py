"""`data-engine prune`: delete old Dagster runs, and what is kept for files that went long ago."""

import time
from collections.abc import Iterator
from functools import cache, partial
from typing import Annotated

import dagster as dg
import typer

from data_engine.errors import DataEngineError, FlowValidationError
from data_engine.model.arguments import long_time
from data_engine.model.spec import FlowSpec
from data_engine.runtime.commands import pruning
from data_engine_dagster import internals, naming
from data_engine_dagster.cli.arguments import Flows, errors_as_exits, report_broken
from data_engine_dagster.cli.home import UsageError, open_instance, open_project, select
from data_engine_dagster.history import MATERIALIZATION, OBSERVATION, latest_by_partition, latest_event
from data_engine_dagster.reporting.tick_reporter import report_job
from data_engine_dagster.runs.config import FLOW_TAG, RETRY_TAG


def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 90d, 8w or 2y.")],
    flows: Flows = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")] = False,
) -> None:
    """Delete the flows' older Dagster runs, and what is kept for files that were deleted before then."""
    with errors_as_exits():
        try:
            before = time.time() - long_time(older_than, "--older-than")
        except FlowValidationError as error:
            raise UsageError(str(error)) from error
        project = open_project()
        chosen, broken = select(project, flows)
        has_failed = bool(broken)
        with open_instance() as instance:
            for flow in chosen:
                try:
                    # This first fills a ledger that is behind, which may need the runs' events.
                    for line in pruning.prune(project.open(flow, instance), before, dry_run):
                        typer.echo(f"{flow.id}: {line}")
                except DataEngineError as error:
                    typer.echo(f"{flow.id}: {error}", err=True)
                    has_failed = True
                    continue
                runs = list(_spent_runs(instance, flow, before))
                for run_id in () if dry_run else runs:
                    internals.delete_run(instance, run_id)
                typer.echo(f"{flow.id}: {'would prune' if dry_run else 'pruned'} {len(runs)} of its runs")
    report_broken(broken)
    raise typer.Exit(has_failed)


def _spent_runs(instance: dg.DagsterInstance, flow: FlowSpec, before: float) -> Iterator[str]:
    """The flow's runs that ended before then, apart from those that still say something of the present."""
    with_latest_events = cache(partial(_runs_with_latest_events, instance))
    for job, tags in ((naming.job_name(flow.id), {}), (report_job.name, {FLOW_TAG: flow.id})):
        newest_first = instance.get_run_records(dg.RunsFilter(job_name=job, tags=tags))
        for record in newest_first[1:]:
            run = record.dagster_run
            # Only such a run remembers that a person has stopped a file's retries.
            stops_retries = run.status == dg.DagsterRunStatus.CANCELED and RETRY_TAG in run.tags
            if not run.is_finished or record.update_timestamp.timestamp() >= before or stops_retries:
                continue
            assets = internals.assets_of_run(instance, run.run_id)
            if not any(run.run_id in with_latest_events(key) for key in assets):
                yield run.run_id


def _runs_with_latest_events(instance: dg.DagsterInstance, key: dg.AssetKey) -> set[str]:
    """Without one of these, the asset or a file would look missing, and be reported again."""
    return {
        event.run_id
        for kind in (MATERIALIZATION, OBSERVATION)
        for event in (latest_event(instance, key, kind), *latest_by_partition(instance, key, kind))
        if event
    }
