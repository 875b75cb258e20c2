"""Dagster's event log as the ledger: the only record of what has been done."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import dagster as dg

from data_engine.authoring.flow import Flow
from data_engine.execution.report import Outcome, Report
from data_engine.tracking.records import DeadRun, Record
from data_engine_dagster.events import events_for
from data_engine_dagster.project import Project
from data_engine_dagster.runs import close_dead_run


@dataclass(frozen=True)
class EventLogLedger:
    project: Project
    instance: dg.DagsterInstance
    run_id: str | None = None
    """The run that is asking, if one is."""

    def records(self, flow: Flow, keys: Collection[str] | None = None) -> Mapping[str, Record]:
        return self.project.history(flow).records(self.instance, flow.id, flow.places.per_file, keys)

    def adopt(self, flow: Flow, run: DeadRun) -> bool:
        dead = self.instance.get_run_by_id(run.run_id)
        if dead is None:  # from `run_once()`, or from a history that is not this one
            return True
        cancelled = dead.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)
        cut_short = f"its run {'was cancelled' if cancelled else 'died'}"
        known = self.records(
            flow, [*run.unstarted, *(record.key for record in (*run.finished, *run.in_flight))]
        )
        news = list(run.finished)
        for record in run.in_flight:
            if cancelled:
                record = replace(
                    record, outcome="interrupted", reason=cut_short, attempts=record.attempts - 1
                )
            news.append(record)
        for key in run.unstarted:
            last = known.get(key) or Record(key=key, outcome="interrupted", at=0)
            news.append(
                replace(last, outcome="interrupted", at=time.time(), reason=cut_short, inputs=run.inputs)
            )
        for record in news:
            if (last_known := known.get(record.key)) is None or last_known.at < record.at:
                ran = record.outcome == "done" and (
                    not last_known or last_known.written_at != record.written_at
                )
                for event in events_for(self.project, flow, Outcome(record, Report() if ran else None)):
                    self.instance.report_runless_asset_event(event)
        if run.run_id != self.run_id:
            close_dead_run(self.instance, dead)
        return True
