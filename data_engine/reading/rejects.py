"""The bad rows of one file. Up to `max_rejects` are set aside, and more than that fail the file."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from data_engine.errors import DataError
from data_engine.reading.listener import REJECTS_SCHEMA
from data_engine.reading.messages import PlaceInFile, counted
from data_engine.reading.table import BadRows, RawTable
from data_engine.reading.values.cells import cell_text

MOST_LISTED = 20

_LONGEST_QUOTE = 200
_NONE = pl.DataFrame(schema=REJECTS_SCHEMA)


class _Problem(NamedTuple):
    place: PlaceInFile
    value: str | None
    reason: str
    advice: str

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.place}: {self.reason}."
        quote = self.value if len(self.value) <= _LONGEST_QUOTE else f"{self.value[:_LONGEST_QUOTE]}..."
        return f'{self.place}: "{quote}" {self.reason}.'


@dataclass
class Rejects:
    file: str
    max_rejects: int
    count: int = 0
    _problems: int = 0
    _rows: list[tuple[list[_Problem], str]] = field(default_factory=list)
    """Each row's problems and text. Rows beyond those that can be set aside or listed are only counted."""

    @property
    def _room(self) -> int:
        return max(self.max_rejects, MOST_LISTED) - len(self._rows)

    def add(self, table: RawTable, bad_rows: Sequence[BadRows]) -> pl.Series:
        """Record the table's bad rows, and return their indexes."""
        bad = pl.concat([group.indexes for group in bad_rows]).unique().sort()
        problems: dict[int, list[_Problem]] = {index: [] for index in bad.head(self._room)}
        for indexes, at, reason, advice in sorted(bad_rows, key=lambda group: group.position or 0):
            for index in indexes.head(len(problems)):
                if index in problems:
                    value = None if at is None else cell_text(table.columns[at].values[index])
                    problems[index].append(_Problem(table.place_of(index, at), value, reason, advice))
        self._rows += [(found, _row_text(table, index)) for index, found in problems.items()]
        self.count += len(bad)
        self._problems += sum(len(group.indexes) for group in bad_rows)
        return bad

    def add_unparsed(self, place: PlaceInFile, text: str, reason: str, advice: str) -> None:
        """Record a line that could not be split into cells."""
        if self._room:
            self._rows.append(([_Problem(place, None, reason, advice)], text))
        self.count += 1
        self._problems += 1

    def _in_order(self) -> list[tuple[list[_Problem], str]]:
        """The bad rows from the top of each sheet, which is not the order in which they were found."""
        sheets = list(dict.fromkeys((found[0].place.file, found[0].place.sheet) for found, _ in self._rows))

        def order(row: tuple[list[_Problem], str]) -> tuple[int, int]:
            place = row[0][0].place
            return sheets.index((place.file, place.sheet)), place.row or 0

        return sorted(self._rows, key=order)

    def listing(self) -> str:
        problems = [problem for found, _ in self._in_order()[:MOST_LISTED] for problem in found][:MOST_LISTED]
        more = [f"And {self._problems - MOST_LISTED:,} more."] if self._problems > MOST_LISTED else []
        return "\n".join([*map(str, problems), *more])

    def check(self) -> None:
        """Raise if there are more bad rows than `max_rejects`."""
        if self.count <= self.max_rejects:
            return
        advice = list(
            dict.fromkeys(f"{one.advice}." for found, _ in self._rows[:MOST_LISTED] for one in found)
        )
        if self._problems == 1:
            raise DataError(f"{self.listing()}\n{advice[0]}")
        limit = f", and max_rejects is {self.max_rejects:,}" if self.max_rejects else ""
        summary = f"{self.file} has {counted(self.count, 'bad row')}{limit}."
        advice.append(f"To set bad rows aside and load the rest, pass max_rejects={self.count} or more.")
        raise DataError("\n".join([summary, self.listing(), *advice]))

    def frame(self) -> pl.DataFrame:
        """One row for each bad row, which names its first bad cell. The reason tells of any others."""
        if not self._rows:
            return _NONE.clone()
        records = []
        for (first, *others), text in self._in_order():
            reason = first.reason if first.value is None else f"the value {first.reason}"
            reason += "".join(f'; "{one.value}" in "{one.place.column}" {one.reason}' for one in others)
            place = first.place
            records.append((place.file, place.sheet, place.row, place.column, first.value, reason, text))
        return pl.DataFrame(records, schema=REJECTS_SCHEMA, orient="row")


def as_line(cells: Iterable[object], separator: str = ",") -> str:
    """The cells as one line of CSV."""
    line = io.StringIO()
    csv.writer(line, delimiter=separator).writerow(map(cell_text, cells))
    return line.getvalue().removesuffix("\r\n")


def _row_text(table: RawTable, index: int) -> str:
    """The row as a line of text. A ragged row keeps the number of values that it had."""
    separator = table.separator or ","
    cells = [table.columns[at].values[index] for at in table.names]
    if table.lengths is None:
        return as_line(cells, separator)
    length, beyond = table.lengths[index], table.columns[max(table.columns)].values[index]
    if beyond is None or max(table.columns) in table.names:
        return as_line((cells + [None] * length)[:length], separator)
    return f"{as_line(cells, separator)}{separator}{beyond}"
