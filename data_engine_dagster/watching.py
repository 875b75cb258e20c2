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
from data_engine.workspace import Workspace
from data_engine_dagster.ledger import EventLogLedger
from data_engine_dagster.partitions import PartitionKeeper
from data_engine_dagster.project import Project
from data_engine_dagster.runs import ActiveRun, active_runs, close_dead_run


@dataclass(frozen=True)
class Look:
    survey: Survey
    active: list[ActiveRun]


class Watcher:
    """Looks at one flow, again and again. It holds only clocks: losing them means a longer wait, no more."""

    def __init__(self, project: Project, flow: Flow) -> None:
        self._project, self._loaded = project, flow
        self._stillness = Stillness()
        self._partitions = PartitionKeeper()

    def observe(self, instance: dg.DagsterInstance) -> Look:
        """Changes nothing."""
        flow = self._project.catalog.current(self._loaded)
        return self._look(instance, flow, active_runs(instance, flow)[0])

    def tend(self, instance: dg.DagsterInstance, *, count_queued: bool = True) -> Look:
        """Make dead runs good, look at the flow as it now is on disk, and bring its partitions up to date."""
        flow = current(self._project, self._loaded)
        state = workspace_of(flow).state
        self._recover(instance, workspace_of(flow))
        active, dead = active_runs(instance, flow)
        for run in dead:
            close_dead_run(instance, run)
        if not count_queued:
            active = [run for run in active if turns.is_alive(state, flow, run.run_id)]
        look = self._look(instance, flow, active)
        self._partitions.follow(instance, look.survey)
        return look

    def _recover(self, instance: dg.DagsterInstance, workspace: Workspace) -> None:
        """For the whole workspace, since some flows have no sensor of their own."""
        project = self._project
        journal.recover_all(workspace.state)
        for name in turns.flows_with_logs(workspace.state):
            if flow := project.flows.get(f"{workspace.name}/{name}"):
                with suppress(FlowValidationError):
                    turns.recover(
                        workspace.state, project.catalog.current(flow), EventLogLedger(project, instance)
                    )

    def _look(self, instance: dg.DagsterInstance, flow: Flow, active: list[ActiveRun]) -> Look:
        # Runs were read before records are: one that ends in between then counts twice, not never.
        running = {key for run in active for key in run.keys}
        ledger = EventLogLedger(self._project, instance)
        return Look(
            survey(flow, self._project.catalog, ledger, running=running, stillness=self._stillness), active
        )


def current(project: Project, loaded: Flow) -> Flow:
    """The flow after any edits, provided that its loaded definitions can still run it."""
    flow = project.catalog.current(loaded)
    if flow is not loaded:
        project.catalog.upstream(flow)
        if flow.places.per_file != loaded.places.per_file:
            raise FlowValidationError(f"{flow.id} has changed how it is partitioned. Reload the definitions.")
    return flow
