"""The values of `cells` and `labels`, which stand outside the table."""

import re
from typing import TYPE_CHECKING, Any

from data_engine.reading.addresses import Area, parse_area
from data_engine.reading.layout.header import Header
from data_engine.reading.messages import PlaceInFile, listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import Grid, label_pattern

if TYPE_CHECKING:
    from data_engine.reading.formats.workbook import Workbook

_ROWS_SEARCHED_FOR_A_LABEL = 10_000


def outside_cells(
    grid: Grid, header: Header, options: ReadOptions, book: "Workbook | None"
) -> dict[str, tuple[PlaceInFile, Any]]:
    areas = {name: parse_area(text) or _named(text, grid, book) for name, text in options.cells.items()}
    areas |= {name: _right_of(label, grid, header) for name, label in options.labels.items()}
    values = {}
    for name, area in areas.items():
        row, at, sheet = area.top, area.left, area.sheet
        if sheet and not book:
            raise grid.place.error(f'a text file has no sheet "{sheet}"', "Give the cell's address alone")
        source = book.sheet_called(sheet) if book and sheet and sheet != grid.place.sheet else grid
        value = source.value(row, at)
        if str(options.columns.get(name)) == "String":
            value = source.padded_numbers(at).get(row, value)
        values[name] = source.place.at(row), value
    return values


def _named(name: str, grid: Grid, book: "Workbook | None") -> Area:
    areas = book.areas(name) if book else {}
    if grid.place.sheet not in areas and len(areas) != 1:
        raise grid.place.error(f'there is no cell called "{name}" here', "Give the cell's address")
    return areas.get(grid.place.sheet or "") or next(iter(areas.values()))


def _right_of(label: str, grid: Grid, header: Header) -> Area:
    """The cell to the right of a label. A label above the table is preferred to one beside or below it."""
    pattern, found = re.compile(label_pattern(label.rstrip(": "), r"\s*:?")), []
    for height in (header.first_row - 1, _ROWS_SEARCHED_FOR_A_LABEL):
        for number, row in enumerate(grid.top(height), 1):
            in_header = header.names.keys() if header.first_row <= number <= header.last_row else set()
            for at in (at for at in row.keys() - in_header if pattern.match(row[at])):
                right = min((other for other in row if other > at), default=at + 1)
                spans = (one.positions for one in grid.merges if number in one.rows and at in one.positions)
                beside = next(spans, range(at + 1)).stop
                if row.get(right, "").endswith(":"):  # That is the next label, so this one has no value.
                    right = beside
                elif right > beside and not row.get(right + 1, ":").endswith(":"):
                    problem = f'{listed([row[right]])} could be the value of "{label}", or another label'
                    raise grid.place.at(number).error(problem, "Give its cell")
                found.append((Area(number, right, number, right), row.get(right, "")))
        if len(texts := {text for _, text in found}) > 1:
            raise grid.place.error(
                f'the label "{label}" has the values {listed(sorted(texts))}', "Give its cell"
            )
        if found:
            return found[0][0]
    raise grid.place.error(f'there is no label "{label}"', "Correct the label")
