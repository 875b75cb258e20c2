"""The look that comes before any launch."""

from contextlib import suppress
from dataclasses import dataclass

import dagster as dg

from data_engine.authoring.flow import Flow
from data_engine.errors import FlowValidationError
from data_engine.storage import journal
from data_engine.tracking import turns
from data_engine.tracking.outputs import workspace_of
from data_engine.tracking.survey import Stillness, Survey, survey
from data_engine_dagster import partitions
from data_engine_dagster.ledger import EventLogLedger
from data_engine_dagster.project import Project
from data_engine_dagster.runs import ActiveRun, active_runs, close_dead_run


@dataclass(frozen=True)
class Look:
    survey: Survey
    active: list[ActiveRun]


def observe(
    project: Project, instance: dg.DagsterInstance, flow: Flow, stillness: Stillness | None = None
) -> Look:
    """Changes nothing."""
    # Runs before records: one that ends in between then counts twice, rather than not at all.
    return _look(project, instance, flow, active_runs(instance, flow)[0], stillness)


def tend(
    project: Project,
    instance: dg.DagsterInstance,
    loaded: Flow,
    stillness: Stillness,
    *,
    count_queued: bool = True,
) -> Look:
    """Make dead runs good, look at the flow as it now is on disk, and bring its partitions up to date."""
    flow = current(project, loaded)
    workspace, ledger = workspace_of(flow), EventLogLedger(project, instance)
    journal.recover_all(workspace.state)
    # The whole workspace's, since some flows have no sensor of their own.
    for name in turns.flows_with_logs(workspace.state):
        if other := project.flows.get(f"{workspace.name}/{name}"):
            with suppress(FlowValidationError):
                turns.recover(workspace.state, project.catalog.current(other), ledger)
    active, dead = active_runs(instance, flow)
    for run in dead:
        close_dead_run(instance, run)
    if not count_queued:
        active = [run for run in active if turns.is_alive(workspace.state, flow, run.run_id)]
    registered = partitions.registered_files(instance, flow)
    look = _look(project, instance, flow, active, stillness)
    if flow.places.per_file:
        partitions.follow(instance, look.survey, registered)
    return look


def current(project: Project, loaded: Flow) -> Flow:
    """The flow after any edits, provided that its loaded definitions can still run it."""
    flow = project.catalog.current(loaded)
    if flow is not loaded:
        project.catalog.upstream(flow)
        if flow.places.per_file != loaded.places.per_file:
            raise FlowValidationError(f"{flow.id} has changed how it is partitioned. Reload the definitions.")
    return flow


def _look(
    project: Project,
    instance: dg.DagsterInstance,
    flow: Flow,
    active: list[ActiveRun],
    stillness: Stillness | None,
) -> Look:
    running = {key for run in active for key in run.keys}
    ledger = EventLogLedger(project, instance)
    return Look(survey(flow, project.catalog, ledger, running=running, stillness=stillness), active)
