"""A run with a history: take a turn, look again, remove what has gone, then do what is due."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Self

from data_engine.authoring.flow import Flow
from data_engine.authoring.inputs import parse_inputs
from data_engine.authoring.places import WHOLE
from data_engine.discovery.catalog import Catalog
from data_engine.discovery.loading import describe_error
from data_engine.errors import DataEngineError
from data_engine.execution.attempt import MOVED, TRIES_WHILE_MOVING, attempt, error_for, failure_record
from data_engine.execution.memory import prune
from data_engine.execution.pool import Pool
from data_engine.execution.removal import remove_unit
from data_engine.execution.report import Outcome
from data_engine.execution.session import Session, Writers
from data_engine.execution.sources import Sighting, sight, wait_until_still
from data_engine.tracking.launches import Launch, rivals
from data_engine.tracking.outputs import workspace_of
from data_engine.tracking.plan import judge
from data_engine.tracking.records import Ledger, Record
from data_engine.tracking.renames import sort_out
from data_engine.tracking.survey import Stillness, Survey, survey
from data_engine.tracking.turns import Turn

LONGEST_SETTLING = 60


class Run:
    """Leave the `with` block only after recording every outcome: until then a crash can be made good."""

    def __init__(
        self,
        flow: Flow,
        catalog: Catalog,
        ledger: Ledger,
        launch: Launch,
        *,
        run_id: str,
        writers: Writers,
        steps: range | None = None,
    ) -> None:
        self._launch = launch
        self._session = Session(
            flow=flow,
            catalog=catalog,
            ledger=ledger,
            state=workspace_of(flow).state,
            run_id=run_id,
            inputs=parse_inputs(flow.manual_inputs, launch.inputs),
            writers=writers,
            keeps_history=True,
            steps=steps,
        )
        self._pool = Pool(self._session.stopping)

    def __enter__(self) -> Self:
        session, launch = self._session, self._launch
        session.state.prepare()
        self._turn = Turn(session.state, session.flow, session.run_id)
        try:
            self.keys, self._gone = self._extent()
            watch = session.flow.trigger
            resume = self.keys if session.steps is None and (launch.force or not watch.starts_itself) else []
            wanted = min(launch.workers or watch.max_parallel, max(1, len(self.keys)))
            self._workers = self._turn.wait(
                session.ledger, [*self.keys, *self._gone], wanted, resume, launch.inputs
            )
        except BaseException:
            self._turn.end(recorded=False)
            raise
        if session.steps is None:
            session.note = lambda record: self._turn.note(record, final=False)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._pool.stop(then=lambda: self._turn.end(recorded=error_type is None))

    def outcomes(self) -> Iterator[Outcome]:
        session = self._session
        # What becomes of a vanished file can hang on any other's record.
        look = survey(session.flow, session.catalog, session.ledger, only=None if self._gone else self.keys)
        session.listing, session.records = look.listing, dict(look.facts.records)
        # By the time a file is judged again, this run has waited for it.
        self._facts, self._looked_at = replace(look.facts, unsettled=frozenset()), time.monotonic()
        dealt_with = set()
        for outcome in self._clear_away(look):
            dealt_with.add(outcome.record.key)
            yield self._noted(outcome)
        keys = [key for key in self.keys if key not in dealt_with]
        if len(keys) == 1:  # on this thread, where a cancellation reaches the step itself
            yield from filter(None, [self._work(keys[0])])
        else:
            yield from self._pool.run(self._work, rivals(keys), self._workers)
        prune(session, self.keys)

    def _extent(self) -> tuple[list[str], list[str]]:
        """The files to run and the vanished ones to look into, where the launch has not said."""
        session, launch = self._session, self._launch
        flow, keys, gone = session.flow, launch.keys, launch.gone
        if keys is None or (gone is None and flow.places.per_file):
            stillness = Stillness()
            look = survey(flow, session.catalog, session.ledger, stillness=stillness)
            if look.facts.unsettled - look.facts.units.keys():
                time.sleep(flow.trigger.settle)
                look = survey(flow, session.catalog, session.ledger, stillness=stillness)
            if keys is None and not look.listing.reachable:
                raise error_for(flow, WHOLE, look.listing.problem or "")
            keys = list(look.facts.units) if keys is None else keys
            chosen = set(keys)
            gone = [status.key for status in look.statuses if status.action == "remove"]
            gone += [old for status in look.statuses if status.key in chosen for old in status.candidates]
        return list(keys), [] if session.steps else list(dict.fromkeys(gone or ()))

    def _clear_away(self, look: Survey) -> Iterator[Outcome]:
        """Deal with the vanished files, before any step can see their rows."""
        session, facts, mine = self._session, look.facts, set(self.keys)
        renamed, seen = [status for status in look.statuses if status.candidates and status.key in mine], {}
        for status in renamed:
            with suppress(OSError):
                seen[status.key] = sight(session, status.key)
        verdict = sort_out(
            facts,
            (facts.records.keys() - facts.units.keys() - facts.doubts.keys()) & set(self._gone),
            {status: seen[status.key].digest if status.key in seen else None for status in renamed},
            force=self._launch.force,
        )
        for key in sorted(verdict.leaving):
            yield self._remove(session.records.pop(key))
        for key, old in verdict.held.items():
            held = Record(
                key=key, outcome="held", at=time.time(), signature=seen[key].signature, digest=old.digest
            )
            yield Outcome(replace(held, version=old.version, own_sql=old.own_sql, renamed_from=old.key))
        session.old_names = verdict.succeeding

    def _remove(self, record: Record) -> Outcome:
        try:
            return Outcome(remove_unit(self._session, record))
        except (OSError, DataEngineError) as cause:
            what = f"it has gone, but its outputs cannot be removed yet. {describe_error(cause)}"
            error = error_for(self._session.flow, record.key, what, cause)
            attempts = record.attempts + 1
            stuck = replace(
                record, outcome="failed", at=time.time(), reason=str(error), attempts=attempts, leaving=True
            )
            return Outcome(stuck, error=error)

    def _work(self, key: str) -> Outcome | None:
        outcome = self._outcome(key)
        # An unforced run leaves a moving file to the next look. Nothing would start a forced one again.
        for _ in range(TRIES_WHILE_MOVING - 1 if self._launch.force else 0):
            if outcome and outcome.record.outcome == "interrupted":
                self._session.records[key] = outcome.record
                outcome = self._outcome(key)
        return outcome and self._noted(outcome)

    def _outcome(self, key: str) -> Outcome | None:
        session, force, facts = self._session, self._launch.force, self._facts
        flow, previous = session.flow, session.records.get(key)
        if session.steps:
            return attempt(session, previous, Sighting(key))
        # A batch that has never run may start on an empty folder; one that has must not be emptied by it.
        first_batch = not flow.places.unit_has_file and not (previous and previous.written_at)
        if (key not in facts.units or key in facts.doubts) and not (force and first_batch):
            return self._absent(key, previous)
        listed = facts.units.get(key)
        if not wait_until_still(session, key, listed, self._looked_at, LONGEST_SETTLING if force else 0):
            record = failure_record(session, previous, Sighting(key), MOVED)
            waiting = Outcome(replace(record, outcome="interrupted", attempts=0))
            return None if flow.trigger.starts_itself and not force else waiting
        try:
            seen = sight(session, key)
        except FileNotFoundError:
            return self._absent(key, previous)
        except OSError as cause:
            what = f"{cause.filename} cannot be read ({cause.strerror}). Close it, or check its permissions."
            record = failure_record(session, previous, Sighting(key, listed or (0, 0, 0)), what)
            return Outcome(replace(record, transient=True), error=error_for(flow, key, what, cause))
        if previous and not force and previous.digest == seen.digest:
            same = replace(previous, signature=seen.signature)
            if not judge(key, seen.signature, same, replace(facts, now=time.time())).action:
                return (
                    Outcome(same, is_news=False)
                    if same == previous
                    else Outcome(replace(same, at=time.time()))
                )
        return attempt(session, previous, seen)

    def _absent(self, key: str, previous: Record | None) -> Outcome | None:
        """Asked for, but not there. An orphan in a backfill is no error; a folder that is down is."""
        if not self._launch.force:
            return None
        flow = self._session.flow
        name = flow.places.file_name(key)
        doubt = self._facts.doubts.get(key) or self._session.listing.doubt(name or "")
        if previous and previous.outcome == "done" and flow.places.per_file and not doubt:
            return Outcome(previous, is_news=False)
        what = doubt or f"{'it is not' if name else 'there is nothing to read'} in {flow.places.source_root}."
        record = previous or Record(key=key, outcome="removed", at=time.time())
        return Outcome(record, error=error_for(flow, key, what), is_news=False)

    def _noted(self, outcome: Outcome) -> Outcome:
        if outcome.is_news and self._session.steps is None:
            for record in (*outcome.displaced, outcome.record):
                self._turn.note(record, final=True)
        return outcome
