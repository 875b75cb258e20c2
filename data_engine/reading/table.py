"""The two shapes that a file has before its columns get their types: a `Grid`, and then a `RawTable`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import polars as pl

from data_engine.reading.messages import PlaceInFile
from data_engine.reading.values.cells import Cells, cell_text

SEARCHED_ROWS = 50
"""How many of a grid's first rows are searched for the header."""

Row: TypeAlias = dict[int, str]
"""The text of a row's filled cells, by position."""


class Merge(NamedTuple):
    rows: range
    positions: range


class BadRows(NamedTuple):
    """Bad rows that share a reason."""

    indexes: pl.Series
    position: int | None
    """The column of the bad cells, or `None` if the whole row is bad."""
    reason: str
    advice: str


@dataclass
class RawTable:
    """Columns of cells as they were written, by their position in the file.

    Rows are dropped in place, so that a large table is never in memory twice.
    """

    place: PlaceInFile
    rows: pl.Series
    """Each row's number, as Excel shows it."""
    columns: dict[int, Cells]
    names: dict[int, str] = field(default_factory=dict)
    separator: str | None = None
    lengths: pl.Series | None = None
    """How many values each row of a text file has, or `None` if all have as many as the header."""

    def __len__(self) -> int:
        return len(self.rows)

    def row(self, index: int) -> Row:
        texts = ((at, cell_text(cells.values[index])) for at, cells in self.columns.items())
        return {at: text.strip() for at, text in texts if text is not None}

    def place_of(self, index: int, position: int | None = None) -> PlaceInFile:
        return self.place.at(self.rows[index], None if position is None else self.names[position])

    def follows_gap(self, index: int) -> bool:
        """Whether the file has an empty row, or one that was dropped, right above this row."""
        return index > 0 and bool(self.rows[index] > self.rows[index - 1] + 1)

    def keep(self, wanted: pl.Series) -> None:
        self.rows = self.rows.filter(wanted)
        self.lengths = None if self.lengths is None else self.lengths.filter(wanted)
        for at in self.columns:
            self.columns[at] = self.columns[at].filter(wanted)

    def drop(self, indexes: Collection[int] | pl.Series) -> None:
        if len(indexes):
            self.keep(self.all_but(indexes))

    def all_but(self, indexes: Collection[int] | pl.Series) -> pl.Series:
        """A mask that is true for every other row."""
        return pl.repeat(True, len(self), eager=True).scatter(pl.Series(indexes), False)


class Grid(Protocol):
    """A sheet or a text file: cells in rows, among which a table has to be found."""

    place: PlaceInFile
    merges: Sequence[Merge]

    def top(self, height: int) -> list[Row]:
        """The first `height` rows, empty ones included."""

    def value(self, row: int, position: int) -> Any:
        """The value of a cell. A merged cell has the value of its range."""

    def below(self, header_row: int) -> RawTable:
        """Every row below the header, empty ones included."""

    def padded_numbers(self, position: int) -> dict[int, str]:
        """The numbers of a column whose format adds leading zeros, as Excel shows them, by row number."""


def row_numbers(first: int, count: int) -> pl.Series:
    return pl.int_range(first, first + count, dtype=pl.UInt32, eager=True)


def as_row(cells: Iterable[str | None], left: int = 0) -> Row:
    """The filled cells, trimmed. `left` is the position of the first cell."""
    return {at: text for at, cell in enumerate(cells, left) if cell and (text := cell.strip())}
