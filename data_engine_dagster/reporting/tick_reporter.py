"""Telling Dagster, from outside any run, what the ledger knows and Dagster does not."""

import time
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

import dagster as dg

from data_engine.errors import UnavailableError
from data_engine.model.records import Record
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import WriteTable
from data_engine.runtime.lease import live_leases
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine_dagster import internals, naming
from data_engine_dagster.history import MATERIALIZATION, OBSERVATION, chunks, latest_event
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import file_checks, flow_checks
from data_engine_dagster.reporting.events import (
    FlowEvents,
    assets_in_order,
    describe,
    failure_in,
    has_new_outputs,
)
from data_engine_dagster.reporting.flow_checks import HEALTH_CHECK, Verdict
from data_engine_dagster.reporting.metadata import ROW_COUNT
from data_engine_dagster.reporting.partitions import partition_of, partitions_def
from data_engine_dagster.runs.config import FLOW_TAG

TRUST_SECONDS = 60
"""How long Dagster is taken to remember what it was told. Nothing announces that a run was deleted."""
BUSY_SECONDS = 30
"""How often the flow's checks are told while its files keep changing state."""
SECONDS_A_TICK = 10
"""After this long a tick stops telling, since Dagster ends one that takes a minute. The next goes on."""
_FILES_AT_ONCE = 100
_WITH_OUTPUTS = ("done", "archived", "orphaned", "outdated")


class News(NamedTuple):
    record: Record
    failure: str | None = None
    is_made: bool = False


@dg.job(name="data_engine_report")
def _report() -> None:
    """Holds the failures and checks of files that no Dagster run has told of. It executes nothing."""


class TickReporter:
    """It remembers what it has told, so that a tick at which nothing changed asks Dagster nothing."""

    def __init__(self, project: Project, loaded: FlowSpec) -> None:
        self._project, self._key = project, project.spec(loaded).key
        self._checks = flow_checks.checks_of(project, loaded)
        self._trusted_until = self._busy_since = 0.0
        self._failed: set[str] = set()
        self._told: object = None

    def report(
        self,
        instance: dg.DagsterInstance,
        opened: OpenFlow,
        look: Look,
        shown: Set[str] | None,
        *,
        is_busy: bool,
    ) -> None:
        """While the flow `is_busy`, all that can wait does, so that it delays no run.

        `shown` are the files that have partitions, if not all do.
        """
        started = time.monotonic()
        deadline = started + SECONDS_A_TICK
        had_news = self._report_outbox(instance, opened, deadline)
        self._busy_since = (self._busy_since or started) if is_busy else 0
        if is_busy and started < self._busy_since + BUSY_SECONDS:
            return
        self._busy_since = 0

        failed = (
            {key for key, one in look.statuses.items() if one.state == "failed"}
            if look.counts["failed"]
            else set()
        )
        if not is_busy and (had_news or failed != self._failed or started >= self._trusted_until):
            self._told, self._trusted_until = None, 0
            if self._mend_colours(instance, opened, self._wrongly_shown(instance, look, shown), deadline):
                # However many files there are, this takes no more than a fiftieth of the time.
                rest = TRUST_SECONDS * max(1, (time.monotonic() - started) * 50 / 60)
                self._failed, self._trusted_until = failed, time.monotonic() + rest
        self.report_flow(instance, opened, look)

    def report_flow(self, instance: dg.DagsterInstance, opened: OpenFlow, look: Look) -> None:
        """The checks on the whole flow and its tables' row counts, if they have changed."""
        verdicts = {check.name: check.evaluate(look) for check in self._checks}
        picture = verdicts, max((record.at for record in look.facts.records.values()), default=0)
        if picture != self._told:
            self._report_checks(instance, verdicts)
            self._told = picture if self._report_row_counts(instance, opened, look) else None

    @property
    def is_in_step(self) -> bool:
        return bool(self._trusted_until and self._told)

    def report_error(self, instance: dg.DagsterInstance, error: Exception) -> None:
        """For a flow that cannot even be looked at."""
        self._told = None
        self._report_checks(instance, {HEALTH_CHECK: flow_checks.cannot_look(error)})

    def _report_outbox(self, instance: dg.DagsterInstance, opened: OpenFlow, deadline: float) -> bool:
        """The news that no run has told: that of a dead run, `run_once()`, `restore`, or the look itself."""
        had_news = False
        while records := opened.ledger.unreported(opened.id, _FILES_AT_ONCE):
            if live_leases(opened) or time.monotonic() > deadline:  # A live run tells its own.
                break
            self._tell(
                instance, opened.flow, [News(one, failure_in(one), has_new_outputs(one)) for one in records]
            )
            opened.ledger.mark_reported(opened.id, records)
            had_news = True
        return had_news

    def _mend_colours(
        self, instance: dg.DagsterInstance, opened: OpenFlow, wrong: list[News], deadline: float
    ) -> bool:
        """Tell again each file whose colour in Dagster is not the ledger's. Gives whether all were."""
        for some in chunks(wrong, _FILES_AT_ONCE):
            # A run that has come since the look knows better than the look does.
            now = opened.ledger.records(opened.id, [news.record.key for news in some])
            if live_leases(opened) or time.monotonic() > deadline:
                return False
            unchanged = [
                one for one in some if (last := now.get(one.record.key)) and last.at == one.record.at
            ]
            self._tell(instance, opened.flow, unchanged)
        return True

    def _wrongly_shown(self, instance: dg.DagsterInstance, look: Look, shown: Set[str] | None) -> list[News]:
        wanted: dict[str | None, News] = {}
        for key in look.statuses.keys() if shown is None else look.statuses.keys() & shown:
            status, record = look.statuses[key], look.facts.records.get(key)
            if record and status.noted:
                record = status.noted
            if record and status.state == "failed":
                wanted[partition_of(look.flow, key)] = News(record, failure=status.reason)
            elif (
                record
                and record.written_at
                and status.state in _WITH_OUTPUTS
                and not (record.wiped and status.state == "outdated")
            ):
                wanted[partition_of(look.flow, key)] = News(record, is_made=True)
        if not wanted:
            return []
        if (partitions := partitions_def(look.flow)) is None:
            kind = MATERIALIZATION if wanted[None].is_made else OBSERVATION
            return [] if latest_event(instance, self._key, kind) else [wanted[None]]

        keys = [key for key in wanted if key]
        found = instance.get_status_by_partition(self._key, keys, partitions) or {}
        colours = {key: status.value for key, status in found.items() if status}
        made = internals.latest_event_ids(instance, self._key, MATERIALIZATION)
        explained = (
            internals.latest_event_ids(instance, self._key, OBSERVATION) if look.counts["failed"] else {}
        )

        def is_right(key: str) -> bool:
            colour, events = ("MATERIALIZED", made) if wanted[key].is_made else ("FAILED", explained)
            return colours.get(key) == "IN_PROGRESS" or (colours.get(key) == colour and key in events)

        return [wanted[key] for key in keys if not is_right(key)]

    def _tell(self, instance: dg.DagsterInstance, flow: FlowSpec, news: Sequence[News]) -> None:
        events, checks = FlowEvents(self._project, flow), {}
        with internals.events_in_bulk(instance):
            for record, failure, is_made in news:
                if is_made:
                    for event in events.materializations(record, None):
                        instance.report_runless_asset_event(event)
                    checks[partition_of(flow, record.key)] = file_checks.problems_of_outputs(
                        flow, record, None
                    )
                elif not failure:
                    instance.report_runless_asset_event(events.observation(record, describe(record)))
            evaluations = list(file_checks.evaluations(instance, self._key, checks))
            if (failures := [one for one in news if one.failure]) or evaluations:
                _report_in_a_run(instance, events, failures, evaluations)

    def _report_checks(self, instance: dg.DagsterInstance, verdicts: Mapping[str, Verdict]) -> None:
        """A check is told again after each materialization too, or the UI would show it as not evaluated."""
        stored = internals.latest_evaluations(
            instance, [dg.AssetCheckKey(self._key, name) for name in verdicts]
        )
        target = internals.check_target(latest_event(instance, self._key, MATERIALIZATION))
        for name, verdict in verdicts.items():
            evaluation = dg.AssetCheckEvaluation(
                asset_key=self._key,
                check_name=name,
                passed=verdict.passed,
                description=verdict.markdown,
                metadata=verdict.metadata,
                severity=verdict.severity,
                target_materialization_data=target,
            )
            if _gist(stored.get(evaluation.asset_check_key)) != _gist(evaluation):
                instance.report_runless_asset_event(evaluation)

    def _report_row_counts(self, instance: dg.DagsterInstance, opened: OpenFlow, look: Look) -> bool:
        """A table that is written file by file has its whole count observed. Gives whether each could be."""
        flow = opened.flow
        tables = [name for name, step in flow.outputs.items() if isinstance(step, WriteTable)]
        for name in tables if flow.places.per_file and not look.paused else ():
            try:
                count = opened.destination(flow.locations[name]).row_count(opened.stored_name(name, ""))
            except UnavailableError:
                return False
            key, value = self._project.spec(flow, name).key, dg.MetadataValue.int(count)
            last = latest_event(instance, key, OBSERVATION)
            if not (
                last and last.asset_observation and last.asset_observation.metadata.get(ROW_COUNT) == value
            ):
                instance.report_runless_asset_event(dg.AssetObservation(key, metadata={ROW_COUNT: value}))
        return True


def _report_in_a_run(
    instance: dg.DagsterInstance,
    events: FlowEvents,
    failures: Sequence[News],
    evaluations: Sequence[dg.AssetCheckEvaluation],
) -> None:
    """A run is recorded for these. Only a failed run can turn a partition red, and outside a run Dagster
    stores just one evaluation of a check for each partition, ever."""
    flow = events.flow
    message = naming.printable("\n".join(one.failure or "" for one in failures))
    with internals.recorded_run(instance, _report, {FLOW_TAG: flow.id}, message or None) as run:
        for evaluation in evaluations:
            internals.report_in_run(instance, run, evaluation)
        for record, failure, _ in failures:
            internals.report_in_run(instance, run, events.observation(record, failure or ""))
            for output in assets_in_order(flow):
                partition = partition_of(flow, record.key)
                internals.report_planned(
                    instance, run, naming.op_name(flow.id), events.key(output), partition
                )


def _gist(one: dg.AssetCheckEvaluation | None) -> object:
    return one and (one.passed, one.severity, one.description, one.metadata, one.target_materialization_data)
