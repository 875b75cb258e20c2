"""What each kind of step does."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path, PurePosixPath

import polars as pl

from data_engine.authoring import steps as kinds
from data_engine.authoring.batch import Batch, FileRef
from data_engine.authoring.steps import MAIN, Step, declared_columns
from data_engine.discovery.loading import describe_error
from data_engine.errors import DataError, FlowValidationError
from data_engine.execution import writing
from data_engine.execution.caching import run_map
from data_engine.execution.checks import breaches
from data_engine.execution.frames import current_frame
from data_engine.execution.incremental import run_incremental
from data_engine.execution.report import Written
from data_engine.execution.stored_steps import restore_inputs, store_inputs
from data_engine.execution.synthetic import synthetic_frame
from data_engine.execution.unit import Unit
from data_engine.tracking.scan import in_order, is_watched
from data_engine.tracking.uses import collected


def run_steps(unit: Unit) -> None:
    session, steps = unit.session, unit.flow.steps
    chosen = session.steps or range(len(steps))
    for number in range(chosen.start, min(chosen.stop + 1, len(steps))):
        step = steps[number]
        unit.step_label = step.label
        if isinstance(step, kinds.StoredCall) and not session.scratch:
            (restore_inputs if session.steps and number == chosen.start else store_inputs)(step, unit)
        if number in chosen:
            _run_step(step, number, unit)
        if session.until in unit.context.objects:
            return
    if session.steps is None and writing.writes_implicitly(unit):
        _run_step(kinds.WriteParquet(name=MAIN, label="Write Parquet"), len(steps), unit)
    unit.step_label = None


def _run_step(step: Step, number: int, unit: Unit) -> None:
    context = unit.context
    unit.session.stop_if_asked()
    unit.step_label = step.label
    started = time.perf_counter()
    if context.debug:
        context.debug.set_step(step.label)
    if step.use:
        if step.use not in context.objects:
            saved = ", ".join(context.objects) or "nothing"
            raise FlowValidationError(f"use={step.use!r} names nothing saved before it. Saved: {saved}.")
        context.current = context.objects[step.use]
    context.current = _value(step, number, unit)
    if isinstance(step, kinds.StoredCall):
        writing.store_result(step, unit)
    if step.save_as:
        context.objects[step.save_as] = context.current
    if isinstance(context.current, pl.DataFrame):
        unit.last_frame = Written(context.current.height, context.current.schema)
    unit.report.seconds.append((step.label, time.perf_counter() - started))


def _value(step: Step, number: int, unit: Unit) -> object:
    context = unit.context
    match step:
        case kinds.Call():
            return _noting_path(step.fn(context), step, unit)
        case kinds.Collect():
            return _collect(step, unit)
        case kinds.Map():
            return run_map(step, number, unit)
        case kinds.Incremental():
            return run_incremental(step, number, unit)
        case kinds.Read():
            return _read(step, number, unit)
        case kinds.Load():
            return _load(step, number, unit).lazy()
        case kinds.Sink() if not unit.session.scratch:
            _noting_path(step.fn(context), step, unit)
        case kinds.Expect():
            with _checking(number, unit):
                if found := list(breaches(current_frame(context, "expect"), step)):
                    raise DataError(" ".join(found))
        case kinds.Check():
            with _checking(number, unit):
                passing_on = context.current
                verdict = step.fn(context)
                # NumPy's False, which pandas comparisons give, is not Python's.
                if type(verdict).__name__ in ("bool", "bool_") and not verdict:
                    raise DataError(f"The check {step.label} returned False.")
                context.current = passing_on
        case kinds.WriteParquet():
            writing.write_parquet(step, unit)
        case kinds.WriteTable():
            writing.write_table(step, unit)
    return context.current


@contextmanager
def _checking(number: int, unit: Unit) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        unit.report.checks[number] = describe_error(error)
        raise
    unit.report.checks[number] = None


def _noting_path(result: object, step: Step, unit: Unit) -> object:
    if isinstance(result, Path) and result.exists():
        unit.context.metadata.setdefault("step_outputs", {})[step.label] = result
        unit.returned.append(path := Path(os.path.normpath(result.absolute())))
        unit.mirror.adopt(path)
    return result


def _collect(step: kinds.Collect, unit: Unit) -> Batch[FileRef]:
    flow, session, places = unit.flow, unit.session, unit.flow.places
    is_batch = not places.unit_has_file
    root, listing = collected(flow, step)
    names = set(listing.files)
    if root == places.source_root == places.mirror:
        names = {name for name in names if not session.owners.is_output(root / name, flow)}
    if is_batch and root == places.source:
        # The files that the run is on record for. One that came since may be half copied.
        seen = {
            name for name in session.listing.files if is_watched(PurePosixPath(name).name, step.extensions)
        }
        below = set() if step.recursive else {name for name in seen if "/" in name}
        names = {name for name in names if not is_watched(name, flow.trigger.extensions)} | (seen - below)
        if below:
            listed = ", ".join([*in_order(below)[:50], *(["..."] if len(below) > 50 else [])])
            unit.warn(
                f"{step.label} left out these files in subfolders, which recursive=True takes: {listed}"
            )
    elif is_batch and step.root and not (places.mirror and root.is_relative_to(places.mirror)):
        unit.note_use("folder", step.root)
    for problem in listing.unreadable.values():
        unit.warn(problem)
    return Batch(tuple(FileRef(root / name) for name in in_order(names)))


def _read(step: kinds.Read, number: int, unit: Unit) -> pl.DataFrame:
    if unit.session.synthetic:
        return synthetic_frame(_declared_at(number, unit), step.label)
    from data_engine.helpers.reading import read_file

    source = unit.flow.places.source_file(unit.key)
    assert source
    return read_file(source, **step.options)


def _load(step: kinds.Load, number: int, unit: Unit) -> pl.DataFrame:
    session = unit.session
    if session.synthetic:
        link = session.catalog.link(unit.flow, step.target)
        return synthetic_frame(
            {**link.flow.columns_of(link.output), **_declared_at(number, unit)}, step.target
        )
    unit.note_use("load", step.target)
    loadable = session.uses.loadable(step.target)
    unit.report.left_out |= {f"{loadable.flow.id}: {name}": how for name, how in loadable.left_out.items()}
    return session.load(step.target)


def _declared_at(number: int, unit: Unit) -> kinds.Columns:
    """The columns that a step declares, with the contracts that follow it directly."""
    step, *later = unit.flow.steps[number:]
    contracts = list(takewhile(lambda following: isinstance(following, kinds.Expect), later))
    return declared_columns([step, *contracts])
