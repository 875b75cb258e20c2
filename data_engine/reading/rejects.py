"""The problems of one file. Up to `max_rejects` bad rows are left out, and anything more fails the file."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

import polars as pl

from data_engine.reading.listener import REJECTS_SCHEMA, Reject
from data_engine.reading.messages import PlaceInFile, ReadError, counted, listed
from data_engine.reading.table import BadRows, RawTable
from data_engine.reading.values.cells import cell_text

MOST_LISTED = 20
MOST_OF_A_FAILED_FILE = 10_000
NO_REJECTS = pl.DataFrame(schema=REJECTS_SCHEMA)


class _Problem(NamedTuple):
    place: PlaceInFile
    value: str | None
    reason: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.place}: {'' if self.value is None else listed([self.value]) + ' '}{self.reason}."


class _BadRow(NamedTuple):
    problems: list[_Problem]
    text: str | None


@dataclass
class Rejects:
    file: str
    max_rejects: int | str = 0
    rows: int = 0
    """How many rows the file has, bad ones included."""
    count: int = 0
    missing: int | None = None
    """How many required columns the latest table lacks."""
    failure: ReadError | None = None
    _problems: int = 0
    _found: list[tuple[RawTable, Sequence[BadRows]]] = field(default_factory=list)
    _others: list[_BadRow] = field(default_factory=list)
    _freed: list[_BadRow] = field(default_factory=list)

    def add(self, table: RawTable, bad_rows: Sequence[BadRows]) -> pl.Series:
        """Record the table's bad rows, and return their indexes."""
        self._found.append((table.copy(), bad_rows))
        self.count += len(bad := _indexes(bad_rows))
        self._problems += sum(len(group.indexes) for group in bad_rows)
        return bad

    def free_tables(self) -> None:
        """Describe the bad rows so far, so that their tables need not stay in memory."""
        rows = [row for one in self._found for row in _described(*one)]
        self._freed += sorted(rows, key=lambda row: row.problems[0].place.row or 0)
        self._found = []

    def add_unparsed(self, place: PlaceInFile, text: str, reason: str, advice: str) -> None:
        """Record a line that could not be split into cells."""
        self._others.append(_BadRow([_Problem(place, None, reason, advice)], text))
        self.rows += 1
        self.count += 1
        self._problems += 1

    def fail(self, error: ReadError, columns: Mapping[str, str] | None = None) -> None:
        """Record what fails the whole file. `columns` gives the reason for each column that it is about."""
        self.failure = self.failure or error
        for column, reason in (columns or {error.place.column or "": error.problem}).items():
            place = replace(error.place, column=column or None)
            self._others.append(_BadRow([_Problem(place, None, reason)], None))

    def error(self) -> ReadError | None:
        """Why the file fails, if it does."""
        if not self.count:
            return self.failure
        most, percent, _ = str(self.max_rejects).partition("%")
        if self.count <= Fraction(most.strip()) * (Fraction(self.rows, 100) if percent else 1):
            return self.failure
        problems = self.first_problems()
        lines = [self.listing(), *dict.fromkeys(f"{one.advice}." for one in problems)]
        if self._problems > 1 or self.max_rejects:
            limit = f", and max_rejects is {self.max_rejects}" if self.max_rejects else ""
            of = f" in {self.rows:,}" if percent else ""
            lines.insert(0, f"{PlaceInFile(self.file)} has {counted(self.count, 'bad row')}{of}{limit}.")
        if self.failure:
            self.failure.args = ("\n".join([str(self.failure), *lines]),)
            return self.failure
        error = ReadError("\n".join(lines))
        error.tries = [{"max_rejects": self.count}] if self._problems > 1 else []
        return error

    def _in_order(self, most: int | None) -> list[_BadRow]:
        """The problems from the top of each sheet, which is not the order in which they were found."""
        rows = self._others[:most] + self._freed[:most]
        rows += [row for one in self._found for row in islice(_described(*one), most)]
        sheets: dict[tuple[str, str | None], int] = {}

        def order(row: _BadRow) -> tuple[bool, int, int]:
            place = row.problems[0].place
            sheet = sheets.setdefault((place.file, place.sheet), len(sheets))
            return row.text is not None, sheet, place.row or 0

        return sorted(rows, key=order)[:most]

    def first_problems(self) -> list[_Problem]:
        rows = self._in_order(MOST_LISTED + sum(row.text is None for row in self._others))
        return [problem for row in rows if row.text is not None for problem in row.problems][:MOST_LISTED]

    def listing(self) -> str:
        more = [f"And {self._problems - MOST_LISTED:,} more."] if self._problems > MOST_LISTED else []
        return "\n".join([*map(str, self.first_problems()), *more])

    def frame(self, key: str, most: int | None = None) -> pl.DataFrame:
        """One row for each bad row, which names its first bad cell. The reason tells of any others."""
        records = []
        for (first, *others), text in self._in_order(most):
            reason = first.reason if first.value is None else f"the value {first.reason}"
            reason += "".join(f'; "{one.value}" in "{one.place.column}" {one.reason}' for one in others)
            place, file = first.place, key + first.place.file.removeprefix(self.file)
            records.append(Reject(file, place.sheet, place.row, place.column, first.value, reason, text))
        return rejects_frame(records)


def rejects_frame(records: Sequence[Reject]) -> pl.DataFrame:
    return pl.DataFrame(records, schema=REJECTS_SCHEMA, orient="row") if records else NO_REJECTS.clone()


def error_with(message: str, records: Sequence[Reject]) -> ReadError:
    error = ReadError(message)
    error.rejects = rejects_frame(records)
    return error


def bad_cells_in(column: str, value: str, reason: str) -> list[tuple[str, str, str]]:
    """The column, value and reason of each bad cell in one row of `Rejects.frame`."""
    first, *rest = re.split(r'; "(.*?)" in "(.*?)" (?=is )', reason, flags=re.S)
    others = zip(rest[1::3], rest[::3], (f"the value {one}" for one in rest[2::3]), strict=True)
    return [(column, value, first), *others]


def _indexes(bad_rows: Sequence[BadRows]) -> pl.Series:
    return pl.concat([group.indexes for group in bad_rows]).unique().sort()


def _described(table: RawTable, bad_rows: Sequence[BadRows]) -> Iterator[_BadRow]:
    groups = [(set(group.indexes), group) for group in sorted(bad_rows, key=lambda one: one.position or 0)]
    for index in _indexes(bad_rows):
        problems = []
        for _, at, reason, advice in (group for indexes, group in groups if index in indexes):
            value = None if at is None else cell_text(table.columns[at].values[index])
            problems.append(_Problem(table.place_of(index, at), value, reason, advice))
        yield _BadRow(problems, _row_text(table, index))


def as_line(cells: Iterable[object], separator: str = ",") -> str:
    """The cells as one line of CSV."""
    line = io.StringIO()
    csv.writer(line, delimiter=separator).writerow(map(cell_text, cells))
    return line.getvalue().removesuffix("\r\n")


def _row_text(table: RawTable, index: int) -> str:
    """The row as a line of text. A ragged row keeps the number of values that it had."""
    separator, cells = table.separator or ",", [one.values[index] for one in table.columns.values()]
    if table.surplus is not None and table.surplus[index] is not None:
        return f"{as_line(cells, separator)}{separator}{table.surplus[index]}"
    length = len(cells) if table.lengths is None else table.lengths[index] - min(table.columns)
    return as_line((cells + [None] * length)[:length], separator)
