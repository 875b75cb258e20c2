"""Deciding whether an error fails one file or pauses the flow, and making the setback and the message."""

import errno
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from data_engine.errors import (
    DataError,
    FlowExecutionError,
    FlowValidationError,
    MissingError,
    UnavailableError,
)
from data_engine.model.facts import File, Setback, SetbackKind, Stage
from data_engine.model.spec import FlowSpec
from data_engine.redaction import redact, redact_error
from data_engine.storage.duckdb.session import is_open_elsewhere

STEP_ERRORS = (Exception, SystemExit, pl.exceptions.PanicException)
LONGEST_REASON = 2000
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def pause_reason(error: BaseException) -> str | None:
    """Why the whole flow should pause, if the error belongs to its surroundings and not to one file."""
    for cause in _chain(error):
        said = redact(str(cause))
        if isinstance(cause, UnavailableError):
            return said
        if is_open_elsewhere(cause):
            return f"A database is open in another program. Close it there. DuckDB said: {said}"
        # Polars and DuckDB give the system's message, but not its number.
        is_full = "No space left on device" in str(cause) and not isinstance(cause, DataError)
        if is_full or (isinstance(cause, OSError) and cause.errno in _NO_ROOM):
            return f"The disk is full or cannot be written to. Free some space. The system said: {said}"
    return None


def database_in_use(error: BaseException) -> str | None:
    """The path of the DuckDB file that another program has open, if that is what the error says."""
    said = (str(cause) for cause in _chain(error) if is_open_elsewhere(cause))
    return next((found[1] for text in said if (found := re.search(r'file "(.+?)": ', text))), None)


def is_about_system(error: BaseException) -> bool:
    """Whether the operating system caused the error, in which case the file's data may be fine."""
    return any(isinstance(cause, OSError) for cause in _chain(error))


def kind_of(error: BaseException) -> SetbackKind:
    """The kind of failure, which decides whether and how often the file is tried again."""
    # Windows says "permission denied" of a workbook that someone has open.
    if any(isinstance(cause, PermissionError) for cause in _chain(error)):
        return "busy"
    is_about_data = isinstance(error, DataError | FlowValidationError) and not isinstance(error, MissingError)
    # A file that could not be opened, because it was away for a moment or its share failed, is not bad data.
    has_errno = any(isinstance(cause, OSError) and cause.errno for cause in _chain(error))
    return "data" if is_about_data and not has_errno else "error"


def setback_for(file: File, stage: Stage, kind: SetbackKind, error: BaseException, **details: Any) -> Setback:
    """The count of tries goes on only while the file, the code and the dependencies are the same."""
    new = Setback(stage=stage, kind=kind, reason=str(error)[:LONGEST_REASON], at=time.time(), **details)
    old = file.setback(stage)
    is_repeat = (
        old
        and old.code == new.code
        and all(new.uses.get(name, value) == value for name, value in old.uses.items())
    )
    return replace(new, tries=old.tries + 1) if old and is_repeat else new


def error_for(
    flow: FlowSpec, file: str | None, what: str, cause: BaseException | None = None, step: str | None = None
) -> FlowExecutionError:
    """An error whose message names the flow, the file and the step, and whose cause holds no secret."""
    where = ", ".join(
        filter(None, [None if file and what.startswith(file) else file, step and f'step "{step}"'])
    )
    source = flow.places.source_root
    error = FlowExecutionError(
        ": ".join(filter(None, [flow.short_name, where, what])),
        flow_name=flow.short_name,
        step_label=step,
        source_path=source.path / file if source and source.path and file else None,
    )
    error.__cause__ = cause and redact_error(cause)
    return error


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
