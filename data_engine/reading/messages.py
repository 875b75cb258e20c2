"""Errors and log lines that say where in a file something is, as the person who has it open sees it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from data_engine.errors import DataError
from data_engine.storage.unit_hooks import inform, warn


@dataclass(frozen=True, slots=True)
class PlaceInFile:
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

    def warn(self, message: str) -> None:
        warn(f"{self}: {message}.")

    def inform(self, message: str) -> None:
        inform(f"{self}: {message}.")


def listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
