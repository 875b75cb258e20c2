"""Errors and notes that say where in a file something is, as the person who has it open sees it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import polars as pl

from data_engine.errors import DataError
from data_engine.reading.listener import Note

Options: TypeAlias = Mapping[str, Any]
"""Arguments of `read_file`, as a caller writes them."""

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LONGEST_QUOTE = 200
_MOST_NAMES = 40


class ReadError(DataError):
    """Why a file or a frame was refused."""

    rejects: pl.DataFrame
    """All of its problems, in `REJECTS_SCHEMA`."""
    place: "PlaceInFile"
    problem: str
    tries: Sequence[Options] = ()
    """Options that may settle it. `inspection/trials.py` tries each before it is suggested."""
    is_about_place: bool = False
    """Whether the table may be elsewhere, or end sooner, so that the file is worth searching for tables."""


@dataclass(frozen=True, slots=True)
class PlaceInFile:
    file: str
    sheet: str | None = None
    row: int | None = None
    column: str | None = None
    notes: list[Note] = field(default_factory=list, compare=False)
    """All the places in one reading of a file share this list."""

    def __str__(self) -> str:
        parts = (
            self.file,
            self.sheet and f'sheet "{self.sheet}"',
            self.row and f"row {self.row}",
            self.column and f"column {listed([self.column])}",
        )
        return printable(", ".join(part for part in parts if part))

    def at(self, row: int, column: str | None = None) -> Self:
        return replace(self, row=row, column=column)

    def error(self, problem: str, advice: str = "", *tries: Options, search: bool = False) -> ReadError:
        """`advice` is what a person can do to the file. Options belong in `tries`."""
        error = ReadError(f"{self}: {printable(problem)}." + (advice and f"\n{printable(advice)}."))
        error.place, error.problem, error.tries, error.is_about_place = self, problem, tries, search
        return error

    def note(self, message: str, *, is_warning: bool = False) -> None:
        self.notes.append(Note(f"{self}: {printable(message)}.", is_warning))


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def listed(names: Iterable[str]) -> str:
    short = [name if len(name) <= _LONGEST_QUOTE else f"{name[:_LONGEST_QUOTE]}..." for name in names]
    more = f" and {len(short) - _MOST_NAMES:,} more" if len(short) > _MOST_NAMES else ""
    return printable(", ".join(f'"{name}"' for name in short[:_MOST_NAMES])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
