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
from data_engine.errors import FlowExecutionError
from data_engine.execution.attempt import MOVED, attempt, describe, failure_record, remove_unit
from data_engine.execution.memory import prune
from data_engine.execution.pool import Pool
from data_engine.execution.report import Outcome
from data_engine.execution.session import Session, Writers
from data_engine.execution.sources import Sighting, sight
from data_engine.tracking.launches import Launch, rivals
from data_engine.tracking.outputs import workspace_of
from data_engine.tracking.plan import Facts, judge
from data_engine.tracking.records import Ledger, Record
from data_engine.tracking.renames import Arrival, sort_out
from data_engine.tracking.scan import scan, signature_of, units_of
from data_engine.tracking.survey import Stillness, Survey, age, survey
from data_engine.tracking.turns import Turn

TRIES_WHILE_MOVING = 3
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
        look = survey(session.flow, session.catalog, session.ledger, only={*self.keys, *self._gone})
        session.listing, self._facts, self._looked_at = look.listing, look.facts, time.monotonic()
        self._records = dict(look.facts.records)
        dealt_with = set()
        for record in self._clear_away(look):
            dealt_with.add(record.key)
            yield Outcome(self._final(record))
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
            if keys is None:
                if not look.listing.reachable:
                    raise FlowExecutionError(
                        f"{flow.short_name}: {look.listing.problem}", flow_name=flow.short_name
                    )
                keys = list(look.facts.units)
            chosen = set(keys)
            gone = [status.key for status in look.statuses if status.action == "remove"]
            gone += [old for status in look.statuses if status.key in chosen for old in status.renamed_from]
        return list(keys), [] if session.steps else list(dict.fromkeys(gone or ()))

    def _clear_away(self, look: Survey) -> Iterator[Record]:
        """Old names go first, so that no step sees a renamed file's rows twice."""
        session, facts = self._session, look.facts
        absent = (self._records.keys() - facts.units.keys() - facts.doubts.keys()) & set(self._gone)
        arrivals, seen = [], {}
        for key, *_, candidates in look.statuses:
            if candidates:
                with suppress(OSError):
                    seen[key] = sight(session, key)
                digest = seen[key].digest if key in seen else None
                arrivals.append(Arrival(key, digest, self._records.get(key), candidates))
        vanished = {key: self._records[key] for key in absent}
        leaving, held = sort_out(vanished, arrivals, facts.watch, force=self._launch.force)
        for key in sorted(leaving):
            yield remove_unit(session, self._records.pop(key))
        for key, old in held.items():
            yield Record(
                key=key,
                outcome="held",
                at=time.time(),
                signature=seen[key].signature,
                digest=old.digest,
                version=old.version,
                own_sql=old.own_sql,
                renamed_from=old.key,
            )

    def _work(self, key: str) -> Outcome | None:
        outcome = self._outcome(key)
        for _ in range(TRIES_WHILE_MOVING - 1):
            if not (outcome and outcome.record.outcome == "interrupted" and self._launch.force):
                break
            self._records[key] = outcome.record
            outcome = self._outcome(key)
        if outcome and outcome.is_news:
            for record in (*outcome.displaced, outcome.record):
                self._final(record)
        return outcome

    def _outcome(self, key: str) -> Outcome | None:
        session, force, previous = self._session, self._launch.force, self._records.get(key)
        flow, facts = session.flow, self._facts
        # A batch that has never run may start on an empty folder; one that has must not be emptied by it.
        first_batch = flow.places.source_file(key) is None and not (previous and previous.written_at)
        if session.steps:
            return attempt(session, previous, Sighting(key, (0, 0, 0), "", {}))
        if (key not in facts.units or key in facts.doubts) and not (force and first_batch):
            return self._absent(key, previous) if force else None
        still = self._wait_until_still(key, LONGEST_SETTLING if force else 0)
        if not still and flow.trigger.starts_itself and not force:
            return None
        try:
            seen = sight(session, key)
        except OSError as error:
            return self._unreadable(key, previous, error)
        if not still:
            record = failure_record(session, previous, seen, describe(flow, key, MOVED))
            return Outcome(replace(record, outcome="interrupted", digest="", attempts=0))
        if previous and not force and previous.digest == seen.digest:
            same = replace(previous, signature=seen.signature)
            if not judge(key, seen.signature, same, _now(facts)).action:
                return (
                    Outcome(previous, is_news=False)
                    if same == previous
                    else Outcome(replace(same, at=time.time()))
                )
        return attempt(session, previous, seen)

    def _wait_until_still(self, key: str, patience: float) -> bool:
        """Wait out `settle`. A source that changes again gets `patience` more seconds."""
        session = self._session
        flow, settle = session.flow, session.flow.trigger.settle
        deadline, last, since = time.monotonic() + patience, self._facts.units.get(key), self._looked_at
        while True:
            if file := flow.places.source_file(key):
                signature = signature_of(file)
            else:
                session.listing = scan(flow, session.owners)
                signature = units_of(flow, session.listing).get(WHOLE)
            if signature != last:
                last, since = signature, time.monotonic()
            left = settle - max(age(signature[2]), time.monotonic() - since) if signature else 0
            if left <= 0:
                return True
            if since > deadline:
                return False
            session.stop_if_asked()
            time.sleep(min(left, 1))

    def _absent(self, key: str, previous: Record | None) -> Outcome:
        """Asked for by name, but not there. An orphan in a backfill is no error; a folder that is down is."""
        flow, listing = self._session.flow, self._session.listing
        name = flow.places.file_name(key)
        doubt = self._facts.doubts.get(key) or listing.doubt(name or "")
        if previous and previous.outcome == "done" and flow.places.per_file and not doubt:
            return Outcome(previous, is_news=False)
        message = doubt or (
            f"{name} is not in {flow.places.source_root}."
            if name
            else f"{flow.places.source} has no files to read."
        )
        error = FlowExecutionError(
            f"{flow.short_name}: {message}",
            flow_name=flow.short_name,
            source_path=flow.places.source_file(key),
        )
        return Outcome(
            previous or Record(key=key, outcome="removed", at=time.time()), error=error, is_news=False
        )

    def _unreadable(self, key: str, previous: Record | None, cause: OSError) -> Outcome | None:
        if isinstance(cause, FileNotFoundError):  # gone since the scan; the next look will see to it
            return self._absent(key, previous) if self._launch.force else None
        flow = self._session.flow
        message = f"{flow.short_name}: {cause.filename} cannot be read ({cause.strerror}). Close it, or check its permissions."
        error = FlowExecutionError(
            message, flow_name=flow.short_name, source_path=flow.places.source_file(key)
        )
        error.__cause__ = cause
        seen = Sighting(key, self._facts.units[key], "", {})
        return Outcome(
            replace(failure_record(self._session, previous, seen, message), transient=True), error=error
        )

    def _final(self, record: Record) -> Record:
        if self._session.steps is None:
            self._turn.note(record, final=True)
        return record


def _now(facts: Facts) -> Facts:
    """The facts for a file that this run has waited for."""
    return replace(facts, now=time.time(), unsettled=frozenset())
