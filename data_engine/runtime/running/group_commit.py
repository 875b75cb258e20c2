"""Committing finished attempts in groups, because a commit costs more than a small file does."""

import queue
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import polars as pl

from data_engine.errors import FlowExecutionError, KeyConflictError, TypeConflictError, describe_error
from data_engine.model.receipts import Receipt
from data_engine.model.records import Record
from data_engine.model.seams import Staged
from data_engine.model.steps import WriteTable
from data_engine.runtime import failures
from data_engine.runtime.committing.commit import Change, commit
from data_engine.runtime.committing.ownership import OutputTakenError, require_not_foreign
from data_engine.runtime.committing.rebuild import publish_or_rebuild
from data_engine.runtime.looking.dependencies import BusyError
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.outcome import Outcome
from data_engine.runtime.running.state import RunState

MOST_UNITS = 500
MOST_BYTES = 64 << 20
SHORTEST_WAIT, LONGEST_WAIT = 1.0, 10.0
"""Seconds for which a finished unit may wait for others to share its commit. Between these, the wait is ten
times as long as the last commit took, so that a slow destination takes only a tenth of the run."""


class GroupCommitter:
    """Gathers a run's attempts and outcomes from all its threads, and commits them.

    The thread that fills a group commits it, while the others go on working.
    """

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._attempts: list[Attempt] = []
        self._unsaved: list[Outcome] = []
        self._bytes, self._oldest, self._wait = 0, 0.0, SHORTEST_WAIT
        self._adding, self._committing = threading.Lock(), threading.Lock()
        self._outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        """The outcomes that are in the ledger, and that the run has not yet taken."""
        self.digests_for_next_look: dict[str, str] = {}
        """The digests of files that turned out to need a new plan, and not their steps."""

    def add(self, attempt: Attempt) -> None:
        """Queue an attempt whose outputs are all staged."""
        payloads = (item.payload for item in attempt.change.staged)
        size = sum(one.estimated_size() if isinstance(one, pl.DataFrame) else len(one) for one in payloads)
        attempt.let_go_of_frames()
        with self._adding:
            self._oldest = self._oldest or time.monotonic()
            self._attempts.append(attempt)
            self._bytes += int(size)
        self.commit_if_due()

    def add_outcome(self, outcome: Outcome) -> None:
        """Queue the outcome of a unit that changes only its record, such as a failure."""
        with self._adding:
            self._oldest = self._oldest or time.monotonic()
            self._unsaved.append(outcome)

    def commit_if_due(self) -> None:
        """Commit the group if it is full, or has waited long enough."""
        is_full = len(self._attempts) >= MOST_UNITS or self._bytes >= MOST_BYTES
        is_old = (
            self._oldest and time.monotonic() - self._oldest > self._wait and not self._committing.locked()
        )
        if is_full or is_old:
            self.commit_all()

    def commit_all(self) -> None:
        with self._committing:
            with self._adding:
                attempts, self._attempts, self._bytes, self._oldest = self._attempts, [], 0, 0.0
            try:
                started = time.monotonic()
                self._commit(_most_usual_first(attempts))
                if attempts:
                    self._wait = min(max(10 * (time.monotonic() - started), SHORTEST_WAIT), LONGEST_WAIT)
            finally:
                self._save_records()

    def take_outcomes(self) -> list[Outcome]:
        """The outcomes that have reached the ledger since the last call."""
        return [self._outcomes.get() for _ in range(self._outcomes.qsize())]

    def commit_alone(self, attempt: Attempt) -> None:
        """Commit an attempt that cannot wait for a group. Raises if a destination refuses it."""
        self._queue_outcomes([attempt], self._commit_once([attempt], alone=True))

    def failure(self, attempt: Attempt, cause: BaseException) -> Outcome:
        """The outcome of an attempt that raised in a step, or whose outputs were refused."""
        flow, failed_item, uses = (
            attempt.flow,
            attempt.failed_items.get(id(cause)),
            dict(attempt.dependency_values),
        )
        step = attempt.step_label or _refusing_step(attempt, cause)
        error: FlowExecutionError = failures.error_for(
            flow, failed_item.name if failed_item else attempt.file_name, describe_error(cause), cause, step
        )
        error.source_path = failed_item or attempt.source_path
        # A file that failed because of something else is run again when that changes.
        blockers = [cause.dependency] if isinstance(cause, OutputTakenError) else []
        if isinstance(cause, TypeConflictError | KeyConflictError):
            what = "table" if isinstance(cause, TypeConflictError) else "table_rows"
            blockers = [f"{what}:{name}" for name, one in flow.outputs.items() if isinstance(one, WriteTable)]
        for name in blockers:
            uses[name] = "unknown"
        kind = "data" if any(attempt.report.checks.values()) else failures.kind_of(cause)
        if kind == "data" and not all(path.exists() for path in attempt.local_sources):
            kind = "error"  # A file was away, and may come back unchanged.
        if kind == "busy" and (attempt.has_unrepeatable_sink or attempt.databases.changed_by_steps()):
            kind = "error"  # Its sink would send, or its own SQL append, with every try.
        record = failures.as_failed(
            replace(attempt.base_record, uses=uses), attempt.previous, str(error), kind
        )
        return replace(attempt.outcome(record), error=error)

    def _commit(self, attempts: list[Attempt]) -> None:
        """Commit a group. If it is refused, split it until the files at fault are alone, and fail those."""
        while attempts:
            try:
                self._queue_outcomes(attempts, self._commit_once(attempts))
                return
            except failures.STEP_ERRORS as cause:
                if failures.pause_reason(cause):
                    raise
                at_fault = [
                    one for one in attempts if isinstance(cause, OutputTakenError) and one.key == cause.key
                ]
                if len(attempts) > 1 and not at_fault:
                    middle = _where_to_split(attempts)
                    self._commit(attempts[:middle])
                    attempts = attempts[middle:]
                    continue
                [attempt] = at_fault or attempts
                attempt.cache.undo()
                self.add_outcome(self.failure(attempt, cause))
                attempts = [other for other in attempts if other is not attempt]

    def _commit_once(self, attempts: list[Attempt], *, alone: bool = False) -> list[Record]:
        run, change = self._run, Change.joined(attempt.change for attempt in attempts)
        require_not_foreign(run.opened, (item.receipt for item in change.staged), run.facts)
        commit_id, published = (attempts[0].commit_id, attempts[0].mirror.keep) if alone else ("", None)
        written = [
            (item.receipt, attempt.schemas[item.receipt.slot])
            for attempt in attempts
            for item in attempt.change.staged
            if item.receipt.file
        ]

        def commit_with(rebuilt: list[Staged], dropped: list[Receipt]) -> list[Record]:
            whole = replace(change, staged=[*change.staged, *rebuilt], remove=[*change.remove, *dropped])
            return commit(run.opened, run.run_id, whole, commit_id=commit_id, published=published)

        # An attempt that holds a database must not wait, since the run that is rebuilding may need it.
        may_wait = not any(attempt.databases for attempt in attempts)
        return publish_or_rebuild(
            run.opened, run.facts, written, change.remove, commit_with, may_wait=may_wait
        )

    def _queue_outcomes(self, attempts: list[Attempt], records: list[Record]) -> None:
        """Keep the caches of committed attempts, and hand their outcomes to `take_outcomes`."""
        by_key = {attempt.key: attempt for attempt in attempts}
        for record in records:
            if attempt := by_key.get(record.key):
                with suppress(OSError):  # A cache that cannot be written is made again next time.
                    attempt.cache.commit(drop_unused=self._run.steps is None and bool(attempt.flow.version))
            self._outcomes.put(attempt.outcome(record) if attempt else Outcome(record))

    def _save_records(self) -> None:
        """Store the records that `add_outcome` queued. A step that is run alone stores none."""
        with self._adding:
            outcomes, self._unsaved = self._unsaved, []
        values: dict[str, str] = {}
        outcomes = [replace(one, record=self._with_blockers(one.record, values)) for one in outcomes]
        for is_news in (True, False) if self._run.steps is None else ():
            if records := [outcome.record for outcome in outcomes if outcome.is_news == is_news]:
                self._run.opened.ledger.save(self._run.flow.id, records, report=is_news)
        for outcome in outcomes:
            self._outcomes.put(outcome)

    def _with_blockers(self, record: Record, values: dict[str, str]) -> Record:
        """Fill in the state of what a failed file conflicts with, now that its group is committed."""
        unknown = [name for name, value in record.uses.items() if value == "unknown"]
        for name in unknown:
            with suppress(BusyError):
                values[name] = values.get(name) or self._run.dependencies.value(name)
        known = {name: values[name] for name in unknown if name in values}
        return replace(record, uses={**record.uses, **known}) if known else record


def _shape(attempt: Attempt) -> object:
    """The columns and types that an attempt writes to tables."""
    return tuple(item.receipt.columns for item in attempt.change.staged if not item.receipt.is_file)


def _most_usual_first(attempts: list[Attempt]) -> list[Attempt]:
    """Order attempts by how common their shape is, so that in a new table the odd file is refused.

    Of two shapes that are equally common, the one with more text columns comes later.
    """
    counts = Counter(map(_shape, attempts))
    if len(counts) < 2:
        return attempts
    order = sorted(counts, key=lambda shape: (-counts[shape], repr(shape).count("'String'")))
    place = {shape: number for number, shape in enumerate(order)}
    return sorted(attempts, key=lambda attempt: place[_shape(attempt)])


def _where_to_split(attempts: list[Attempt]) -> int:
    """Split a refused group where its shape first changes, or else in the middle."""
    first = _shape(attempts[0])
    return next((place for place, one in enumerate(attempts) if _shape(one) != first), len(attempts) // 2)


def _refusing_step(attempt: Attempt, cause: BaseException) -> str | None:
    """The label of the write that a commit refused, where only one can have been."""
    tables = [step.label for step in attempt.flow.steps if isinstance(step, WriteTable)]
    return tables[0] if len(tables) == 1 and isinstance(cause, TypeConflictError) else None
