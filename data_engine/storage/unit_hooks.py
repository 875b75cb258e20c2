"""How the helpers learn which unit of work, if any, is calling them."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Protocol

import polars as pl

from data_engine.storage.locks import hold_database


class UnitHooks(Protocol):
    """What a running unit offers to the helpers that its steps call."""

    def hold_database(self, path: Path) -> AbstractContextManager[Path]:
        """Keep the database locked until the unit ends, and give the path to open."""

    def output_path(self, path: Path) -> Path:
        """Announce a file about to be written, and get the path to write."""

    def replace_rows(self, database: Path, table: str, column: str, value: str, frame: pl.DataFrame) -> None:
        """Write `frame` in place of the rows whose `column` holds `value`.

        They then follow the unit's file.
        """

    def warn(self, message: str) -> None:
        """Put a line in the run's log."""


active_unit: ContextVar[UnitHooks | None] = ContextVar("active_unit", default=None)


@contextmanager
def locked_database(path: str | PathLike[str], *, write: bool) -> Iterator[Path]:
    """Wait for a turn on a database, and give the path to open: a scratch copy in a preview."""
    resolved = Path(path).expanduser().resolve()
    unit = active_unit.get()
    with unit.hold_database(resolved) if unit else hold_database(resolved, write=write) as opened:
        yield opened


def output_path(path: str | PathLike[str]) -> Path:
    """The absolute path that a helper should write: journalled in a mirror, scratch in a preview."""
    absolute = Path(path).expanduser().absolute()
    unit = active_unit.get()
    return (unit.output_path(absolute) if unit else absolute).resolve()


def warn(message: str) -> None:
    """Report to the run's log, or to Python's logging outside a run."""
    if unit := active_unit.get():
        unit.warn(message)
    else:
        logging.getLogger("data_engine").warning(message)
