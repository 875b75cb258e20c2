"""Turning an attempt into facts for the ledger."""

import time
from dataclasses import replace

import polars as pl

from data_engine.errors import DataError, FlowExecutionError, describe_error
from data_engine.model.facts import File, Result, SetbackKind, Stage, Success
from data_engine.model.inputs import as_given
from data_engine.model.steps import MAIN, REJECTS
from data_engine.planning.facts import Facts
from data_engine.planning.present import why_out_of_date
from data_engine.reading import ReadError
from data_engine.reading.listener import REJECTS_SCHEMA
from data_engine.runtime import failures
from data_engine.runtime.handwritten.ownership import OutputTakenError
from data_engine.runtime.handwritten.rows import carried_rows, still_there
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.made import without_older
from data_engine.runtime.steps.writing import keep_hand_written_frame
from data_engine.storage.names import located

_MOST_NOTES = 10


def with_success(attempt: Attempt) -> File:
    """The file after its steps have succeeded."""
    file, last, run, made = attempt.file, attempt.file.latest, attempt.run, attempt.made
    given, skipped = _results_so_far(attempt), attempt.sinks.were_skipped
    # What a sink wrote stays if the sink does not run again, and is then older than the other outputs.
    by_sinks = [one for one in without_older(last.results, given) if one.by_sink] if last and skipped else []
    old_files = [one for one in file.written if one.is_current and one.by_sink] if skipped else []
    is_stale = skipped and (by_sinks or old_files or file.version.sinks_wrote)
    carried = carried_rows(run.flow, run.facts.on_delete, last, file, [*given, *by_sinks]) if last else []
    success = Success(
        id=made.id,
        at=max(time.time(), last.at + 1e-6 if last else 0),
        key=file.key,
        version=file.version.id,
        digest=file.version.digest,
        size=file.version.size,
        time=_time_of_version(file, given),
        code=run.flow.version,
        inputs=as_given(run.inputs),
        uses=dict(attempt.uses.values),
        members=attempt.fetched.members if run.flow.places.is_batch else {},
        results=(*given, *by_sinks, *carried),
        made_by=run.made_by.get(file.key, ()),
        left_out=attempt.report.left_out,
        notes=tuple(dict.fromkeys(made.notes))[:_MOST_NOTES],
        own_sql=made.own_sql,
        stale=_why_stale(file, run.facts) if is_stale else "",
    )
    staying = {one.path for one in old_files if located(one.path, run.flow.home).exists()}
    earlier = (one for one in file.written if one.kind == "own" or one.path in staying)
    file = replace(
        file.without("launch", "steps", "sync"),
        successes=(*file.successes, success),
        written=tuple(one._replace(is_current=one.path in staying) for one in earlier),
        version=attempt.sinks.noted_in(replace(file.version, time=success.time)),
    )
    return _with_hand_files(attempt, file)


def with_sinks_work(attempt: Attempt) -> File:
    """The file after a sink that ran once its outputs were visible."""
    file = attempt.file
    if success := file.success(attempt.made.id):
        success = _with_results(success, [one for one in _results_so_far(attempt) if one.by_sink])
        attempt.uses.finish()
        file = file.with_success(replace(success, uses=dict(attempt.uses.values)))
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
    return file.with_success(_with_results(success, given))


def with_failure(attempt: Attempt, stage: Stage, cause: BaseException) -> tuple[File, FlowExecutionError]:
    """The file after a step or a sink has raised, and the error to report."""
    flow, item, uses = attempt.flow, attempt.failed_items.get(id(cause)), dict(attempt.uses.values)
    name = item.name if item else attempt.file_name
    error = failures.error_for(flow, name, describe_error(cause), cause, attempt.step_label)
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
    attempt.made.objects = {one: content for one, content in attempt.made.objects.items() if one == rejects}
    inputs = as_given(attempt.run.inputs)
    setback = failures.setback_for(
        attempt.file, stage, kind, error, code=flow.version, uses=uses, inputs=inputs, rejects=rejects
    )
    return attempt.file.without("launch").with_setback(setback), error


def _kind_of(attempt: Attempt, stage: Stage, cause: BaseException) -> SetbackKind:
    kind = "data" if any(attempt.report.checks.values()) else failures.kind_of(cause)
    if kind == "data" and stage == "sinks":
        return "error"
    if kind == "data" and not all(path.exists() for path in attempt.fetched.local_paths):
        return "error"  # A file was away, and may come back unchanged.
    if kind == "busy" and attempt.made.own_sql:
        return "error"  # Its own SQL would append with every try.
    return kind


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
    written |= {one.path: one for one in attempt.mirror.written().values()}
    return replace(file, written=tuple(written.values()), journal=attempt.mirror.journal_id)


def _with_results(success: Success, given: list[Result]) -> Success:
    return replace(success, results=(*without_older(success.results, given), *given))


def _why_stale(file: File, facts: Facts) -> str:
    """Steps that ran only to give the sinks a context leave what the sinks wrote as fresh as it was."""
    last = file.latest
    if last and last.version == file.version.id and not why_out_of_date(file, last, facts)[0]:
        return last.stale
    return "what its sink wrote is from an earlier run"


def _time_of_version(file: File, given: list[Result]) -> float:
    """A version that gives the same rows as the last, as when a workbook is saved again, keeps that time."""
    if (last := file.latest) is None or last.version == file.version.id:
        return file.version.time
    before, now = (
        {one.content for one in some if one.output != REJECTS and not one.is_carried}
        for some in (last.results, given)
    )
    return last.time if now and before == now else file.version.time
