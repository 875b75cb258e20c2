"""Looking at a flow together with its Dagster runs.

Sensors, schedules and the command line all do this before they launch anything.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import dagster as dg

from data_engine.errors import DataEngineError
from data_engine.model.spec import FlowSpec
from data_engine.planning.launches import ActiveRun
from data_engine.runtime.board.page import keep_board, keep_board_without_a_look
from data_engine.runtime.looking.idle import IdleDigest
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.tick import recover_and_look
from data_engine_dagster import internals, naming
from data_engine_dagster.project import Project
from data_engine_dagster.reporting.partitions import PartitionSync
from data_engine_dagster.reporting.tick_reporter import TickReporter
from data_engine_dagster.runs.active import active_runs, close_dead_run


@dataclass(frozen=True)
class LookWithRuns:
    opened: OpenFlow
    look: Look
    active: list[ActiveRun]

    @cached_property
    def is_busy(self) -> bool:
        """Whether a run is active or about to start. A retry does not count, as it may be a long way off."""
        coming = (
            status.state == "settling" or (status.needs_run and status.cause != "retry")
            for status in self.look.statuses.values()
        )
        return bool(self.active) or (self.look.flow.trigger.starts_itself and any(coming))


class Looker:
    """Looks at one flow at each tick. Every look uses the module as it is on disk at that moment."""

    def __init__(
        self, project: Project, flow: FlowSpec, *, count_queued: bool = True, whole: bool = True
    ) -> None:
        """Unless `whole`, its looks may leave out quiet files.

        Without `count_queued`, only runs that have started claim their files. That suits a caller that cannot
        know that a daemon will ever start the queued ones.
        """
        self._project, self._loaded, self._count_queued, self._whole = project, flow, count_queued, whole
        self._partitions = PartitionSync()

    def look(self, instance: dg.DagsterInstance) -> LookWithRuns:
        """Recover the flow's dead runs, and look at it."""
        opened = self._project.open(self._project.current(self._loaded), instance)
        active, dead = active_runs(instance, opened)
        active = [run for run in active if self._count_queued or run.has_lease]
        recovered: list[str] = []
        look = recover_and_look(
            opened, {key for run in active for key in run.keys}, recovered.append, whole=self._whole
        )
        for run_id in (*dead, *recovered):
            close_dead_run(instance, run_id)
        if recovered:  # This look counted the dead runs' files as running, so it must be made again.
            return self.look(instance)
        return LookWithRuns(opened, look, active)

    def look_and_report(self, instance: dg.DagsterInstance) -> LookWithRuns:
        """Look, and bring the flow's partitions, events and checks in Dagster, and its board, up to date."""
        try:
            seen = self.look(instance)
        except DataEngineError as error:
            self._reporter.report_error(instance, error)
            keep_board_without_a_look(self._loaded.workspace, self._loaded.short_name, error)
            raise
        keep_board(seen.opened, seen.look)
        self._partitions.sync(instance, seen.opened, seen.look)
        self._reporter.report(instance, seen.opened, seen.look, self._partitions.chosen, is_busy=seen.is_busy)
        return seen

    def idle_digest(self, instance: dg.DagsterInstance) -> IdleDigest | None:
        """Give `None` if the flow cannot be opened. `look_and_report` then reports why."""
        try:
            opened = self._project.open(self._project.current(self._loaded), instance)
            return IdleDigest(opened, partial(_last_run_and_wipe, instance, opened))
        except DataEngineError:
            return None

    def has_reported_all(self, seen: LookWithRuns) -> bool:
        return not seen.active and self._partitions.is_synced and self._reporter.is_synced

    @cached_property
    def _reporter(self) -> TickReporter:
        return TickReporter(self._project, self._loaded)


def busy_upstream(project: Project, flow: FlowSpec, instance: dg.DagsterInstance) -> FlowSpec | None:
    """A flow upstream that is still changing what this flow reads, if there is one.

    The outputs of the others are reported, so that in the history they come before what is made from them.
    """
    for other in (*project.catalog.upstream(flow), *project.feeders[flow.id]):
        if (seen := Looker(project, other, whole=False).look(instance)).is_busy:
            return other
        if other.id in project.flows:
            TickReporter(project, other).report_outputs(instance, seen.opened, seen.look)
    return None


def _last_run_and_wipe(instance: dg.DagsterInstance, opened: OpenFlow) -> object:
    run_id = internals.latest_run_id(instance, naming.job_name(opened.id))
    return run_id, opened.history and opened.history.last_wipe(opened.flow)
