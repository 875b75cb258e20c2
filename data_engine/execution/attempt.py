"""One attempt at one unit: run its steps, then keep everything they wrote, or put it all back."""

import time
from contextlib import ExitStack
from dataclasses import replace

import polars as pl

from data_engine.authoring.flow import Flow
from data_engine.discovery.loading import describe_error
from data_engine.errors import FlowExecutionError, FlowValidationError, LockTimeoutError
from data_engine.execution.commit import commit, set_aside
from data_engine.execution.mirror import OutputTakenError
from data_engine.execution.report import Outcome
from data_engine.execution.session import Session
from data_engine.execution.sources import Sighting, signature_now
from data_engine.execution.steps import run_steps
from data_engine.execution.unit import Unit
from data_engine.storage.scope import active_unit
from data_engine.tracking.records import Record

TRIES_WHILE_MOVING = 3
MOVED = "it changed while it was being read"
_DIED = "the process died while working on it (a crash, a kill, or out of memory)"
_STEP_ERRORS = (Exception, SystemExit, pl.exceptions.PanicException)
_LONGEST_REASON = 2000


def attempt(
    session: Session, previous: Record | None, seen: Sighting, unit_type: type[Unit] = Unit
) -> Outcome:
    unit = unit_type(session, previous, failure_record(session, previous, seen, _DIED))
    session.note(unit.if_it_dies)
    unit.memory.forget_debug()
    with ExitStack() as cleanup:
        cleanup.callback(active_unit.reset, active_unit.set(unit))
        cleanup.callback(unit.databases.release)
        undo = cleanup.enter_context(ExitStack())
        for part in (unit.memory, unit.mirror, unit.databases):
            undo.callback(part.undo)
        try:
            _refuse_own_offspring(session.flow, seen)
            unit.mirror.protect_earlier()
            if old := session.old_names.get(seen.key):
                set_aside(unit, old)
            run_steps(unit)
            if seen.has_moved():
                return _moved(unit)
            if unit.if_it_dies.laps >= TRIES_WHILE_MOVING - 1 and (setting := unit.changed_setting()):
                return _never_still(unit, f"{setting} changed while it was being used")
            record, displaced = commit(unit, previous)
        except _STEP_ERRORS as error:
            return _moved(unit) if seen.has_moved() else _failed(unit, error)
        undo.pop_all()
        return replace(_outcome(unit, record), displaced=displaced)


def failure_record(session: Session, previous: Record | None, seen: Sighting, what: str) -> Record:
    """Whatever the last success left is still there, and stays on record."""
    flow, version = session.flow, session.flow.origin.version or ""
    last = previous or Record(key=seen.key, outcome="failed", at=0)
    again = (
        last.outcome in ("failed", "interrupted")
        and (last.digest, last.version) == (seen.digest, version)
        and all(session.uses.value(name) == value for name, value in last.uses.items())
    )
    return replace(
        last,
        outcome="failed",
        at=time.time(),
        signature=seen.signature,
        digest=seen.digest,
        made_by=seen.made_by,
        origin=seen.origin,
        version=version,
        uses={},
        inputs={
            name: {"start": days.start, "end": days.end} for name, days in session.inputs.items() if days
        },
        reason=_sentence(flow, flow.places.file_name(seen.key), what),
        attempts=last.attempts + 1 if again else 1,
        transient=False,
        leaving=False,
        renamed_from=old.key if (old := session.old_names.get(seen.key)) else last.renamed_from,
    )


def error_for(flow: Flow, key: str, what: str, cause: BaseException | None = None) -> FlowExecutionError:
    """For a failure outside any step."""
    message = _sentence(flow, flow.places.file_name(key), what)
    error = FlowExecutionError(message, flow_name=flow.short_name, source_path=flow.places.source_file(key))
    error.__cause__ = cause
    return error


def _refuse_own_offspring(flow: Flow, seen: Sighting) -> None:
    if flow.id in seen.made_by:
        raise FlowValidationError(
            f"It was made from this flow's own output ({' -> '.join(seen.made_by)}), so running it would "
            "never end. Move the mirrors out of the watched folder, or narrow extensions."
        )


def _moved(unit: Unit) -> Outcome:
    laps = unit.if_it_dies.laps + 1
    if laps >= TRIES_WHILE_MOVING:
        return _never_still(unit, MOVED)
    reason = _sentence(unit.flow, unit.file_name, MOVED)
    record = replace(unit.if_it_dies, outcome="interrupted", at=time.time(), digest="", reason=reason)
    return Outcome(replace(record, attempts=0, laps=laps))


def _never_still(unit: Unit, what: str) -> Outcome:
    """A step that writes to its own input would run for ever. It fails, and its own writes do not wake it."""
    error = error_for(unit.flow, unit.key, f"{what}, time after time. Does a step write to it?")
    laps = unit.if_it_dies.laps + 1
    signature = signature_now(unit.session, unit.key) or unit.if_it_dies.signature
    record = replace(
        unit.if_it_dies, at=time.time(), signature=signature, digest="", uses={}, reason=str(error)
    )
    return Outcome(replace(record, attempts=laps, laps=laps), error=error)


def _failed(unit: Unit, cause: BaseException) -> Outcome:
    flow, blamed = unit.flow, unit.blame.get(id(cause))
    file, what = blamed.name if blamed else unit.file_name, describe_error(cause)
    named_already = file and what.startswith(file)
    where = [None if named_already else file, unit.step_label and f'step "{unit.step_label}"']
    error = FlowExecutionError(
        _sentence(flow, ", ".join(filter(None, where)), what),
        flow_name=flow.short_name,
        step_label=unit.step_label,
        source_path=blamed or flow.places.source_file(unit.key),
    )
    error.__cause__ = cause
    blocker = {f"owner:{cause.output}": cause.owner} if isinstance(cause, OutputTakenError) else {}
    # Windows says "permission denied" of a workbook that someone has open.
    in_use = isinstance(cause, LockTimeoutError | PermissionError)
    record = replace(
        unit.if_it_dies,
        at=time.time(),
        uses=unit.uses | blocker,
        reason=str(error)[:_LONGEST_REASON],
        transient=in_use and not unit.databases.changed_by_steps(),
    )
    return replace(_outcome(unit, record), error=error)


def _outcome(unit: Unit, record: Record) -> Outcome:
    context = unit.context
    unit.report.metadata = context.metadata
    unit.report.artifacts = context.debug.artifacts if context.debug else []
    # A run with a history may be thousands of files long, so it lets go of their frames.
    return Outcome(record, unit.report, context=None if unit.session.keeps_history else context)


def _sentence(flow: Flow, where: str | None, what: str) -> str:
    return ": ".join(filter(None, [flow.short_name, where, what]))
