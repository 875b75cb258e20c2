"""Telling Dagster a run's outcomes, from inside its op. Each is in the ledger before it is told."""

import traceback
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import dagster as dg

from data_engine.errors import DataEngineError
from data_engine.model.records import Record
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.running.outcome import Outcome
from data_engine_dagster import internals, naming
from data_engine_dagster.reporting import file_checks, partitions
from data_engine_dagster.reporting.events import (
    FlowEvents,
    assets_in_order,
    describe,
    failure_in,
    has_new_outputs,
)
from data_engine_dagster.reporting.metadata import Metadata, report_metadata
from data_engine_dagster.reporting.partitions import partition_of

FAILURES_SHOWN = 20
_FILES_A_FLUSH = 200


class RunScope(NamedTuple):
    """What Dagster expects of the run."""

    outputs: list[str]
    """The selected ones, in the order of the loaded definitions."""
    planned: set[str]
    """The files that Dagster takes the run to be for. It knows nothing of those in the run's config."""
    is_steps_alone: bool
    as_results: bool
    """The run's files are just the planned ones. Their successes then wait until all are in, since Dagster
    takes one result for all partitions, and only a result starts the steps downstream."""
    is_forced: bool


class RunReporter:
    def __init__(
        self, context: dg.AssetExecutionContext, opened: OpenFlow, events: FlowEvents, scope: RunScope
    ) -> None:
        self._context, self._opened, self._flow = context, opened, opened.flow
        self._events, self._scope = events, scope
        self._outputs = scope.outputs if scope.is_steps_alone else assets_in_order(self._flow)
        self._held: dict[str, Outcome] = {}
        self._checks: dict[str | None, file_checks.Problems] = {}
        self._told: list[Record] = []
        self._without_partition: set[str] = set()
        self._failures: dict[str, str] = {}
        """By file, the reason. Only the first few are kept, and the rest are empty."""
        self._first_cause: BaseException | None = None

    def tell(self, outcomes: Iterable[Outcome]) -> Iterator[Any]:
        with internals.events_in_bulk(self._context.instance):
            for outcome in outcomes:
                yield from self._tell_one(outcome)
        if len(self._told) >= _FILES_A_FLUSH:
            yield from self._flush()

    def _tell_one(self, outcome: Outcome) -> Iterator[Any]:
        record = outcome.record
        for notice in outcome.report.notices if outcome.report else ():
            self._context.log.info(f"{record.key or self._flow.short_name}: {notice}")
        for warning in outcome.report.warnings if outcome.report else ():
            self._context.log.warning(f"{record.key or self._flow.short_name}: {warning}")
        # A file that changed under the run comes again, and its latest outcome is the one that counts.
        self._failures.pop(record.key, None)
        self._without_partition.discard(record.key)
        if earlier := self._held.get(record.key):
            if record.archived and not (outcome.report or outcome.error):
                # It has only been moved to the archive since, and its one event can say that too.
                self._held[record.key] = replace(earlier, record=record)
                return
            yield from self._made(self._held.pop(record.key))
        if reason := self._failure_of(outcome):
            yield from self._failed(outcome, reason)
        elif not self._is_made(outcome):
            yield from self._noted(outcome)
        elif self._scope.as_results and record.key in self._scope.planned:
            self._held[record.key] = outcome
        else:
            yield from self._made(outcome)

    def conclude(self) -> Iterator[Any]:
        held = list(self._held.values())
        with internals.events_in_bulk(self._context.instance):
            if held and len(held) == len(self._scope.planned) and not self._failures:
                yield from self._results(held)
            else:
                for outcome in held:
                    yield from self._made(outcome)
        yield from self._flush()
        partitions.unregister(self._context.instance, self._flow, self._without_partition)

    def raise_failures(self, asked: int) -> None:
        """The run's failure is what turns its failed files red."""
        if failed := len(self._failures):
            heading = [f"{failed} of {max(asked, failed)} files failed:"] if asked > 1 else []
            reasons = [reason for reason in self._failures.values() if reason]
            more = [f"And {failed - len(reasons)} more."] if failed > len(reasons) else []
            description = naming.printable("\n".join([*heading, *reasons, *more]))
            raise dg.Failure(description, allow_retries=False) from self._first_cause

    def _failure_of(self, outcome: Outcome) -> str | None:
        record, scope = outcome.record, self._scope
        if outcome.error or scope.is_steps_alone:
            return str(outcome.error) if outcome.error else None
        if record.outcome == "interrupted" and scope.is_forced and record.key in scope.planned:
            return record.reason
        # A failed file that was only touched counts if it is planned: the run's success would clear its red.
        return failure_in(record) if outcome.is_news or record.key in scope.planned else None

    def _is_made(self, outcome: Outcome) -> bool:
        record = outcome.record
        if self._scope.is_steps_alone:
            return outcome.report is not None
        if outcome.is_news:
            return (outcome.report is not None and record.outcome == "done") or has_new_outputs(record)
        # An orphan cannot be run again, and a backfill fails unless each of its partitions is materialized.
        stands = bool(record.written_at) and record.outcome not in partitions.WITHOUT_PARTITION
        return stands and self._scope.is_forced and record.key in self._scope.planned

    def _failed(self, outcome: Outcome, reason: str) -> Iterator[Any]:
        context, record = self._context, outcome.record
        is_shown = len(self._failures) < FAILURES_SHOWN
        self._failures[record.key] = reason if is_shown else ""
        # Our own errors say all that there is to say. For others, the traceback leads into the user's step.
        cause = outcome.error.__cause__ if outcome.error else None
        if is_shown and cause and not isinstance(cause, DataEngineError):
            if self._first_cause:
                context.log.error(f"{reason}\n\n{''.join(traceback.format_exception(cause))}")
            self._first_cause = self._first_cause or cause
        partition = partition_of(self._flow, record.key)
        if not self._scope.is_steps_alone:
            yield self._events.observation(record, reason, outcome.report)
        if partition and record.key not in self._scope.planned:
            step = naming.op_name(self._flow.id)
            for output in self._outputs:
                internals.report_planned(
                    context.instance, context.run, step, self._events.key(output), partition
                )
        self._checks[partition] = file_checks.problems_of_steps(self._flow, outcome.report)
        self._told.append(record)

    def _noted(self, outcome: Outcome) -> Iterator[Any]:
        record = outcome.record
        if record.outcome in partitions.WITHOUT_PARTITION:
            self._without_partition.add(record.key)
        if outcome.is_news and not self._scope.is_steps_alone:
            yield self._events.observation(record, describe(record))
            self._told.append(record)

    def _made(self, outcome: Outcome) -> Iterator[Any]:
        record, report = outcome.record, outcome.report
        if self._scope.is_steps_alone:
            for output in self._outputs:
                event = self._events.materialization(output, record, report)
                yield event.with_metadata(self._metadata(output, outcome))
        else:
            yield from self._events.materializations(record, report)
        self._note_success(outcome)

    def _results(self, held: list[Outcome]) -> Iterator[Any]:
        """The flow may have been edited to have outputs that the definitions lack, and to lack others."""
        selected = [output for output in self._scope.outputs if output in self._outputs]
        for output in (output for output in self._outputs if output not in selected):
            yield from (self._events.materialization(output, one.record, one.report) for one in held)
        for output in selected:
            key = self._events.key(output)
            for outcome in held:
                partition = partition_of(self._flow, outcome.record.key)
                self._context.add_asset_metadata(self._metadata(output, outcome), key, partition)
            receipts = [
                one for each in held for one in each.record.outputs if one.output == output and not one.match
            ]
            content = receipts[0].content if len(held) == len(receipts) == 1 else None
            yield dg.MaterializeResult(
                asset_key=key, data_version=dg.DataVersion(content or self._context.run.run_id)
            )
        for outcome in held:
            self._note_success(outcome)

    def _metadata(self, output: str, outcome: Outcome) -> Metadata:
        """A step that runs alone shows what the flow's own asset otherwise would."""
        own = self._events.metadata(output, outcome.record, outcome.report)
        return report_metadata(outcome.report) | own if self._scope.is_steps_alone and outcome.report else own

    def _note_success(self, outcome: Outcome) -> None:
        record, report = outcome.record, outcome.report
        self._checks[partition_of(self._flow, record.key)] = (
            file_checks.problems_of_steps(self._flow, report)
            if self._scope.is_steps_alone
            else file_checks.problems_of_outputs(self._flow, record, report)
        )
        self._told.append(record)

    def _flush(self) -> Iterator[Any]:
        """Dagster stores each event before it asks for the next, so all that was yielded has been told."""
        yield from file_checks.evaluations(self._context.instance, self._events.key(), self._checks)
        self._opened.ledger.mark_reported(self._flow.id, self._told)
        self._checks, self._told = {}, []
