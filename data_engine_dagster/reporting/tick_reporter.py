"""Reporting from a sensor tick what the ledger knows and Dagster does not.

That is the outcomes which no run has reported, the partitions whose status in Dagster is wrong, the checks on
the whole flow, and its whole outputs.
"""

import time
from collections.abc import Mapping, Sequence, Set

import dagster as dg

from data_engine.errors import DataEngineError
from data_engine.ledger.rows import chunks
from data_engine.model.spec import FlowSpec
from data_engine.runtime.lease import live_leases
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.quiet.keeping import told_of
from data_engine.runtime.running.outcome import Outcome, news_in
from data_engine.runtime.tick import store_notes
from data_engine_dagster import internals, naming
from data_engine_dagster.history import MATERIALIZATION, latest_event
from data_engine_dagster.outputs import assets_of_op
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import file_checks, flow_checks, whole_outputs
from data_engine_dagster.reporting.events import FlowEvents, describe
from data_engine_dagster.reporting.flow_checks import HEALTH_CHECK, TROUBLE_NOTE, FlowCheck, Verdict
from data_engine_dagster.reporting.partitions import partition_of
from data_engine_dagster.reporting.statuses import wrongly_shown
from data_engine_dagster.runs.config import FLOW_TAG, labels

RECHECK_STATUSES_SECONDS = 60
"""How often partition statuses are compared with the ledger. Deleting a run changes them, with no event."""
_BUSY_REPORT_SECONDS = 30
"""How often the flow's checks are reported while its files keep changing state."""
LONGEST_BURST_SECONDS = 300
"""A flow that never comes to rest has its whole outputs reported this often."""
_MOST_SECONDS_PER_TICK = 10
"""A tick stops reporting after this long, since Dagster ends one that takes a minute. The next goes on."""
_FILES_AT_ONCE = 100


@dg.job(name="data_engine_report")
def report_job() -> None:
    """Holds the failures and checks of files that no Dagster run has reported. It executes nothing."""


class TickReporter:
    """Reports one flow. It remembers what it has reported, so that an idle tick asks Dagster little."""

    def __init__(self, project: Project, defined: FlowSpec) -> None:
        self._project, self._key = project, project.spec(defined).key
        self._checks = flow_checks.checks_of(project, defined)
        self._recheck_at = self._busy_since = 0.0
        self._failed: set[str] = set()
        self._last_reported: object = None
        self._last_contents: object = None
        self._has_news = False
        self._from_the_store: dict[str, tuple[int, Verdict]] = {}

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
        news = _news(opened, look)
        self._has_news = not self._report_all(instance, opened, news, deadline)
        is_output_due = _has_burst_ended(opened, is_busy=is_busy)
        self._busy_since = (self._busy_since or started) if is_busy else 0
        if not is_output_due and started < self._busy_since + _BUSY_REPORT_SECONDS:
            return
        self._busy_since = 0

        failed = {key for key, one in look.statuses.items() if one.state == "failed"}
        if not is_busy and (news or failed != self._failed or started >= self._recheck_at):
            self._last_reported, self._last_contents, self._recheck_at = None, None, 0
            wrong = wrongly_shown(instance, self._key, opened, look, partitioned)
            if self._report_all(instance, opened, wrong, deadline):
                # A large flow is compared less often, so that comparing takes at most 2% of the time.
                wait = RECHECK_STATUSES_SECONDS * max(1, (time.monotonic() - started) * 50 / 60)
                self._failed, self._recheck_at = failed, time.monotonic() + wait
        if is_output_due:
            self.report_outputs(instance, opened, look)
        self.report_checks(instance, opened, look)

    def report_outputs(self, instance: dg.DagsterInstance, opened: OpenFlow, look: Look) -> None:
        """Materialize the whole outputs that have changed."""
        contents = whole_outputs.contents_of(look)
        current = contents, look.facts.wiped_at
        if current != self._last_contents:
            whole_outputs.report_changed(instance, self._project, opened, contents)
            self._last_contents = current

    def report_checks(self, instance: dg.DagsterInstance, opened: OpenFlow, look: Look) -> None:
        """Report the checks on the whole flow, if they may have changed."""
        sequence, trouble = opened.ledger.sequence(opened.id), look.paused or next(iter(look.doubts), None)
        store_notes(opened, opened.notes(), {TROUBLE_NOTE: trouble})
        verdicts = {check.name: self._verdict(check, look, opened, sequence) for check in self._checks}
        if (verdicts, sequence) != self._last_reported:
            report_checks(instance, self._key, verdicts)
            self._last_reported = verdicts, sequence

    def _verdict(self, check: FlowCheck, look: Look, opened: OpenFlow, sequence: int) -> Verdict:
        if (known := self._from_the_store.get(check.name)) and known[0] == sequence:
            return known[1]
        try:
            verdict = check.evaluate(look, opened)
        except DataEngineError as error:  # The store or a flow upstream is away, which must not end the tick.
            return Verdict(False, f"This cannot be checked now. {error}")
        if check.reads_the_store:
            self._from_the_store[check.name] = sequence, verdict
        return verdict

    @property
    def is_synced(self) -> bool:
        """Whether the last tick left nothing to report."""
        return bool(self._recheck_at and self._last_reported) and not self._has_news

    def report_error(self, instance: dg.DagsterInstance, error: Exception) -> None:
        """Fail the health check of a flow that cannot even be looked at."""
        self._last_reported = None
        report_checks(instance, self._key, {HEALTH_CHECK: flow_checks.verdict_for_error(error)})

    def _report_all(
        self, instance: dg.DagsterInstance, opened: OpenFlow, outcomes: list[Outcome], deadline: float
    ) -> bool:
        """Report what no run has, such as the work of `restore`, and return whether all of it was reached."""
        for some in chunks(outcomes, _FILES_AT_ONCE):
            if live_leases(opened) or time.monotonic() > deadline:  # A live run reports its own files.
                return False
            # A file that has run since the look is skipped, because that run reported something newer.
            now = opened.files()
            unchanged = [one for one in some if now.get(one.key) == one.file]
            self._report_files(instance, FlowEvents(self._project, opened), unchanged)
        return True

    def _report_files(
        self, instance: dg.DagsterInstance, events: FlowEvents, outcomes: Sequence[Outcome]
    ) -> None:
        flow, checks = events.flow, {}
        with internals.events_in_bulk(instance):
            for outcome in outcomes:
                if outcome.has_new_rows:
                    for event in events.materializations(outcome):
                        instance.report_runless_asset_event(event)
                    problems = file_checks.problems_of_outputs(flow, outcome.file, None)
                    checks[partition_of(flow, outcome.key)] = problems
                elif outcome.state != "failed":
                    instance.report_runless_asset_event(events.observation(outcome, describe(outcome)))
            evaluations = list(file_checks.evaluations(instance, self._key, checks))
            if (failures := [one for one in outcomes if one.state == "failed"]) or evaluations:
                _report_in_a_run(instance, events, failures, evaluations)
        events.mark_told(outcomes)


def report_checks(instance: dg.DagsterInstance, key: dg.AssetKey, verdicts: Mapping[str, Verdict]) -> None:
    """Report each check whose verdict has changed, or whose asset has been materialized since.

    The UI shows a check as not evaluated unless it names the latest materialization.
    """
    target = internals.check_target(latest_event(instance, key, MATERIALIZATION))
    for name, verdict in verdicts.items():
        evaluation = dg.AssetCheckEvaluation(
            asset_key=key,
            check_name=name,
            passed=verdict.passed,
            description=verdict.markdown,
            metadata=verdict.metadata,
            severity=verdict.severity,
            target_materialization_data=target,
        )
        shown = internals.shown_evaluation(instance, evaluation.asset_check_key)
        if _comparable(shown) != _comparable(evaluation):
            instance.report_runless_asset_event(evaluation)


def _news(opened: OpenFlow, look: Look) -> list[Outcome]:
    """What has become of files since Dagster was last told."""
    if not look.found:
        return []
    told = told_of(opened, look)
    return list(news_in(sorted({*look.statuses, *told}), look.statuses, look.facts, told))


def _has_burst_ended(opened: OpenFlow, *, is_busy: bool) -> bool:
    """The ledger has the time at which a burst began, as Dagster may restart a code server every minute."""
    notes, now = opened.notes(), time.time()
    since = notes.get("burst") or now
    has_ended = not is_busy or now >= since + LONGEST_BURST_SECONDS
    store_notes(opened, notes, {"burst": None if has_ended else since})
    return has_ended


def _report_in_a_run(
    instance: dg.DagsterInstance,
    events: FlowEvents,
    failures: Sequence[Outcome],
    evaluations: Sequence[dg.AssetCheckEvaluation],
) -> None:
    """Report failures and checks in a run that is recorded for the purpose.

    Only a failed run can mark a partition as failed. And outside a run, Dagster stores only one evaluation of
    a check for each partition, ever.
    """
    flow = events.flow
    message = naming.printable("\n".join(one.reason for one in failures))
    tags = {FLOW_TAG: flow.id, **labels(flow, [one.key for one in failures])}
    with internals.recorded_run(instance, report_job, tags, message or None) as run:
        for evaluation in evaluations:
            internals.report_in_run(instance, run, evaluation)
        for outcome in failures:
            internals.report_in_run(instance, run, events.observation(outcome, outcome.reason))
            events.report_planned(instance, run, outcome.key, assets_of_op(flow))


def _comparable(one: dg.AssetCheckEvaluation | None) -> object:
    return one and (one.passed, one.severity, one.description, one.metadata, one.target_materialization_data)
