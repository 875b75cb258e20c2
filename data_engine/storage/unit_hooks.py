"""How the helpers reach the unit whose step is calling them.

Inside a flow, a helper's writes must be locked, journalled and, in a preview, redirected. The runtime puts
its hooks for that in `active_unit`. In a script there is no unit, and the helpers write directly.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Protocol

import polars as pl

from data_engine.storage.locks import using_database


class UnitHooks(Protocol):
    """What a running unit offers to the helpers that its steps call."""

    def using_database(self, path: Path) -> AbstractContextManager[Path]:
        """Keep the database locked until the unit ends, and give the path to open."""

    def output_path(self, path: Path) -> Path:
        """Announce a file about to be written, and get the path to write."""

    def replace_rows(self, database: Path, table: str, column: str, value: str, frame: pl.DataFrame) -> None:
        """Replace the rows whose `column` holds `value` with `frame`, as an output of the unit's file."""

    def warn(self, message: str) -> None:
        """Put a warning in the run's log."""

    def inform(self, message: str) -> None:
        """Put a line in the run's log about something that needs no attention."""


active_unit: ContextVar[UnitHooks | None] = ContextVar("active_unit", default=None)


@contextmanager
def locked_database(path: str | PathLike[str], *, write: bool) -> Iterator[Path]:
    """Lock a DuckDB file, and give the path to open. In a preview, that is the path of a scratch copy."""
    resolved = Path(path).expanduser().resolve()
    unit = active_unit.get()
    with unit.using_database(resolved) if unit else using_database(resolved, write=write) as opened:
        yield opened


def output_path(path: str | PathLike[str]) -> Path:
    """The absolute path that a helper should write. In a preview, that is a path in the scratch folder."""
    absolute = Path(path).expanduser().absolute()
    unit = active_unit.get()
    return (unit.output_path(absolute) if unit else absolute).resolve()


def warn(message: str) -> None:
    """Report to the run's log, or to Python's logging outside a run."""
    if unit := active_unit.get():
        unit.warn(message)
    else:
        logging.getLogger("data_engine").warning(message)


def inform(message: str) -> None:
    """Like `warn`, for something that needs no attention."""
    if unit := active_unit.get():
        unit.inform(message)
    else:
        logging.getLogger("data_engine").info(message)
