"""One sheet's cells, as Excel holds them."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime, time, timedelta
from functools import cached_property
from itertools import chain, product
from typing import Any

import polars as pl
from python_calamine import CalamineSheet

from data_engine.reading.addresses import Area, row_and_position
from data_engine.reading.formats.xlsx import Xlsx
from data_engine.reading.messages import PlaceInFile
from data_engine.reading.table import Grid, Merge, RawTable, Row, as_row, row_numbers
from data_engine.reading.values.cells import Cells, cell_text

_ZEROS = re.compile(r'0(?:[0 /-]|\\.|"[^"0]*")*0')
_OUTSIDE_A_DAY = r"-[^<]+|[1-9][0-9]*(?:\.[0-9]+)?"


class Sheet(Grid):
    def __init__(
        self,
        place: PlaceInFile,
        parse: Callable[[], CalamineSheet],
        merges: Iterable[Merge],
        find_struck: Callable[[], set[tuple[int, int]]],
        xlsx: Xlsx | None = None,
        uncalculated: Iterable[str] = (),
        columnar: list[pl.Series] | None = None,
    ) -> None:
        """`columnar` is the result of `load_columnar`. It usually spares the slower call of `parse`."""
        self.place, self._parse, self._columnar, self._xlsx = place, parse, columnar, xlsx
        self._find_struck = find_struck
        self._uncalculated = {row_and_position(cell): cell for cell in uncalculated}
        self._top: list[Row] = []
        if columnar:
            self._left, self._width, self.height = 0, len(columnar), len(columnar[0]) + 1
        else:
            loaded = parse()
            self._left, self._width = loaded.start[1] if loaded.start else 0, loaded.width
            self._cells = _flattened(loaded)
            self.height = len(self._cells) // max(self._width, 1)
        # Clip the merged ranges, which may cover whole rows. A header's may reach past the last value.
        bottom, right = self.height + 1, self._left + 2 * self._width
        self.merges = [
            Merge(range(rows.start, min(rows.stop, bottom)), range(across.start, min(across.stop, right)))
            for rows, across in merges
            if rows.start < bottom and across.start < right
        ]

    @cached_property
    def _cells(self) -> list[Any]:
        return _flattened(self._parse())

    def top(self, height: int) -> list[Row]:
        if len(self._top) < (height := min(height, self.height)):
            if self._columnar:
                columns = [[values.name, *values.head(height - 1).to_list()] for values in self._columnar]
            else:
                columns = [self._cells[at : height * self._width : self._width] for at in range(self._width)]
            self._top = [as_row(map(cell_text, row), self._left) for row in zip(*columns, strict=True)]
        return self._top[:height]

    def value(self, row: int, position: int) -> Any:
        self.check_calculated(row, row, Area(row, position, row, position))
        if (index := self._index(row, position)) is not None and self._cells[index] is not None:
            return self._cells[index]
        corner = self._corners.get((row, position), (row, position))
        return None if corner == (row, position) else self.value(*corner)

    def below(self, header_row: int, area: Area | None) -> RawTable:
        if self._columnar and header_row == 1:
            columns = {at: Cells(values) for at, values in enumerate(self._columnar)}
        else:
            columns = self._columns(header_row)
            if any(map(_has_times, columns.values())) and self._correct_times():
                columns = self._columns(header_row)
        columns = {at: cells for at, cells in columns.items() if not area or at in area.positions}
        table = RawTable(self.place, row_numbers(header_row + 1, max(self.height - header_row, 0)), columns)
        if area and area.bottom:
            table.keep(table.rows <= area.bottom)
        return table

    def check_calculated(self, first_row: int, last_row: int | None, area: Area | None) -> None:
        for (row, at), cell in self._uncalculated.items():
            if first_row <= row <= (last_row or row) and (not area or at in area.positions):
                problem = f"the formula in {cell} has no saved result, as it was never calculated"
                raise self.place.error(problem, "Open the file in Excel and save it again")

    def struck_cells(self) -> set[tuple[int, int]]:
        return self._find_struck()

    def hidden_rows(self) -> set[int]:
        if not self._xlsx:
            raise self.place.error("hidden rows can be told only in an xlsx file", "Save it as xlsx")
        return self._xlsx.hidden_rows(self.place.sheet or "")

    def padded_numbers(self, position: int) -> dict[int, str]:
        return self._padded.get(position, {})

    def _columns(self, header_row: int) -> dict[int, Cells]:
        start, width = header_row * self._width, self._width
        return {self._left + at: Cells.of(self._cells[start + at :: width]) for at in range(width)}

    def _index(self, row: int, position: int) -> int | None:
        is_inside = row <= self.height and 0 <= position - self._left < self._width
        return (row - 1) * self._width + position - self._left if is_inside else None

    @cached_property
    def _corners(self) -> dict[tuple[int, int], tuple[int, int]]:
        """The first cell of the merged range that each merged cell is in."""
        return {
            cell: (rows.start, positions.start)
            for rows, positions in self.merges
            for cell in product(rows, positions)
        }

    @cached_property
    def _padded(self) -> dict[int, dict[int, str]]:
        padded: dict[int, dict[int, str]] = {}
        if self._xlsx:
            numbers = self._xlsx.formatted_numbers(self.place.sheet or "", _ZEROS.fullmatch, "[0-9]+")
            for (row, at), number, code in numbers:
                padded.setdefault(at, {})[row] = _with_zeros(int(number), code)
        return padded

    def _correct_times(self) -> bool:
        """Turn times below 0:00 or from 24:00 back into durations, and return whether there were any.

        The parser makes -1:30 or 25:30 a time of day, or a date in 1900, unless the format is `[h]:mm`.
        """
        if not self._xlsx:
            return False
        found = list(self._xlsx.formatted_numbers(self.place.sheet or "", _is_clock, _OUTSIDE_A_DAY))
        found += self._xlsx.formatted_numbers(self.place.sheet or "", _is_calendar, "-[^<]+")
        epoch = datetime(1904, 1, 1) if self._xlsx.is_1904 else datetime(1899, 12, 30)
        for cell, days, code in found:
            # A large number in a clock format is a real datetime whose date is hidden.
            if (index := self._index(*cell)) is not None and -690_000 < days < 1_000:
                span = timedelta(milliseconds=round(days * 86_400_000))
                self._cells[index] = span if _is_clock(code) else epoch + span
        return bool(found)


def _flattened(sheet: CalamineSheet) -> list[Any]:
    """The cells from row 1 on, row after row. One list spares the garbage collector a list for each row."""
    rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True) if sheet.start else ()
    return list(chain.from_iterable(rows))


def _is_calendar(code: str) -> bool:
    return bool(re.search("[dy]", re.sub(r'"[^"]*"|\\.', "", code.lower())))


def _is_clock(code: str) -> bool:
    return bool(re.search("[hm]:[ms]", code.lower())) and not _is_calendar(code)


def _with_zeros(number: int, code: str) -> str:
    """Format a number as Excel does: 58 under `000-000` is `000-058`, and further digits go in front."""
    pattern = re.sub(r'["\\]', "", code)
    digits = list(str(number).zfill(pattern.count("0")))
    backwards = [digits.pop() if symbol == "0" else symbol for symbol in reversed(pattern)]
    return "".join([*digits, *reversed(backwards)])


def _has_times(cells: Cells) -> bool:
    """Whether the parser gave times, or dates near 1900, which may really be durations."""
    if cells.mixed is not None:
        return not {time, datetime}.isdisjoint(map(type, cells.mixed))
    if cells.values.dtype in (pl.Date, pl.Datetime):
        return str(cells.values.min()) < "1907"
    return cells.values.dtype in (pl.Time, pl.Duration)
