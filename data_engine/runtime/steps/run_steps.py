"""Running a flow's steps in order."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import polars as pl

from data_engine.errors import DataError, FlowValidationError, describe_error
from data_engine.model import steps as kinds
from data_engine.model.steps import MAIN, Step, declared_columns
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.outcome import FrameSummary
from data_engine.runtime.running.sinks import LateSink
from data_engine.runtime.steps import collecting, reading, writing
from data_engine.runtime.steps.cache_version import cache_version
from data_engine.runtime.steps.incremental import run_incremental
from data_engine.runtime.steps.mapping import run_map
from data_engine.runtime.steps.stored_inputs import restore_inputs, store_inputs
from data_engine.runtime.steps.synthetic import synthetic_frame
from data_engine.runtime.steps.workbooks import write_excel


def run_steps(attempt: Attempt) -> None:
    """Run the flow's steps, or those that the run has chosen, and keep the implicit outputs."""
    alone, steps = attempt.run.steps, attempt.flow.steps
    chosen = alone or range(len(steps))
    if not (alone or attempt.is_preview):
        collecting.note_folders(attempt)
    # The loop goes one step further, because a stored step that comes next must have its inputs stored.
    for number in range(chosen.start, min(chosen.stop + 1, len(steps))):
        step = steps[number]
        attempt.step_label = step.label
        if isinstance(step, kinds.StoredCall) and not attempt.is_preview:
            (restore_inputs if alone and number == chosen.start else store_inputs)(step, attempt)
        if number in chosen:
            _run_step(step, number, attempt)
        if attempt.until in attempt.context.objects:
            return
    if alone is None and writing.writes_implicitly(attempt):
        _run_step(kinds.WriteParquet(name=MAIN, label="Write Parquet"), len(steps), attempt)
    attempt.step_label = None
    if alone is None:
        writing.store_rejects(attempt)


def _run_step(step: Step, number: int, attempt: Attempt) -> None:
    """Run one step, with its `use` and `save_as`."""
    context = attempt.context
    attempt.run.stop_if_asked()
    attempt.step_label = step.label
    started = time.perf_counter()
    if context.debug:
        context.debug.set_step(step.label)
    if step.use:
        if step.use not in context.objects:
            saved = ", ".join(context.objects) or "nothing"
            raise FlowValidationError(f"use={step.use!r} names nothing saved before it. Saved: {saved}.")
        context.current = context.objects[step.use]
    context.current = _value(step, number, attempt)
    if isinstance(step, kinds.StoredCall):
        writing.store_result(step, attempt)
    if step.save_as:
        context.objects[step.save_as] = context.current
    if isinstance(context.current, pl.DataFrame):
        attempt.report.last_frame = FrameSummary(context.current.height, context.current.schema)
    attempt.report.seconds.append((step.label, time.perf_counter() - started))


def _value(step: Step, number: int, attempt: Attempt) -> object:
    """Do what a step does, and give the value for the next step."""
    context = attempt.context
    match step:
        case kinds.Call():
            return _noting_path(step.fn(context), step, attempt)
        case kinds.Collect():
            return collecting.collect(step, attempt)
        case kinds.Map():
            with cache_version(attempt, number) if step.cache else nullcontext() as version:
                return run_map(step, version, attempt)
        case kinds.Incremental():
            with cache_version(attempt, number) as version:
                return run_incremental(step, version, attempt)
        case kinds.Read() if attempt.synthetic:
            frame = reading.with_fields(synthetic_frame(_declared_at(number, attempt), step.label), attempt)
            return frame.lazy() if step.options.get("lazy") else frame
        case kinds.Read():
            return reading.read(step, attempt)
        case kinds.Load():
            return _load(step, number, attempt)
        case kinds.Sink() if not attempt.is_preview:
            _reach_sink(step, number, attempt)
        case kinds.Expect():
            with _checking(number, attempt):
                return reading.expect(step, attempt)
        case kinds.Check():
            with _checking(number, attempt):
                passing_on = context.current
                verdict = step.fn(context)
                # NumPy's False, which pandas comparisons give, is not Python's.
                if type(verdict).__name__ in ("bool", "bool_") and not verdict:
                    raise DataError(f"The check {step.label} returned False.")
                context.current = passing_on
        case kinds.WriteParquet():
            writing.write_parquet(step, attempt)
        case kinds.WriteExcel():
            write_excel(step, attempt)
        case kinds.WriteTable():
            writing.write_table(step, attempt)
    return context.current


def run_sink(step: kinds.Sink, attempt: Attempt) -> None:
    sinks, results = attempt.sinks, len(attempt.made.results)
    attempt.made.own_sql |= attempt.databases.were_changed()
    sinks.is_running = True
    try:
        with attempt.mirror.for_a_sink() as changed:
            _noting_path(step.fn(attempt.context), step, attempt)
    finally:
        sinks.is_running = False
        sinks.ran_own_sql |= attempt.databases.were_changed()
    sinks.mark_done(step, has_written=bool(changed) or len(attempt.made.results) != results)


def _reach_sink(step: kinds.Sink, number: int, attempt: Attempt) -> None:
    """Run a sink now, or leave it until the outputs are visible, unless it has run for this version."""
    sinks, context = attempt.sinks, attempt.context
    if sinks.has_run(step) or attempt.run.steps:
        return
    if sinks.is_late(number):
        sinks.late.append(LateSink(step, context.current, dict(context.objects)))
        return
    run_sink(step, attempt)
    version = sinks.noted_in(attempt.file.version, may_be_undone=True)
    attempt.save(replace(attempt.file, version=version))


@contextmanager
def _checking(number: int, attempt: Attempt) -> Iterator[None]:
    """Report whether the check in the block passed."""
    try:
        yield
    except Exception as error:
        attempt.report.checks[number] = describe_error(error)
        raise
    attempt.report.checks[number] = None


def _noting_path(result: object, step: Step, attempt: Attempt) -> object:
    """Pass a step's result on. If it is a path, note it as one of the step's outputs."""
    if isinstance(result, Path) and result.exists():
        attempt.context.metadata.setdefault("step_outputs", {})[step.label] = result
        attempt.made.returned.append(path := Path(os.path.normpath(result.absolute())))
        attempt.mirror.adopt(path)
    return result


def _load(step: kinds.Load, number: int, attempt: Attempt) -> pl.LazyFrame:
    """Read another flow's output, and note it as a dependency."""
    run = attempt.run
    if attempt.synthetic:
        link = run.opened.catalog.link(attempt.flow, step.target)
        columns = {**link.flow.columns_of(link.output), **_declared_at(number, attempt)}
        return synthetic_frame(columns, step.target).lazy()
    attempt.uses.note("load", step.target)
    attempt.report.left_out |= run.dependencies.loaded(step.target).left_out
    return run.load(step.target)


def _declared_at(number: int, attempt: Attempt) -> kinds.Columns:
    """The columns that a step declares, with the contracts that follow it directly."""
    step, *later = attempt.flow.steps[number:]
    contracts = list(takewhile(lambda following: isinstance(following, kinds.Expect), later))
    return declared_columns([step, *contracts])
