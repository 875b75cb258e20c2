"""One attempt at one unit: run its steps, then keep everything they wrote, or put it all back."""

import time
from contextlib import ExitStack
from dataclasses import replace

import polars as pl

from data_engine.authoring.flow import Flow
from data_engine.authoring.steps import MAIN
from data_engine.discovery.loading import describe_error
from data_engine.errors import FlowExecutionError, LockTimeoutError
from data_engine.execution.databases import remove_rows
from data_engine.execution.memory import Memory
from data_engine.execution.mirror import OutputTakenError, remove_empty_folders, remove_outputs
from data_engine.execution.report import Outcome
from data_engine.execution.session import Session
from data_engine.execution.sources import Sighting
from data_engine.execution.steps import run_steps
from data_engine.execution.unit import Unit
from data_engine.execution.writing import find_own_output
from data_engine.storage.scope import active_unit
from data_engine.tracking.records import Record

DIED = "the process died while working on it (a crash, a kill, or out of memory)"
MOVED = "it changed while it was being read"
STEP_ERRORS = (Exception, SystemExit, pl.exceptions.PanicException)
LONGEST_REASON = 2000


def attempt(
    session: Session, previous: Record | None, seen: Sighting, unit_type: type[Unit] = Unit
) -> Outcome:
    died = describe(session.flow, seen.key, DIED)
    unit = unit_type(session, previous, failure_record(session, previous, seen, died))
    session.note(unit.if_it_dies)
    unit.memory.forget_debug()
    with ExitStack() as cleanup:
        cleanup.callback(active_unit.reset, active_unit.set(unit))
        cleanup.callback(unit.databases.release)
        cleanup.callback(unit.memory.discard)
        undo = cleanup.enter_context(ExitStack())
        undo.callback(unit.mirror.undo)
        try:
            run_steps(unit)
            if seen.has_moved():
                return _interrupted(unit)
            outcome = _commit(unit, previous)
        except STEP_ERRORS as error:
            return _interrupted(unit) if seen.has_moved() else _failed(unit, error)
        undo.pop_all()
        return outcome


def describe(flow: Flow, key: str, what: str) -> str:
    return ": ".join(filter(None, [flow.short_name, flow.places.file_name(key), what]))


def failure_record(session: Session, previous: Record | None, seen: Sighting, reason: str) -> Record:
    """Whatever the last success left is still there, and stays on record."""
    version = session.flow.origin.version or ""
    last = previous or Record(key=seen.key, outcome="failed", at=0)
    again = last.outcome in ("failed", "interrupted") and (last.digest, last.version) == (
        seen.digest,
        version,
    )
    again = again and all(session.uses.value(name) == value for name, value in last.uses.items())
    return replace(
        last,
        outcome="failed",
        at=time.time(),
        signature=seen.signature,
        digest=seen.digest,
        version=version,
        uses={},
        inputs={
            name: {"start": given.start, "end": given.end} for name, given in session.inputs.items() if given
        },
        reason=reason[:LONGEST_REASON],
        attempts=last.attempts + 1 if again else 1,
        transient=False,
        renamed_from=None,
    )


def remove_unit(session: Session, record: Record) -> Record:
    """Take away a vanished file's own outputs, rows and state."""
    remove_rows(session, session.flow.id, record.rows)
    remove_outputs(session, record.key, record.outputs)
    if mirror := session.flow.places.mirror:
        remove_empty_folders(mirror, record.outputs)
    Memory(session, record.key).forget()
    return Record(key=record.key, outcome="removed", at=time.time())


def _commit(unit: Unit, previous: Record | None) -> Outcome:
    session, watch = unit.session, unit.flow.trigger
    outputs, shared = unit.mirror.written()
    find_own_output(unit, (*outputs, *shared))
    if unit.last_frame:
        unit.report.written.setdefault(MAIN, unit.last_frame)
    if new := [name for name in outputs if name not in unit.if_it_dies.outputs]:
        unit.expect_death(outputs=(*unit.if_it_dies.outputs, *new))
    record = replace(
        unit.if_it_dies,
        outcome="done",
        at=time.time(),
        written_at=time.time(),
        unreadable=tuple(session.listing.unreadable) if not unit.file_name else (),
        inputs={},
        outputs=outputs,
        shared=shared,
        rows=tuple(unit.databases.rows),
        frames=unit.frames,
        own_sql=unit.databases.ran_own_sql(),
        reason="",
        attempts=0,
    )
    displaced = []
    for (flow_id, key), owner in unit.mirror.displaced.items():
        if flow_id == unit.flow_id:
            leftovers = tuple(name for name in owner.record.outputs if not unit.mirror.holds(name))
            displaced.append(remove_unit(session, replace(owner.record, key=key, outputs=leftovers)))
        elif flow_id.partition("/")[0] == unit.flow_id.partition("/")[0]:
            remove_rows(session, flow_id, owner.record.rows)
    if previous and session.steps is None:
        remove_rows(session, unit.flow_id, [rows for rows in previous.rows if not rows.is_among(record.rows)])
        # A scheduled or manual flow may name its outputs by date, and mean to keep the earlier ones.
        if watch.starts_itself or watch.on_delete == "remove":
            remove_outputs(
                session, unit.key, [name for name in previous.outputs if not unit.mirror.holds(name)]
            )
    unit.memory.commit()
    unit.mirror.commit(record)
    return replace(_outcome(unit, record), displaced=tuple(displaced))


def _interrupted(unit: Unit) -> Outcome:
    attempts = unit.if_it_dies.attempts - 1
    return Outcome(
        replace(
            unit.if_it_dies,
            outcome="interrupted",
            reason=describe(unit.flow, unit.key, MOVED),
            digest="",
            attempts=attempts,
        )
    )


def _failed(unit: Unit, cause: BaseException) -> Outcome:
    flow = unit.flow
    blamed = unit.blame.get(id(cause))
    where = [
        name
        for name in (
            blamed.name if blamed else unit.file_name,
            unit.step_label and f'step "{unit.step_label}"',
        )
        if name
    ]
    error = FlowExecutionError(
        ": ".join(filter(None, [flow.short_name, ", ".join(where), describe_error(cause)])),
        flow_name=flow.short_name,
        step_label=unit.step_label,
        source_path=blamed or flow.places.source_file(unit.key),
    )
    error.__cause__ = cause
    uses = unit.uses | ({f"owner:{cause.output}": cause.owner} if isinstance(cause, OutputTakenError) else {})
    record = replace(
        unit.if_it_dies,
        at=time.time(),
        uses=uses,
        reason=str(error)[:LONGEST_REASON],
        transient=isinstance(cause, LockTimeoutError),
    )
    return replace(_outcome(unit, record), error=error)


def _outcome(unit: Unit, record: Record) -> Outcome:
    context = unit.context
    unit.report.metadata = context.metadata
    unit.report.artifacts = context.debug.artifacts if context.debug else []
    # A run with a history may be thousands of files long, so it lets go of their frames.
    return Outcome(record, unit.report, context=None if unit.session.keeps_history else context)
