"""Reporting from a sensor tick what the ledger knows and Dagster does not.

That is the records which no run has reported, the partitions whose status in Dagster is wrong, the checks on
the whole flow, and the row counts of its tables.
"""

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
    describe_record,
    failure_in,
    has_new_outputs,
)
from data_engine_dagster.reporting.flow_checks import HEALTH_CHECK, Verdict
from data_engine_dagster.reporting.metadata import ROW_COUNT
from data_engine_dagster.reporting.partitions import partition_of, partitions_def
from data_engine_dagster.runs.config import FLOW_TAG

RECHECK_STATUSES_SECONDS = 60
"""How often partition statuses are compared with the ledger. Deleting a run changes them, with no event."""
_BUSY_REPORT_SECONDS = 30
"""How often the flow's checks are reported while its files keep changing state."""
_MOST_SECONDS_PER_TICK = 10
"""A tick stops reporting after this long, since Dagster ends one that takes a minute. The next goes on."""
_FILES_AT_ONCE = 100
_WITH_OUTPUTS = ("done", "archived", "orphaned", "outdated")


class _FileEvent(NamedTuple):
    """A record to report: as a failure, as a materialization, or else as an observation."""

    record: Record
    failure: str | None = None
    is_materialized: bool = False


@dg.job(name="data_engine_report")
def _report_job() -> None:
    """Holds the failures and checks of files that no Dagster run has reported. It executes nothing."""


class TickReporter:
    """Reports one flow. It remembers what it has reported, so that an idle tick makes no query to Dagster."""

    def __init__(self, project: Project, defined: FlowSpec) -> None:
        self._project, self._key = project, project.spec(defined).key
        self._checks = flow_checks.checks_of(project, defined)
        self._recheck_at = self._busy_since = 0.0
        self._failed: set[str] = set()
        self._last_reported: object = None

    def report(
        self,
        instance: dg.DagsterInstance,
        opened: OpenFlow,
        look: Look,
        partitioned: Set[str] | None,
        *,
        is_busy: bool,
    ) -> None:
        """Bring Dagster up to date with the look.

        While the flow `is_busy`, whatever can wait is put off, so that it delays no run. `partitioned` is the
        files that have partitions, or `None` if all do.
        """
        started = time.monotonic()
        deadline = started + _MOST_SECONDS_PER_TICK
        had_unreported = self._report_unreported(instance, opened, deadline)
        self._busy_since = (self._busy_since or started) if is_busy else 0
        if is_busy and started < self._busy_since + _BUSY_REPORT_SECONDS:
            return
        self._busy_since = 0

        failed = (
            {key for key, one in look.statuses.items() if one.state == "failed"}
            if look.counts["failed"]
            else set()
        )
        if not is_busy and (had_unreported or failed != self._failed or started >= self._recheck_at):
            self._last_reported, self._recheck_at = None, 0
            wrong = self._wrong_statuses(instance, look, partitioned)
            if self._correct_statuses(instance, opened, wrong, deadline):
                # A large flow is compared less often, so that comparing takes at most 2% of the time.
                wait = RECHECK_STATUSES_SECONDS * max(1, (time.monotonic() - started) * 50 / 60)
                self._failed, self._recheck_at = failed, time.monotonic() + wait
        self.report_flow(instance, opened, look)

    def report_flow(self, instance: dg.DagsterInstance, opened: OpenFlow, look: Look) -> None:
        """Report the checks on the whole flow and its tables' row counts, if they may have changed."""
        verdicts = {check.name: check.evaluate(look) for check in self._checks}
        current = verdicts, max((record.at for record in look.facts.records.values()), default=0)
        if current != self._last_reported:
            self._report_checks(instance, verdicts)
            self._last_reported = current if self._report_row_counts(instance, opened, look) else None

    @property
    def is_synced(self) -> bool:
        """Whether the last tick left nothing to report."""
        return bool(self._recheck_at and self._last_reported)

    def report_error(self, instance: dg.DagsterInstance, error: Exception) -> None:
        """Fail the health check of a flow that cannot even be looked at."""
        self._last_reported = None
        self._report_checks(instance, {HEALTH_CHECK: flow_checks.verdict_for_error(error)})

    def _report_unreported(self, instance: dg.DagsterInstance, opened: OpenFlow, deadline: float) -> bool:
        """Report the records that no run has reported, and return whether there were any.

        They come from a run that died, from `run_once()` or `restore`, or from a look.
        """
        had_unreported = False
        while records := opened.ledger.unreported(opened.id, _FILES_AT_ONCE):
            if live_leases(opened) or time.monotonic() > deadline:  # A live run reports its own files.
                break
            self._report_files(
                instance,
                opened.flow,
                [_FileEvent(one, failure_in(one), has_new_outputs(one)) for one in records],
            )
            opened.ledger.mark_reported(opened.id, records)
            had_unreported = True
        return had_unreported

    def _correct_statuses(
        self, instance: dg.DagsterInstance, opened: OpenFlow, wrong: list[_FileEvent], deadline: float
    ) -> bool:
        """Report the `wrong` files again, and return whether all of them were reached."""
        for some in chunks(wrong, _FILES_AT_ONCE):
            # A file that has run since the look is skipped, because that run reported something newer.
            now = opened.ledger.records(opened.id, [one.record.key for one in some])
            if live_leases(opened) or time.monotonic() > deadline:
                return False
            unchanged = [
                one for one in some if (last := now.get(one.record.key)) and last.at == one.record.at
            ]
            self._report_files(instance, opened.flow, unchanged)
        return True

    def _wrong_statuses(
        self, instance: dg.DagsterInstance, look: Look, partitioned: Set[str] | None
    ) -> list[_FileEvent]:
        """The files that have failed or have outputs, and whose partitions do not show that in Dagster."""
        wanted: dict[str | None, _FileEvent] = {}
        for key in look.statuses.keys() if partitioned is None else look.statuses.keys() & partitioned:
            status, record = look.statuses[key], look.facts.records.get(key)
            if record and status.noted:
                record = status.noted
            if record and status.state == "failed":
                wanted[partition_of(look.flow, key)] = _FileEvent(record, failure=status.reason)
            elif (
                record
                and record.written_at
                and status.state in _WITH_OUTPUTS
                and not (record.wiped and status.state == "outdated")
            ):
                wanted[partition_of(look.flow, key)] = _FileEvent(record, is_materialized=True)
        if not wanted:
            return []
        if (partitions := partitions_def(look.flow)) is None:
            kind = MATERIALIZATION if wanted[None].is_materialized else OBSERVATION
            return [] if latest_event(instance, self._key, kind) else [wanted[None]]

        keys = [key for key in wanted if key]
        found = instance.get_status_by_partition(self._key, keys, partitions) or {}
        statuses = {key: status.value for key, status in found.items() if status}
        materialized = internals.latest_event_ids(instance, self._key, MATERIALIZATION)
        observed = (
            internals.latest_event_ids(instance, self._key, OBSERVATION) if look.counts["failed"] else {}
        )

        def is_right(key: str) -> bool:
            expected, events = (
                ("MATERIALIZED", materialized) if wanted[key].is_materialized else ("FAILED", observed)
            )
            return statuses.get(key) == "IN_PROGRESS" or (statuses.get(key) == expected and key in events)

        return [wanted[key] for key in keys if not is_right(key)]

    def _report_files(
        self, instance: dg.DagsterInstance, flow: FlowSpec, files: Sequence[_FileEvent]
    ) -> None:
        events, checks = FlowEvents(self._project, flow), {}
        with internals.events_in_bulk(instance):
            for record, failure, is_materialized in files:
                if is_materialized:
                    for event in events.materializations(record, None):
                        instance.report_runless_asset_event(event)
                    checks[partition_of(flow, record.key)] = file_checks.problems_of_outputs(
                        flow, record, None
                    )
                elif not failure:
                    instance.report_runless_asset_event(events.observation(record, describe_record(record)))
            evaluations = list(file_checks.evaluations(instance, self._key, checks))
            if (failures := [one for one in files if one.failure]) or evaluations:
                _report_in_a_run(instance, events, failures, evaluations)

    def _report_checks(self, instance: dg.DagsterInstance, verdicts: Mapping[str, Verdict]) -> None:
        """Report each check whose verdict has changed, or whose asset has been materialized since.

        The UI shows a check as not evaluated unless it names the latest materialization.
        """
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
            if _comparable(stored.get(evaluation.asset_check_key)) != _comparable(evaluation):
                instance.report_runless_asset_event(evaluation)

    def _report_row_counts(self, instance: dg.DagsterInstance, opened: OpenFlow, look: Look) -> bool:
        """Observe the total row count of each table that is written file by file.

        Returns False if a table could not be reached.
        """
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
    failures: Sequence[_FileEvent],
    evaluations: Sequence[dg.AssetCheckEvaluation],
) -> None:
    """Report failures and checks in a run that is recorded for the purpose.

    Only a failed run can mark a partition as failed. And outside a run, Dagster stores only one evaluation of
    a check for each partition, ever.
    """
    flow = events.flow
    message = naming.printable("\n".join(one.failure or "" for one in failures))
    with internals.recorded_run(instance, _report_job, {FLOW_TAG: flow.id}, message or None) as run:
        for evaluation in evaluations:
            internals.report_in_run(instance, run, evaluation)
        for record, failure, _ in failures:
            internals.report_in_run(instance, run, events.observation(record, failure or ""))
            events.report_planned(instance, run, record, assets_in_order(flow))


def _comparable(one: dg.AssetCheckEvaluation | None) -> object:
    return one and (one.passed, one.severity, one.description, one.metadata, one.target_materialization_data)
