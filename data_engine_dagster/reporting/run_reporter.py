"""Reporting a run's outcomes as Dagster events, from inside its op. Each is in the ledger already."""

import traceback
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import dagster as dg

from data_engine.errors import DataEngineError
from data_engine.runtime.running.outcome import WITH_ROWS, Outcome
from data_engine_dagster import internals, naming
from data_engine_dagster.outputs import assets_of_op
from data_engine_dagster.reporting import file_checks, partitions
from data_engine_dagster.reporting.events import FlowEvents, describe
from data_engine_dagster.reporting.metadata import Metadata, report_metadata
from data_engine_dagster.reporting.partitions import partition_of

_MOST_FAILURES_SHOWN = 20
_FILES_PER_FLUSH = 200


class RunScope(NamedTuple):
    """What Dagster expects of the run."""

    outputs: list[str]
    """The selected outputs, in the order that the definitions have them."""
    planned: set[str]
    """The files of the run's partition keys. Dagster does not know of files that only the config names."""
    is_steps_alone: bool
    """Only stored steps are selected, so the run writes no declared output."""
    yields_results: bool
    """The run's files are exactly the planned ones, so the op can yield a `MaterializeResult` for each asset.

    Only a result starts downstream steps, and it covers all the run's partitions. Successes are therefore
    deferred until the run ends, and become plain materializations if any file has failed.
    """
    is_forced: bool


class RunReporter:
    """Turns outcomes into the events that the op yields. Call `report`, `finish` and `raise_failures`."""

    def __init__(self, context: dg.AssetExecutionContext, events: FlowEvents, scope: RunScope) -> None:
        self._context, self._flow = context, events.flow
        self._events, self._scope = events, scope
        self._outputs = scope.outputs if scope.is_steps_alone else assets_of_op(self._flow)
        self._deferred: dict[str, Outcome] = {}
        self._checks: dict[str | None, file_checks.Problems] = {}
        self._reported: list[Outcome] = []
        self._without_partition: set[str] = set()
        self._failures: dict[str, str] = {}
        """The reason for each failed file. Only the first few files keep theirs, and the rest are empty."""
        self._first_cause: BaseException | None = None

    def report(self, outcomes: Iterable[Outcome]) -> Iterator[Any]:
        with internals.events_in_bulk(self._context.instance):
            for outcome in outcomes:
                yield from self._report_one(outcome)
        if len(self._reported) >= _FILES_PER_FLUSH:
            yield from self._flush()

    def _report_one(self, outcome: Outcome) -> Iterator[Any]:
        if outcome.report:
            name = outcome.key or self._flow.short_name
            for notice in outcome.report.notices:
                self._context.log.info(f"{name}: {notice}")
            for warning in outcome.report.warnings:
                self._context.log.warning(f"{name}: {warning}")
        # A file that changed during the run has another outcome, which replaces its earlier one.
        self._failures.pop(outcome.key, None)
        self._without_partition.discard(outcome.key)
        if earlier := self._deferred.get(outcome.key):
            if outcome.state == "archived" and not (outcome.report or outcome.error):
                # The file has only been archived since it succeeded, so one event can report both.
                self._deferred[outcome.key] = replace(earlier, file=outcome.file, state=outcome.state)
                return
            yield from self._materialize(self._deferred.pop(outcome.key))
        if reason := self._failure_of(outcome):
            yield from self._report_failure(outcome, reason)
        elif not self._is_materialized(outcome):
            yield from self._observe(outcome)
        elif self._scope.yields_results and outcome.key in self._scope.planned:
            self._deferred[outcome.key] = outcome
        else:
            yield from self._materialize(outcome)

    def finish(self) -> Iterator[Any]:
        deferred = list(self._deferred.values())
        with internals.events_in_bulk(self._context.instance):
            if deferred and len(deferred) == len(self._scope.planned) and not self._failures:
                yield from self._results(deferred)
            else:
                for outcome in deferred:
                    yield from self._materialize(outcome)
        yield from self._flush()
        partitions.unregister(self._context.instance, self._flow, self._without_partition)

    def raise_failures(self, file_count: int) -> None:
        """Fail the run if any file failed, since that is what marks those files' partitions as failed."""
        if failed := len(self._failures):
            heading = [f"{failed} of {max(file_count, failed)} files failed:"] if file_count > 1 else []
            reasons = [reason for reason in self._failures.values() if reason]
            more = [f"And {failed - len(reasons)} more."] if failed > len(reasons) else []
            description = naming.printable("\n".join([*heading, *reasons, *more]))
            raise dg.Failure(description, allow_retries=False) from self._first_cause

    def _failure_of(self, outcome: Outcome) -> str | None:
        if outcome.error or self._scope.is_steps_alone:
            return str(outcome.error) if outcome.error else None
        return outcome.reason if outcome.state == "failed" else None

    def _is_materialized(self, outcome: Outcome) -> bool:
        if self._scope.is_steps_alone:
            return outcome.report is not None
        # A forced file that did not run, such as an orphan, is materialized from the ledger. A backfill would
        # fail otherwise.
        is_expected = self._scope.is_forced and outcome.key in self._scope.planned
        return outcome.has_new_rows or (is_expected and outcome.state in WITH_ROWS)

    def _report_failure(self, outcome: Outcome, reason: str) -> Iterator[Any]:
        context = self._context
        is_shown = len(self._failures) < _MOST_FAILURES_SHOWN
        self._failures[outcome.key] = reason if is_shown else ""
        # A `DataEngineError` explains itself. Any other error needs its traceback, which leads to the step.
        cause = outcome.error.__cause__ if outcome.error else None
        if is_shown and cause and not isinstance(cause, DataEngineError):
            if self._first_cause:
                context.log.error(f"{reason}\n\n{''.join(traceback.format_exception(cause))}")
            self._first_cause = self._first_cause or cause
        partition = partition_of(self._flow, outcome.key)
        if not self._scope.is_steps_alone:
            yield self._events.observation(outcome, reason)
        if partition and outcome.key not in self._scope.planned:
            self._events.report_planned(context.instance, context.run, outcome.key, self._outputs)
        self._checks[partition] = file_checks.problems_of_steps(self._flow, outcome.report)
        self._reported.append(outcome)

    def _observe(self, outcome: Outcome) -> Iterator[Any]:
        """Report a change that neither wrote outputs nor failed, such as a file's removal."""
        if not partitions.has_partition(outcome.state, outcome.file):
            self._without_partition.add(outcome.key)
        if outcome.is_news and not self._scope.is_steps_alone:
            yield self._events.observation(outcome, describe(outcome))
            self._reported.append(outcome)

    def _materialize(self, outcome: Outcome) -> Iterator[Any]:
        if self._scope.is_steps_alone:
            for output in self._outputs:
                event = self._events.materialization(output, outcome)
                yield event.with_metadata(self._metadata(output, outcome))
        else:
            yield from self._events.materializations(outcome)
        self._add_success(outcome)

    def _results(self, deferred: list[Outcome]) -> Iterator[Any]:
        """One `MaterializeResult` for each selected asset, covering all of the run's partitions.

        If the flow has been edited since the definitions were loaded, it may have new outputs, which get
        plain materializations. It may also have lost some, which get nothing.
        """
        selected = [output for output in self._scope.outputs if output in self._outputs]
        for output in (output for output in self._outputs if output not in selected):
            yield from (self._events.materialization(output, one) for one in deferred)
        for output in selected:
            key = self._events.key(output)
            for outcome in deferred:
                partition = partition_of(self._flow, outcome.key)
                self._context.add_asset_metadata(self._metadata(output, outcome), key, partition)
            # One result covers all the partitions, so with several, each run counts as new data.
            is_one = len(deferred) == 1 and not self._scope.is_steps_alone
            content = self._events.data_version(output, deferred[0]) if is_one else None
            yield dg.MaterializeResult(
                asset_key=key, data_version=dg.DataVersion(content or self._context.run.run_id)
            )
        for outcome in deferred:
            self._add_success(outcome)

    def _metadata(self, output: str, outcome: Outcome) -> Metadata:
        """When stored steps run alone, their assets show the report that the main asset otherwise would."""
        own = self._events.metadata(output, outcome)
        return report_metadata(outcome.report) | own if self._scope.is_steps_alone and outcome.report else own

    def _add_success(self, outcome: Outcome) -> None:
        report = outcome.report
        self._checks[partition_of(self._flow, outcome.key)] = (
            file_checks.problems_of_steps(self._flow, report)
            if self._scope.is_steps_alone
            else file_checks.problems_of_outputs(self._flow, outcome.file, report)
        )
        self._reported.append(outcome)

    def _flush(self) -> Iterator[Any]:
        """Report the checks of the files so far, and mark those files as reported in the ledger.

        Dagster stores each event before it asks the op for the next, so their other events are stored by now.
        """
        yield from file_checks.evaluations(self._context.instance, self._events.key(), self._checks)
        self._events.mark_told(() if self._scope.is_steps_alone else self._reported)
        self._checks, self._reported = {}, []
