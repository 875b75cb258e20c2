"""The two shapes that a file has before its columns get their types: a `Grid`, and then a `RawTable`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import polars as pl

from data_engine.reading.addresses import Area
from data_engine.reading.messages import PlaceInFile, listed
from data_engine.reading.values.cells import Cells, cell_text
from data_engine.reading.values.text_kinds import mentions_total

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


class Part(NamedTuple):
    """Where a table stands in a file that is read in several parts."""

    sums_above: dict[int, float]
    """By position, the sum of each column of figures in the earlier parts."""
    is_last: bool


@dataclass
class RawTable:
    """Columns of cells as they were written, by their position in the file.

    Rows are dropped in place, so that a large table is never in memory twice.
    """

    place: PlaceInFile
    rows: pl.Series
    """Each row's number, as Excel shows it."""
    columns: dict[int, Cells]
    headers: dict[int, str] = field(default_factory=dict)
    """The columns' names as the sender wrote them."""
    names: dict[int, str] = field(default_factory=dict)
    """The final names of the columns that are kept."""
    separator: str | None = None
    lengths: pl.Series | None = None
    """How many values each row of a text file has, or `None` if all have as many as the header."""
    surplus: pl.Series | None = None
    """The text of each such row's values beyond the header."""
    width: int = 0
    """How many values the header's line has."""
    part: Part | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def row(self, index: int) -> Row:
        texts = ((at, cell_text(cells.values[index])) for at, cells in self.columns.items())
        return {at: text.strip() for at, text in texts if text is not None}

    def place_of(self, index: int, position: int | None = None) -> PlaceInFile:
        return self.place.at(self.rows[index], None if position is None else self.headers.get(position))

    def index_of(self, number: int) -> int:
        return int(self.rows.search_sorted(number))

    def filled(self, positions: Iterable[int] | None = None) -> pl.Series:
        """How many cells each row fills."""
        wanted = self.columns.keys() & (self.columns if positions is None else positions)
        masks = [self.columns[at].values.is_not_null().alias(str(at)) for at in wanted]
        return pl.DataFrame(masks).sum_horizontal() if masks else self.rows * 0

    def labelled(self, labels: Sequence[str], *, first_only: bool = False) -> pl.Series:
        """The indexes of the rows with a cell, or a first filled cell, that matches one of the labels."""
        texts = [cells.text.alias(str(at)) for at, cells in self.columns.items() if labels]
        if not texts:
            return pl.Series(dtype=pl.UInt32)
        cells = pl.coalesce(pl.all()) if first_only else pl.all()
        matches = cells.str.contains("|".join(map(label_pattern, labels)))
        return pl.DataFrame(texts).select(pl.any_horizontal(matches)).to_series().arg_true()

    def copy(self) -> Self:
        return replace(self, columns=dict(self.columns))

    def reversed(self) -> Self:
        columns = {at: cells.reversed() for at, cells in self.columns.items()}
        return replace(self, rows=self.rows.reverse(), columns=columns, part=None)

    def without(self, numbers: Collection[int]) -> Self:
        table = self.copy()
        if numbers:
            table.keep(~self.rows.is_in(list(numbers)))
        return table

    def leave_out(self, numbers: Collection[int], what: str, *, is_warning: bool = False) -> None:
        """Drop the rows with these numbers, and note that."""
        if numbers and (indexes := self.rows.is_in(list(numbers)).arg_true()).len():
            more = f", and {len(indexes) - 1:,} more below it" if len(indexes) > 1 else ""
            first = listed([*self.row(indexes[0]).values()][:1])
            self.place_of(indexes[0]).note(f"left out {first} as {what}{more}", is_warning=is_warning)
            self.drop(indexes)

    def keep(self, wanted: pl.Series) -> None:
        if wanted.sum() == len(wanted):
            return
        self.rows = self.rows.filter(wanted)
        self.lengths = None if self.lengths is None else self.lengths.filter(wanted)
        self.surplus = None if self.surplus is None else self.surplus.filter(wanted)
        for at in self.columns:
            self.columns[at] = self.columns[at].filter(wanted)

    def drop(self, indexes: Collection[int] | pl.Series) -> None:
        if len(indexes):
            self.keep(self.all_but(indexes))

    def all_but(self, indexes: Collection[int] | pl.Series) -> pl.Series:
        """A mask that is true for every other row."""
        return pl.repeat(True, len(self), eager=True).scatter(pl.Series(indexes), False)


class Grid(ABC):
    """A sheet or a text file: cells in rows, among which a table has to be found."""

    place: PlaceInFile
    merges: Sequence[Merge] = ()

    @abstractmethod
    def top(self, height: int) -> list[Row]:
        """The first `height` rows, empty ones included."""

    @abstractmethod
    def value(self, row: int, position: int) -> Any:
        """The value of a cell. A merged cell has the value of its range."""

    @abstractmethod
    def below(self, header_row: int, area: Area | None) -> RawTable:
        """Every row below the header, empty ones included."""

    def padded_numbers(self, position: int) -> dict[int, str]:
        """The numbers of a column whose format adds leading zeros, as Excel shows them, by row number."""
        return {}

    def struck_cells(self) -> set[tuple[int, int]]:
        """The row number and position of each struck-through cell."""
        return set()

    def hidden_rows(self) -> set[int]:
        return set()

    def check_calculated(self, first_row: int, last_row: int | None, area: Area | None) -> None:
        """Refuse a formula there that has no result."""
        return


def is_caption(row: Row) -> bool:
    """Whether the row is like `Region: | North`. A total, or a header of names that end in colons, is not."""
    ends = len(row) == 2 and [text.endswith(":") for text in row.values()]
    return ends == [True, False] and not mentions_total(row[min(row)])


def label_pattern(label: str, then: str = "") -> str:
    """A regular expression for a whole cell, in any case, in which `*` stands for any text."""
    words = (".*".join(map(re.escape, word.split("*"))) for word in label.split())
    return r"(?is:^\s*" + r"\s+".join(words) + then + r"\s*$)"


def row_numbers(first: int, count: int) -> pl.Series:
    return pl.int_range(first, first + count, dtype=pl.UInt32, eager=True)


def as_row(cells: Iterable[str | None], left: int = 0) -> Row:
    """The filled cells, trimmed. `left` is the position of the first cell."""
    return {at: text for at, cell in enumerate(cells, left) if cell and (text := cell.strip())}
