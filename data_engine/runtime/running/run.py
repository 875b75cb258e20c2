"""The run loop: take a lease, look, remove the outputs of deleted files, run what is due, and archive."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from data_engine.errors import UnavailableError
from data_engine.model.files import FileVersion, in_order
from data_engine.model.inputs import as_given, parse_inputs
from data_engine.model.places import WHOLE
from data_engine.model.records import Record
from data_engine.planning.launches import Launch, choose_work, group_by_stem
from data_engine.planning.status import Status
from data_engine.redaction import redacting
from data_engine.runtime import failures, tick
from data_engine.runtime.lease import LeaseTerms, RunLease
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.look import Look, look_at
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing import prepare
from data_engine.runtime.recovery import interrupted, recover
from data_engine.runtime.running import sweeping
from data_engine.runtime.running.fetching import FileChangedError
from data_engine.runtime.running.group_commit import GroupCommitter
from data_engine.runtime.running.outcome import Outcome
from data_engine.runtime.running.pool import Pool
from data_engine.runtime.running.state import RunState
from data_engine.runtime.running.unit import CHANGED_WHILE_READ, work_on
from data_engine.runtime.scratch import scratch_folder
from data_engine.runtime.steps.unit_cache import UnitCache, prune_debug

LONGEST_SETTLING = 60
"""Seconds, on top of `settle`, for which a run waits for files that keep changing."""
_MOST_ROUNDS = 50
_AT_REST = ("done", "orphaned", "removed", "superseded", "archived", "outdated")


class Run:
    """One run of a flow, used as a context manager.

    Entering takes the lease and looks at the files. Iterating over `outcomes()` does the work, and leaving
    gives the lease up. Entering and iterating raise `UnavailableError` if the flow has to pause.
    """

    def __init__(
        self,
        opened: OpenFlow,
        launch: Launch,
        *,
        run_id: str,
        steps: range | None = None,
        context_folder: Path | None = None,
    ) -> None:
        """With `steps`, only those steps run, starting from the values that were stored before them.

        With `context_folder`, outcomes include their contexts, whose files are kept in that folder.
        """
        self._opened, self._flow, self._run_id = opened, opened.flow, run_id
        self._launch = launch if opened.flow.places.per_file else replace(launch, keys=[WHOLE], sweep=True)
        self._steps, self._context_folder = steps, context_folder
        self._inputs = parse_inputs(opened.flow.manual_inputs, launch.inputs)
        self._exits, self._terms, self._has_finished = ExitStack(), LeaseTerms((), False, 0), False
        self._finished: set[str] = set()
        self._digests: dict[str, tuple[str, str]] = {}
        """For each file that has been read, its revision then and its digest."""

    def __enter__(self) -> Self:
        opened, launch, trigger = self._opened, self._launch, self._flow.trigger
        with ExitStack() as exits, redacting(), self._pausing():
            self._notes: Mapping[str, Any] = {**prepare(opened), "pause": None}
            self._first_seen = dict(self._notes.get("sightings") or {})
            self._dependencies = Dependencies(opened, prepare)
            self._lease = RunLease(opened, self._run_id)
            exits.callback(lambda: self._lease.end(finished=self._has_finished))
            resumes = not (self._steps or self._context_folder) and (
                launch.force or not trigger.starts_itself
            )
            workers = min(
                launch.workers or trigger.max_parallel, len(launch.keys or ()) or trigger.max_parallel
            )
            wanted = LeaseTerms(
                launch.keys, launch.sweep, workers, resumes, as_given(self._inputs), launch.force
            )
            self._terms = self._lease.take(
                wanted, trigger.max_parallel, partial(recover, opened, self._run_id)
            )
            scratch = exits.enter_context(scratch_folder(opened.state))
            self.look = self._settled_look()
            self.keys = in_order(self.look.facts.units) if launch.keys is None else list(launch.keys)
            if launch.keys is None:
                self._lease.update(terms := replace(self._terms, keys=self.keys))
                self._terms = terms
            self._state = RunState(
                opened=opened,
                run_id=self._run_id,
                inputs=self._inputs,
                dependencies=self._dependencies,
                scratch=self._context_folder / self._run_id if self._context_folder else scratch,
                listing=self.look.listing,
                facts=self.look.facts,
                steps=self._steps,
                keeps_contexts=self._context_folder is not None,
                in_flight=self._lease.in_flight if self._steps is None else lambda key, record: None,
            )
            self._pool, self._committer = Pool(self._state.stopping), GroupCommitter(self._state)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        # An interrupted `run_once()` needs no recovery, because its attempt has undone itself.
        self._has_finished |= error_type is None or self._context_folder is not None
        self._pool.stop(then=self._exits.close)

    def outcomes(self) -> Iterator[list[Outcome]]:
        """Do the work, and give the outcomes in groups as they reach the ledger."""
        with redacting(), self._pausing():
            if self.look.listing.is_paused:
                raise UnavailableError(self.look.listing.unreachable)
            for outcomes in filter(None, self._rounds()):
                for record in (outcome.record for outcome in outcomes):
                    if record.outcome in ("removed", "gone") and self._flow.origin.workspace:
                        UnitCache(self._flow.state_folder, record.key).forget()
                yield outcomes
            yield list(self._outcomes_of_skipped())
        if "pause" in self._opened.ledger.notes(self._flow.id):
            self._opened.ledger.set_notes(self._flow.id, {"pause": None})
        if self._flow.origin.workspace:
            prune_debug(self._flow.state_folder, self.keys)

    def _rounds(self) -> Iterator[list[Outcome]]:
        """Act on the plan, and look again for as long as that may have left more to do.

        A round either removes and reuses outputs, or runs the due units, or archives, in that order of
        priority.
        """
        launch, trigger = self._launch, self._flow.trigger
        acted_on: set[tuple[str, object]] = set()
        for _ in range(_MOST_ROUNDS):
            self._read_possible_renames()
            yield self._store_what_was_learned()
            # Outputs that are to go do so first, so that no step sees their rows.
            clearing = [
                one for one in self._planned("remove", "reuse") if (one.key, one.action) not in acted_on
            ]
            acted_on.update((status.key, status.action) for status in clearing)
            yield from sweeping.remove_outputs(
                self._state, [one for one in clearing if one.action == "remove"]
            )
            for status in (one for one in clearing if one.action == "reuse"):
                yield sweeping.reuse_outputs(self._state, status)
            work = {} if clearing else self._units_to_run()
            if work:
                must_look_again = yield from self._run_units(work)
                depends_on_outcome = (
                    trigger.latest_by is not None
                    or trigger.archive
                    or any(one.removals for one in work.values())
                )
                if not (must_look_again or (launch.sweep and depends_on_outcome)):
                    return
            elif not clearing:
                if moving := [status.key for status in self._planned("archive")]:
                    yield sweeping.archive(self._state, moving)
                return
            self._set_look(self._settled_look())

    def _settled_look(self) -> Look:
        """Look at the run's files. If no tick would start them later, wait for them to settle."""
        launch, settle = self._launch, self._flow.trigger.settle
        waits = launch.force or not self._flow.trigger.starts_itself
        deadline, only = time.monotonic() + settle + LONGEST_SETTLING, None if launch.sweep else launch.keys
        while True:
            look = look_at(self._opened, self._dependencies, self._notes, self._first_seen, only=only)
            look = look.unblocked()
            unsettled = look.facts.unsettled - self._finished
            if launch.keys is not None:
                unsettled -= look.facts.units.keys() - set(launch.keys)
            if not (waits and unsettled) or time.monotonic() > deadline:
                return look
            time.sleep(min(max(settle / 4, 0.05), 1))

    def _set_look(self, look: Look) -> None:
        self.look, self._state.listing, self._state.facts = look, look.listing, look.facts

    def _read_possible_renames(self) -> None:
        """Read the files that may be renamed ones, and plan again with every digest known so far."""
        facts = self.look.facts
        unread = [
            status.key
            for status in self.look.statuses.values()
            if status.may_be_renamed
            and self._digests.get(status.key, ("",))[0] != facts.units[status.key].revision
        ]
        read = sweeping.read_digests(self._state, unread) | self._committer.digests_for_next_look
        self._committer.digests_for_next_look = {}
        self._digests |= {
            key: (facts.units[key].revision, digest) for key, digest in read.items() if key in facts.units
        }
        current = {
            key: digest
            for key, (revision, digest) in self._digests.items()
            if key in facts.units and facts.units[key].revision == revision
        }
        if current:
            self._set_look(self.look.knowing(current))

    def _store_what_was_learned(self) -> list[Outcome]:
        """Store the records that the look changed without any step, and give those that are news."""
        look = self.look
        noted = {key: status.noted for key, status in look.statuses.items() if status.noted}
        if self._launch.sweep:
            tick.store_notes(self._opened, self._notes, tick.folder_note(look))
        if not (records := {**look.found, **noted}):
            return []
        news = tick.save_noted(self._opened, look, records)
        facts = replace(look.facts, records={**look.facts.records, **records})
        self._set_look(replace(look, found={}, facts=facts))
        return [Outcome(record) for record in news]

    def _planned(self, *actions: str) -> list[Status]:
        """The statuses that call for one of these actions. A run of single steps takes no such action."""
        found = [status for status in self.look.statuses.values() if status.action in actions]
        return [] if self._steps else sorted(found)

    def _units_to_run(self) -> dict[str, Status]:
        """The units whose steps are to run, apart from those that this run has finished."""
        work = choose_work(
            self.look.statuses, self.look.facts, self._launch, set(self.keys), steps_alone=bool(self._steps)
        )
        return {key: status for key, status in work.items() if key not in self._finished}

    def _run_units(self, work: Mapping[str, Status]) -> Generator[list[Outcome], None, bool]:
        """Run these units and yield their outcomes. Returns whether any of them needs another round."""
        state, committer, launch, again = self._state, self._committer, self._launch, []
        takes_up_again = launch.force or not self._flow.trigger.starts_itself

        def work_on_key(key: str) -> None:
            unit = state.facts.units.get(key) or FileVersion(key, "empty", 0, 0)
            record = state.facts.records.get(key)
            # A schedule forces its files too, but only a person may replace the kept outputs of an orphan.
            is_guarded = record and record.is_orphan and not launch.insist
            force = (launch.force and not is_guarded) or bool(self._steps)
            try:
                work_on(state, committer, unit, work[key], force=force)
                self._finished.add(key)
            except FileChangedError:
                if takes_up_again:
                    again.append(key)
                else:
                    self._finished.add(key)
            committer.commit_if_due()

        def committed() -> list[Outcome]:
            outcomes = committer.take_outcomes()
            if takes_up_again:
                again.extend(one.record.key for one in outcomes if one.record.outcome == "interrupted")
            return outcomes

        state.find_producers(work)
        try:
            if len(work) == 1 or (self._context_folder and self._terms.workers == 1):
                # The steps run on this thread, so that a cancellation interrupts them.
                for key in (key for group in group_by_stem(work) for key in group):
                    work_on_key(key)
            else:
                self._pool.start(work_on_key, group_by_stem(work), self._terms.workers, committer.commit_all)
                while self._pool.is_busy(wait=0.1):
                    committer.commit_if_due()
                    yield committed()
                if self._pool.error:
                    raise self._pool.error
            committer.commit_all()
        except Exception:
            yield committed()
            raise
        yield committed()
        self._finished -= {*again, *committer.digests_for_next_look}
        return bool(again or committer.digests_for_next_look)

    def _outcomes_of_skipped(self) -> Iterator[Outcome]:
        """The outcomes of the files that the run was asked for and did not run."""
        look = self.look
        if self._launch.keys is None and look.listing.unreachable:
            raise failures.error_for(self._flow, None, look.listing.unreachable)
        for key in (key for key in self.keys if key not in self._finished):
            status = look.statuses.get(key) if key in look.facts.units else None
            if status and status.state == "settling" and self._terms.resume:
                yield from map(Outcome, self._interrupt([key], CHANGED_WHILE_READ))
            elif self._launch.force and (outcome := self._why_not_run(key)):
                yield outcome

    def _why_not_run(self, key: str) -> Outcome | None:
        """The outcome of a forced file that did not run: an error, unless it had nothing to do."""
        look, places = self.look, self._flow.places
        status, record = look.statuses.get(key), look.facts.records.get(key)
        if status is None and places.per_file and not self._launch.insist:
            return None
        is_at_rest = status and (status.state in _AT_REST or status.action == "archive")
        if record and is_at_rest and places.per_file and key not in look.facts.doubts:
            return Outcome(record, is_news=False)
        name = places.file_name(key)
        if status and (key in look.facts.units or key in look.facts.doubts):
            why = status.reason
        else:
            absent = f"{'it is not' if name else 'there is nothing to read'} in {places.source_root}."
            why = look.listing.unreachable or absent
        record = record or Record(key=key, outcome="gone", at=time.time())
        return Outcome(record, error=failures.error_for(self._flow, name, why), is_news=False)

    def _interrupt(self, keys: Sequence[str], reason: str) -> list[Record]:
        """Record these files as interrupted, so that a sensor resumes them."""
        records = interrupted(self._opened, keys, self._terms, reason)
        self._opened.ledger.save(self._flow.id, records, report=False)
        return records

    @contextmanager
    def _pausing(self) -> Iterator[None]:
        """Turn an error of the surroundings, such as a full disk, into a pause of the flow."""
        try:
            yield
        except failures.STEP_ERRORS as error:
            if not (reason := failures.pause_reason(error)):
                raise
            tick.pause(self._opened, reason, failures.held_database(error))
            with suppress(UnavailableError):
                if self._terms.resume:
                    self._interrupt(self._terms.keys or (), "its run was paused")
                self._has_finished = True
            raise UnavailableError(
                f"{self._flow.short_name} is paused, and resumes by itself. {reason}"
            ) from None
