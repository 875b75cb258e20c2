"""The run loop: take a lease, look, record what became of files, make what is due, sync, and archive."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from data_engine.errors import FlowExecutionError, UnavailableError
from data_engine.model.files import in_order
from data_engine.model.inputs import as_given, parse_inputs
from data_engine.model.places import WHOLE
from data_engine.model.steps import Sink
from data_engine.planning.choose import Choice
from data_engine.planning.launches import Launch, group_by_stem, next_round, units_to_make
from data_engine.planning.status import Status
from data_engine.redaction import redacting
from data_engine.runtime import failures, tick
from data_engine.runtime.lease import LeaseTerms, RunLease
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.look import Look, look_at
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.prepare import checked_survey, prepare
from data_engine.runtime.quiet.keeping import begin_view
from data_engine.runtime.recovery import recover, unfinished
from data_engine.runtime.running import observing
from data_engine.runtime.running.fetching import FileChangedError
from data_engine.runtime.running.group import Group
from data_engine.runtime.running.outcome import WITH_ROWS, Outcome, news_in, outcome_of
from data_engine.runtime.running.pool import Pool
from data_engine.runtime.running.state import RunState
from data_engine.runtime.running.unit import CHANGED_WHILE_READ, Finished, make
from data_engine.runtime.scratch import scratch_folder
from data_engine.runtime.steps.unit_cache import prune_debug
from data_engine.runtime.syncing.sync import sync
from data_engine.runtime.syncing.tidying import clean_up
from data_engine.storage.batches import Rows

LONGEST_SETTLING = 60
"""Seconds, on top of `settle`, for which a run waits for files that keep changing."""

_MOST_ROUNDS = 100


@dataclass
class _Progress:
    finished: set[str] = field(default_factory=set)
    """The units that this run does not make again."""
    reported: set[str] = field(default_factory=set)
    undecided: list[Finished] = field(default_factory=list)
    """Units whose columns do not fit so far. That may change as the run makes the others."""
    choice: Choice | None = None
    """What the outputs hold since this run's last sync."""
    has_ended: bool = False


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
        resources: Mapping[str, object] | None = None,
    ) -> None:
        """With `steps`, only those steps run, starting from the values that were stored before them.

        With `context_folder`, outcomes include their contexts, whose files are kept in that folder.
        """
        self._opened, self._flow, self._run_id = opened, opened.flow, run_id
        self._launch = launch if opened.flow.places.per_file else replace(launch, keys=[WHOLE], sweep=True)
        self._steps, self._context_folder = steps, context_folder
        self._resources = resources or {}
        self._exits, self._terms, self._progress = ExitStack(), LeaseTerms((), False, 0), _Progress()

    def __enter__(self) -> Self:
        opened, launch, trigger = self._opened, self._launch, self._flow.trigger
        # A run that only syncs or archives needs no dates. If it comes to make a file, it asks for them then.
        inputs = (
            parse_inputs(self._flow.manual_inputs, launch.inputs) if launch.force or launch.inputs else {}
        )
        with ExitStack() as exits, redacting(), self._pausing():
            self._notes: Mapping[str, Any] = {**prepare(opened), "pause": None}
            self._first_seen = dict(self._notes.get("sightings") or {})
            self._dependencies, lease = Dependencies(opened, prepare), RunLease(opened, self._run_id)
            exits.callback(lambda: lease.end(finished=self._progress.has_ended))
            resumes = not (self._steps or self._context_folder) and self._is_last_chance
            workers = min(
                launch.workers or trigger.max_parallel, len(launch.keys or ()) or trigger.max_parallel
            )
            wanted = LeaseTerms(launch.keys, launch.sweep, workers, resumes, as_given(inputs), launch.force)
            self._terms = lease.take(wanted, trigger.max_parallel, partial(recover, opened, self._run_id))
            scratch = exits.enter_context(scratch_folder(opened.state))
            if launch.keys is not None and self._steps is None:
                begin_view(opened, self._notes, self._dependencies, [*launch.keys, *launch.removing])
            self.look = self._settled_look()
            self.keys = in_order(self.look.facts.listed) if launch.keys is None else list(launch.keys)
            if launch.keys is None:
                self._terms = replace(self._terms, keys=self.keys)
                lease.update(self._terms)
            self._state = RunState(
                opened=opened,
                run_id=self._run_id,
                inputs=inputs,
                resources=self._resources,
                dependencies=self._dependencies,
                scratch=self._context_folder / self._run_id if self._context_folder else scratch,
                listing=self.look.listing,
                facts=self.look.facts,
                steps=self._steps,
                keeps_contexts=self._context_folder is not None,
                in_flight=lease.in_flight if self._steps is None else lambda key, unit: None,
            )
            self._pool, self._group = Pool(self._state.stopping), Group(self._state, self._sync)
            self._told = opened.ledger.told(opened.id, self.look.left_out.keys if opened.view else None)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        # An interrupted `run_once()` needs no recovery, because its attempt has undone itself.
        self._progress.has_ended |= error_type is None or self._context_folder is not None
        self._pool.stop(then=self._exits.close)

    def outcomes(self) -> Iterator[list[Outcome]]:
        """Do the work, and give the outcomes in groups as they reach the outputs."""
        opened, progress = self._opened, self._progress
        with redacting(), self._pausing():
            if self.look.listing.is_paused:
                raise UnavailableError(self.look.listing.unreachable)
            yield from filter(None, self._rounds())
            undecided, progress.undecided = progress.undecided, []
            yield [*(self._outcome_of(one) for one in undecided), *self._outcomes_of_the_rest()]
            with suppress(PermissionError):  # Windows deletes no file that is being read. The next run will.
                clean_up(opened)
        if "pause" in opened.notes():
            opened.ledger.set_notes(opened.id, {"pause": None})
        if self._flow.origin.workspace:
            prune_debug(self._flow.state_folder, self.keys)

    @property
    def _is_last_chance(self) -> bool:
        """Whether no tick would start what this run leaves, so that it must wait for its files to settle."""
        return self._launch.force or not self._flow.trigger.starts_itself

    def _rounds(self) -> Iterator[list[Outcome]]:
        """Act on the plan, and plan again for as long as that may have left more to do."""
        launch, state, follows_folder = self._launch, self._state, self._launch.sweep and not self._steps
        for _ in range(_MOST_ROUNDS):
            if follows_folder and observing.read_what_decides(state, self.look.statuses):
                self._plan_again()
            has_gone = follows_folder and observing.record_gone(state, self.look.statuses)
            work = units_to_make(
                self.look.statuses, self.look.facts, launch, set(self.keys), steps_alone=bool(self._steps)
            )
            work = next_round(work, self.look.facts, self._progress.finished)
            # Rows that are to go do so first, so that no step sees them.
            if has_gone or (self._progress.choice is None and (not work or self._planned("sync", "remove"))):
                self._sync({})
                self._plan_again()
            elif work:
                if (yield from self._make(work)):
                    self._set_look(self._settled_look())
            else:
                break
        if follows_folder and (moving := self._planned("archive")):
            observing.archive(state, moving)
            self._set_look(self._settled_look())
            self._progress.reported -= set(moving)

    def _settled_look(self) -> Look:
        """Look at the run's files. If no tick would start them later, wait for them to settle."""
        opened, launch, settle = self._opened, self._launch, self._flow.trigger.settle
        deadline, only = time.monotonic() + settle + LONGEST_SETTLING, None if launch.sweep else launch.keys
        while True:
            found = checked_survey(opened, wait=True) if launch.sweep else None
            look = look_at(
                opened, self._dependencies, self._notes, self._first_seen, found, only=only
            ).unblocked()
            unsettled = look.facts.unsettled - self._progress.finished
            if launch.keys is not None and self._flow.places.per_file:
                unsettled -= look.facts.listed.keys() - set(launch.keys)
            if not (self._is_last_chance and unsettled) or time.monotonic() > deadline:
                tick.store_notes(opened, self._notes, look.to_remember if launch.sweep else {})
                return look
            time.sleep(min(max(settle / 4, 0.05), 1))

    def _set_look(self, look: Look) -> None:
        self._set_own_look(look)
        self._state.listing, self._state.facts = look.listing, look.facts

    def _set_own_look(self, look: Look) -> None:
        """The workers go on with the facts that they began with."""
        if new_in_view := look.left_out.keys - self.look.left_out.keys:
            self._told = self._opened.ledger.told(self._opened.id, new_in_view) | self._told
        self.look = look

    def _plan_again(self) -> None:
        is_synced = self._progress.choice is not None
        self._set_look(self.look.with_files(self._opened.files(), is_synced=is_synced))

    def _planned(self, *actions: str) -> list[str]:
        return sorted(key for key, status in self.look.statuses.items() if status.action in actions)

    def _sync(self, fresh: Mapping[str, Rows]) -> Choice:
        """A run's first sync also offers again the refused results whose time has come."""
        statuses = self.look.statuses.values() if self._progress.choice is None else ()
        failed = (one for one in statuses if one.state == "failed")
        retry = [one.key for one in failed if one.action or self._launch.retries]
        self._progress.choice = Choice() if self._steps else sync(self._opened, fresh=fresh, retry=retry)
        return self._progress.choice

    def _make(self, work: Mapping[str, Status]) -> Generator[list[Outcome], None, bool]:
        """Make these units and yield their outcomes. Returns whether the folder must be listed again."""
        state, group, launch, progress = self._state, self._group, self._launch, self._progress
        again: set[str] = set()
        has_sinks, asked = any(isinstance(step, Sink) for step in self._flow.steps), set(self.keys)

        def make_one(key: str) -> None:
            insist = launch.insist and key in asked
            force = launch.force and key in asked and (insist or not state.facts.is_put_away(key))
            try:
                finished = make(state, work[key], force=force, insist=insist)
            except FileChangedError:
                finished = Finished(key, [], goes_again=True)
            if finished.goes_again and (self._is_last_chance or finished.attempt):
                again.add(key)
            group.add(finished)

        state.inputs = state.inputs or parse_inputs(self._flow.manual_inputs, launch.inputs)
        state.find_producers(work)
        try:
            if len(work) == 1 or (self._context_folder and self._terms.workers == 1):
                # The steps run on this thread, so that a cancellation interrupts them.
                for key in (key for some in group_by_stem(work) for key in some):
                    make_one(key)
            else:
                self._pool.start(make_one, group_by_stem(work), self._terms.workers, group.flush)
                while self._pool.is_busy(wait=0.1):
                    if not has_sinks:  # Sinks count towards max_parallel, so only a worker may run them.
                        group.flush_if_due()
                    yield self._newly_synced()
                if self._pool.error:
                    raise self._pool.error
            group.flush()
        except Exception:
            with suppress(UnavailableError, OSError):
                state.saver.save()
            yield self._newly_synced()
            raise
        yield self._newly_synced()
        progress.finished |= work.keys() - again
        self._plan_again()
        return bool(again)

    def _newly_synced(self) -> list[Outcome]:
        """The outcomes of the units that have been synced since the last call, and are decided."""
        synced = self._group.take_synced()
        units = [one for one in synced if not one.goes_again and (one.attempt or one.error)]
        if not units:
            return []
        self._set_own_look(self.look.with_files(self._opened.files(), is_synced=True))
        unfit = self.look.facts.choice.unfit
        self._progress.undecided += [one for one in units if one.key in unfit and not one.error]
        return [self._outcome_of(one) for one in units if one.key not in unfit or one.error]

    def _outcome_of(self, finished: Finished) -> Outcome:
        """The outcome of a unit whose steps ran, or whose file could not be read."""
        attempt, error, facts = finished.attempt, finished.error, self.look.facts
        outcome = outcome_of(finished.key, self.look.statuses, facts, self._told)
        counts = attempt and outcome.file and (self._steps or outcome.file.counted == attempt.made.id)
        if error or (outcome.state == "failed" and not self._steps):
            name, status = self._flow.short_name, self.look.statuses.get(finished.key)
            reason = status.reason if status and status.state == "failed" and not self._steps else str(error)
            outcome = replace(outcome, state="failed", reason=reason)
            message = reason if reason.startswith(name) else f"{name}: {reason}"
            error = error or FlowExecutionError(message, flow_name=name)
        elif counts and outcome.state not in WITH_ROWS:
            outcome = replace(outcome, state="done")
        context = attempt.context if attempt and self._state.keeps_contexts else None
        report = attempt.report if attempt else None
        return self._reported(replace(outcome, report=report, error=error, context=context))

    def _reported(self, outcome: Outcome) -> Outcome:
        self._progress.reported.add(outcome.key)
        if not self._steps:
            self._told.pop(outcome.key, None)
            self._told |= {outcome.key: telling} if (telling := outcome.telling) else {}
        return outcome

    def _outcomes_of_the_rest(self) -> Iterator[Outcome]:
        """What became of the files whose steps did not run, or has become of others since theirs did."""
        look, launch = self.look, self._launch
        if launch.keys is None and look.listing.unreachable:
            raise failures.error_for(self._flow, None, look.listing.unreachable)
        if not self._steps:
            keys = sorted({*look.statuses, *(self._told if launch.sweep and self._flow.version else ())})
            yield from map(self._reported, list(news_in(keys, look.statuses, look.facts, self._told)))
        for key in (key for key in self.keys if key not in self._progress.reported):
            status = look.statuses.get(key)
            if status and status.state == "settling" and self._terms.resume:
                self._leave_for_the_sensor([key], CHANGED_WHILE_READ)
            if launch.force and (outcome := self._why_not_made(key)):
                yield outcome
        if not self._steps:
            reached = (look.facts.files.get(key) for key in self.keys if look.facts.is_certain(key))
            resumed = (one for one in reached if one and one.setback("launch"))
            self._opened.save([(one, one.without("launch")) for one in resumed])

    def _why_not_made(self, key: str) -> Outcome | None:
        """The outcome of a forced file that did not run: an error, unless it had nothing to do."""
        look, places = self.look, self._flow.places
        status, outcome = look.statuses.get(key), outcome_of(key, look.statuses, look.facts, self._told)
        if status is None and places.per_file and not self._launch.insist:
            return None
        is_at_rest = status and status.state in (*WITH_ROWS, "removed", "superseded", "held", "rejected")
        if is_at_rest and places.per_file and key not in look.facts.doubts:
            return outcome
        name = places.file_name(key)
        absent = f"{'it is not' if name else 'there is nothing to read'} in {places.source_root}."
        may_be_there = key in look.facts.listed or key in look.facts.doubts
        has_reason = status and (may_be_there or status.state in ("settling", "failed"))
        why = status.reason if status and has_reason else look.listing.unreachable or absent
        return replace(outcome, state="pending", error=failures.error_for(self._flow, name, why))

    def _leave_for_the_sensor(self, keys: Sequence[str], reason: str) -> None:
        self._opened.save(unfinished(self._opened, keys, self._terms, reason))

    @contextmanager
    def _pausing(self) -> Iterator[None]:
        """Turn an error of the surroundings, such as a full disk, into a pause of the flow."""
        try:
            yield
        except failures.STEP_ERRORS as error:
            if not (reason := failures.pause_reason(error)):
                raise
            tick.pause(self._opened, reason, failures.database_in_use(error))
            with suppress(UnavailableError, OSError):
                if self._terms.resume:
                    self._leave_for_the_sensor(self._terms.keys or (), "its run was paused")
                self._progress.has_ended = True
            raise UnavailableError(
                f"{self._flow.short_name} is paused, and resumes by itself. {reason}"
            ) from None
