"""How `read_file` tells a running flow which files it read and which rows it rejected."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import polars as pl

REJECTS_SCHEMA = pl.Schema(
    {
        "source_file": pl.String(),
        "source_sheet": pl.String(),
        "source_row": pl.Int64(),
        "column": pl.String(),
        "value": pl.String(),
        "reason": pl.String(),
        "row": pl.String(),
    }
)


class Reject(NamedTuple):
    """A row of a frame of rejects."""

    source_file: str | None
    source_sheet: str | None = None
    source_row: int | None = None
    column: str | None = None
    value: str | None = None
    reason: str = ""
    row: str | None = None


class Note(NamedTuple):
    """A sentence about what was left out or made null, or about the layout that was used."""

    text: str
    is_warning: bool
    """False for what was declared or proven."""


@dataclass(frozen=True)
class Reading:
    """One successful call of `read_file`."""

    path: Path
    frame: pl.DataFrame | pl.LazyFrame
    """The same object that `read_file` returns."""
    height: int
    origin: Callable[[], pl.DataFrame]
    """Gives `source_sheet` and `source_row` for each row of `frame`, with nulls where they are unknown."""
    headers: Mapping[str, str]
    """The sender's own header for each column of `frame` that has one."""
    rejects: pl.DataFrame
    """The bad rows, in `REJECTS_SCHEMA`. Empty if there were none, or if `on_reject` took them."""
    error_cells: int
    """How many error cells in undeclared columns became null."""
    layout: str | None
    notes: tuple[Note, ...]


class ReadListener(Protocol):
    def before_read(self, path: Path) -> None: ...

    def after_read(self, reading: Reading) -> None: ...


read_listener: ContextVar[ReadListener | None] = ContextVar("read_listener", default=None)
"""The runtime sets this while a flow's steps run."""
