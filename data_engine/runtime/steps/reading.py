"""The steps that bring rows in and vet them: `read` and `expect`."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import polars as pl

from data_engine.helpers.expectations import apply_expectations
from data_engine.model import steps as kinds
from data_engine.model.pattern import FieldValue
from data_engine.reading import ReadError, load_layouts, read_source
from data_engine.reading.listener import Reject
from data_engine.reading.rejects import error_with
from data_engine.runtime.running.attempt import Attempt, every_row_rejected
from data_engine.runtime.steps.frames import current_rows
from data_engine.storage.batches import Spool, batches_of, computed, in_memory
from data_engine.storage.widening import cast_exactly


def read(step: kinds.Read, attempt: Attempt) -> pl.DataFrame | pl.LazyFrame:
    """Read the unit's file, and add the fields of its name as columns."""
    assert attempt.source_path
    if step.layouts:
        attempt.uses.note("layouts", f"{step.layouts}\n{attempt.file_name}")
    layouts = load_layouts(attempt.flow.workspace.root / step.layouts) if step.layouts else None
    reading = read_source(attempt.source_path, attempt.file_name, step.options, layouts)
    frame = reading.frame
    if isinstance(frame, pl.DataFrame):
        frame = with_fields(frame, attempt)
    else:
        frame = _lazily_with_fields(frame, attempt)
    if attempt.last_reading:
        attempt.last_reading = replace(attempt.last_reading, frame=frame)
    return frame


def with_fields(frame: pl.DataFrame, attempt: Attempt) -> pl.DataFrame:
    """Add the pattern's fields as columns. A column that the file has under such a name must agree."""
    own = {name.casefold(): name for name in frame.columns}
    added, pattern = [], attempt.flow.trigger.pattern
    for name, value in attempt.context.fields.items():
        if not pattern or name not in pattern.fields:  # A mail's fields are not made columns.
            continue
        column = pl.Series(name, [value]).new_from_index(0, frame.height)
        if (theirs := own.get(name.casefold())) is None:
            added.append(column)
            continue
        differing = frame[theirs].filter(~_agrees(frame[theirs], value, pattern.formats[name]))
        if len(differing):
            problem = f'says that {name} is "{value}", but its column "{theirs}" holds "{differing[0]}"'
            advice = "Correct one of them, or call the field something else in the pattern."
            reject = Reject(attempt.file_name, reason=f"the name of the file {problem}")
            raise error_with(f"The name of the file {problem}. {advice}", [reject])
        filled = frame[theirs].null_count() < frame.height and cast_exactly(column, frame[theirs].dtype)
        added.append(
            frame[theirs].fill_null(filled) if isinstance(filled, pl.Series) else column.alias(theirs)
        )
    return pl.DataFrame([*frame]).with_columns(added) if added else frame


def _lazily_with_fields(frame: pl.LazyFrame, attempt: Attempt) -> pl.LazyFrame:
    pattern, schema = attempt.flow.trigger.pattern, frame.collect_schema()
    if not (pattern and pattern.fields):
        return frame
    own = [name for name in schema if name.casefold() in map(str.casefold, pattern.fields)]
    for batch in batches_of(computed(frame), own) if own else ():
        with_fields(batch, attempt)
    # A row with a value in each column that has one, and an empty row, show what the fields become.
    sample = frame.select(pl.col(own or schema.names()[:1]).max()).collect()
    fields = with_fields(pl.concat([sample, sample.clear(1)]), attempt).tail(1)
    return frame.with_columns(
        pl.col(one.name).fill_null(pl.lit(one).first())
        if schema.get(one.name) == one.dtype
        else pl.lit(one).first()
        for one in fields
        if one.count()
    )


def _agrees(column: pl.Series, value: FieldValue, form: str) -> pl.Series:
    """Which cells agree with a field's value. Empty cells do, and so does any day of a month field."""
    if isinstance(value, str | int):
        text = column.cast(pl.String).str.strip_chars().str.to_lowercase()
        agrees = (
            text.cast(pl.Float64, strict=False) == value if isinstance(value, int) else text == value.lower()
        )
    elif column.dtype.is_temporal():
        agrees = column.cast(pl.Datetime).dt.to_string(form) == value.strftime(form)
    else:
        agrees = column.cast(pl.String).str.strip_chars().str.to_lowercase() == value.strftime(form).lower()
    return agrees.fill_null(False) | column.is_null()


def expect(step: kinds.Expect, attempt: Attempt) -> object:
    """Check the current frame. Rows that fail, up to `max_rejects`, become rejects."""
    given, reading = attempt.context.current, attempt.last_reading
    rows = current_rows(attempt.context, "expect")
    # The rows' places in the file are known only while the frame is the one that was read.
    origin = reading.origin if reading and reading.frame is given else None
    if reading and origin:
        attempt.last_reading = replace(reading, frame=attempt.context.current)
    if isinstance(rows, Spool) and _all_pass(step, rows):
        return attempt.context.current
    good, rejects, kept = apply_expectations(
        in_memory(rows),
        columns=step.columns,
        not_null=step.not_null,
        unique=step.unique,
        max_rejects=step.max_rejects,
        source_file=attempt.file_name,
        origin=origin() if origin else None,
        headers=reading.headers if reading else None,
    )
    if not rejects.height:
        return attempt.context.current
    attempt.made.rejects.append(rejects)
    if not good.height:
        raise every_row_rejected(attempt.file_name or attempt.flow.short_name, rejects)
    passed = good.lazy() if isinstance(given, pl.LazyFrame) else good
    if reading and origin:
        attempt.last_reading = replace(reading, frame=passed, origin=partial(origin().filter, kept))
    return passed


def _all_pass(step: kinds.Expect, rows: Spool) -> bool:
    """Whether no row breaks a rule. Only the columns of `unique` are in memory whole."""
    check = partial(apply_expectations, max_rejects=0, source_file=None, origin=None)
    with suppress(ReadError, pl.exceptions.ColumnNotFoundError):
        for batch in rows.batches():
            check(batch, columns=step.columns, not_null=step.not_null, unique=())
        for key in step.unique:
            check(in_memory(rows, list(key)), columns={}, not_null=(), unique=[key])
        return True
    return False
