"""Turning an attempt into facts for the ledger."""

import time
from dataclasses import replace

import polars as pl

from data_engine.errors import DataError, FlowExecutionError, describe_error
from data_engine.model.facts import File, Result, SetbackKind, Stage, Success
from data_engine.model.inputs import as_given
from data_engine.model.steps import MAIN, REJECTS
from data_engine.reading import ReadError
from data_engine.reading.listener import REJECTS_SCHEMA
from data_engine.runtime import failures
from data_engine.runtime.handwritten.ownership import OutputTakenError
from data_engine.runtime.handwritten.rows import carried_rows, still_there
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.steps.writing import keep_hand_written_frame
from data_engine.storage.names import located

_MOST_NOTES = 10


def with_success(attempt: Attempt, *, is_repeat: bool) -> File:
    """The file after its steps have succeeded. With `is_repeat`, they ran only to give sinks a context."""
    file, last, flow, made = attempt.file, attempt.file.latest, attempt.flow, attempt.made
    skipped = attempt.sinks.were_skipped
    given = _results_so_far(attempt)
    # What a sink wrote stays if the sink does not run again, and is then older than the other outputs.
    by_sinks = (
        [one for one in last.results if one.by_sink and not _is_given(one, given)] if last and skipped else []
    )
    carried = carried_rows(flow, attempt.run.facts.on_delete, last, file, [*given, *by_sinks]) if last else []
    old_files = [one for one in file.written if one.is_current and one.by_sink] if skipped else []
    is_stale = skipped and (by_sinks or old_files or file.version.sinks_wrote)
    success = Success(
        id=made.id,
        at=max(time.time(), last.at + 1e-6 if last else 0),
        key=file.key,
        version=file.version.id,
        digest=file.version.digest,
        size=file.version.size,
        time=last.time
        if last and last.version != file.version.id and _has_same_rows(last, given)
        else file.version.time,
        code=flow.version,
        inputs=as_given(attempt.run.inputs),
        uses=dict(attempt.uses.values),
        members=attempt.fetched.members if flow.places.is_batch else {},
        results=(*given, *by_sinks, *carried),
        made_by=attempt.run.made_by.get(file.key, ()),
        left_out=attempt.report.left_out,
        notes=tuple(dict.fromkeys(made.notes))[:_MOST_NOTES],
        own_sql=made.own_sql,
        stale=(last.stale if last and is_repeat else "what its sink wrote is from an earlier run")
        if is_stale
        else "",
    )
    staying = {one.path for one in old_files if located(one.path, flow.home).exists()}
    earlier = (
        one._replace(is_current=one.path in staying)
        for one in file.written
        if one.kind == "own" or one.path in staying
    )
    file = replace(file.with_success(success), written=tuple(earlier)).without("launch", "steps", "sync")
    return _with_hand_files(
        attempt, replace(file, version=attempt.sinks.noted_in(replace(file.version, time=success.time)))
    )


def with_sinks_work(attempt: Attempt) -> File:
    """The file after a sink that ran once its outputs were visible."""
    file = attempt.file
    if success := file.success(attempt.made.id):
        given = [one for one in _results_so_far(attempt) if one.by_sink]
        results = (*(one for one in success.results if not _is_given(one, given)), *given)
        attempt.uses.finish()
        file = file.with_success(replace(success, results=results, uses=dict(attempt.uses.values)))
    return _with_hand_files(attempt, replace(file, version=attempt.sinks.noted_in(file.version)))


def with_stored_steps(attempt: Attempt) -> File:
    """The file after some stored steps have run alone. They change nothing but their own results."""
    file, given = attempt.base or attempt.file, attempt.made.results
    if (success := file.shown or file.latest) is None:
        return file
    closing, known = attempt.run.facts.choice.closing, {one.content for one in success.results}
    if closing and closing.covers(file.key) and not known.issuperset(one.content for one in given):
        raise DataError(
            "The step gives other rows in a closed period. Run the whole flow, which holds the change."
        )
    return file.with_success(
        replace(success, results=(*(one for one in success.results if not _is_given(one, given)), *given))
    )


def with_failure(attempt: Attempt, stage: Stage, cause: BaseException) -> tuple[File, FlowExecutionError]:
    """The file after a step or a sink has raised, and the error to report."""
    flow, item, uses = attempt.flow, attempt.failed_items.get(id(cause)), dict(attempt.uses.values)
    error = failures.error_for(
        flow, item.name if item else attempt.file_name, describe_error(cause), cause, attempt.step_label
    )
    error.source_path = item or attempt.source_path
    uses["writes:"] = attempt.run.dependencies.value("writes:")
    if isinstance(cause, OutputTakenError):
        uses[f"owner:{cause.path}"] = attempt.run.dependencies.value(f"owner:{cause.path}")
    kind, rejects = _kind_of(attempt, stage, cause), ""
    if isinstance(cause, ReadError):
        attempt.made.rejects.append(attempt.under_its_key(cause.rejects))
    if kind == "data" and attempt.made.rejects:
        frame = pl.concat([pl.DataFrame(schema=REJECTS_SCHEMA), *attempt.made.rejects])
        rejects = attempt.made.add(frame, flow.id, Result(output=REJECTS, content="")).stored
    attempt.made.objects = {
        name: content for name, content in attempt.made.objects.items() if name == rejects
    }
    inputs = as_given(attempt.run.inputs)
    setback = failures.setback_for(
        attempt.file, stage, kind, error, code=flow.version, uses=uses, inputs=inputs, rejects=rejects
    )
    return attempt.file.without("launch").with_setback(setback), error


def _kind_of(attempt: Attempt, stage: Stage, cause: BaseException) -> SetbackKind:
    kind = "data" if any(attempt.report.checks.values()) else failures.kind_of(cause)
    if kind == "data" and (
        stage == "sinks" or not all(path.exists() for path in attempt.fetched.local_paths)
    ):
        return "error"  # A file was away, and may come back unchanged.
    return (
        "error" if kind == "busy" and attempt.made.own_sql else kind
    )  # Its own SQL would append with every try.


def _results_so_far(attempt: Attempt) -> list[Result]:
    keep_hand_written_frame(attempt)
    if attempt.report.last_frame:
        attempt.report.written.setdefault(MAIN, attempt.report.last_frame)
    has_own_sql = attempt.made.own_sql or attempt.sinks.ran_own_sql
    return still_there(attempt.run.opened, attempt.made.results) if has_own_sql else attempt.made.results


def _with_hand_files(attempt: Attempt, file: File) -> File:
    if not attempt.mirror:
        return file
    written = {one.path: one for one in file.written if one.path not in attempt.mirror.deleted}
    written |= {one.path: one for one in attempt.mirror.written()}
    return replace(file, written=tuple(written.values()), journal=attempt.mirror.journal_id)


def _is_given(old: Result, given: list[Result]) -> bool:
    return any(
        (one.output, one.table, one.match, bool(one.path))
        == (old.output, old.table, old.match, bool(old.path))
        for one in given
    )


def _has_same_rows(last: Success, given: list[Result]) -> bool:
    """Whether a new version gives the rows that the one before it gave, as when a workbook is saved again."""
    before, now = (
        {one.content for one in some if one.output != REJECTS and not one.is_carried}
        for some in (last.results, given)
    )
    return bool(now) and before == now
