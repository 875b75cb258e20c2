"""What every format is read into before its columns get their types."""

from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from data_engine.errors import DataError


@dataclass(frozen=True, slots=True)
class Place:
    """Where something is, in the terms of the person who has the file open."""

    file: str
    sheet: str | None = None
    row: int | None = None
    column: str | None = None

    def __str__(self) -> str:
        parts = (
            self.file,
            self.sheet and f'sheet "{self.sheet}"',
            self.row and f"row {self.row}",
            self.column and f'column "{self.column}"',
        )
        return ", ".join(part for part in parts if part)

    def at(self, row: int, column: str | None = None) -> Self:
        return replace(self, row=row, column=column)

    def error(self, problem: str, advice: str) -> DataError:
        return DataError(f"{self}: {problem}.\n{advice}.")


@dataclass(frozen=True, slots=True)
class Column:
    """A header cell and the cells below it."""

    header: str | None
    position: int
    values: pl.Series
    numbers: pl.Series | None = None
    """Among text, the cells that hold real numbers, which no decimal convention applies to."""


@dataclass(frozen=True, slots=True)
class Table:
    """Columns whose first value is on `first_row`, with no row left out."""

    place: Place
    first_row: int
    columns: list[Column] = field(default_factory=list)
    separator: str | None = None


def listed(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
