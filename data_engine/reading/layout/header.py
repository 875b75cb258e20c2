"""Find a table's header: the rows that it takes up, and the name that it gives each column."""

from dataclasses import dataclass

from data_engine.reading.addresses import Area
from data_engine.reading.layout.header_row import find_header_row
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import SEARCHED_ROWS, Grid, Row
from data_engine.reading.values.cells import cell_text
from data_engine.reading.values.text_kinds import is_label


@dataclass(frozen=True)
class Header:
    last_row: int
    """The number of the header's last row. Data starts below it."""
    rows: list[Row]
    """The header as it is written."""
    names: Row
    titles: list[Row]
    """The rows above the header."""
    is_partial: bool = False
    """Whether names repeat or are merged, which suggests that this is one row of a taller header."""

    @property
    def first_row(self) -> int:
        return len(self.titles) + 1


def find_header(grid: Grid, options: ReadOptions) -> Header:
    if options.names:
        return _given_names(grid, options)
    if (area := options.area) and not area.has_header:
        names = [f"column_{at + 1}" for at in area.positions]
        raise grid.place.error(f'the table "{options.range}" has no header row', "", {"names": names})
    if numbers := options.header_row:
        top = grid.top(numbers[-1])
        if area:
            top = [{at: text for at, text in row.items() if at in area.positions} for row in top]
        for number in numbers:
            if number > len(top) or not top[number - 1]:
                raise grid.place.at(number).error("the row is empty, so it is no header", search=True)
        return _joined(grid, top, numbers, area)
    top = grid.top(SEARCHED_ROWS)
    number = find_header_row(top, options, grid.place)
    header = _joined(grid, top, (number,), None)
    if number > 1 and not options.are_all_in(header.names.values()):
        upper = _with_merged(grid, top[number - 2], number - 1)
        # A title starts at the left edge. A group's name stands further in, above columns that need it.
        groups = {at for at, text in top[number - 2].items() if at > min(header.names) and is_label(text)}
        is_merged = any(upper.get(at + 1) == upper[at] for at in groups)
        if groups and (header.is_partial or is_merged or _names_groups(top[number - 2], header.names)):
            problem = f"this row could be a title, or the upper half of the header in row {number}"
            tries = ({"header_row": (number - 1, number)}, {"header_row": number})
            raise grid.place.at(number - 1).error(problem, "", *tries, search=True)
    return header


def _names_groups(upper: Row, names: Row) -> bool:
    """Whether each cell of the upper row could name a group of columns, as `Name` does above `First | Last`.

    A row of one cell is a title wherever it stands, since titles are often centred.
    """
    spans = all(at + 1 not in upper and {at, at + 1} <= names.keys() for at in upper)
    are_names = all(is_label(text) and not text.endswith(":") for text in upper.values())
    return len(upper) > 1 and spans and are_names


def _given_names(grid: Grid, options: ReadOptions) -> Header:
    """The header that the `names` option stands for."""
    last_row = options.header_row[-1] if options.header_row else 0
    if area := options.area:
        names = dict(enumerate(options.names, area.left))
        return Header(last_row or area.top - 1, [names], names, grid.top(area.top - 1))
    top = grid.top(last_row + SEARCHED_ROWS)
    if not last_row and len(options.names) > 1:
        # Titles are lone cells, which an empty row sets apart from the data.
        first_wide = next((index for index, row in enumerate(top) if len(row) > 1), 0)
        last_row = first_wide if first_wide and not top[first_wide - 1] else 0
    used = {at for row in top[max(last_row - bool(options.header_row), 0) :] for at in row}
    # Skip empty columns on the left, unless there are enough names to cover them too.
    left = max(0, min(min(used, default=0), max(used, default=0) + 1 - len(options.names)))
    names = dict(enumerate(options.names, left))
    return Header(last_row, [names], names, top[:last_row])


def _joined(grid: Grid, top: list[Row], numbers: tuple[int, ...], area: Area | None) -> Header:
    """The header made of those rows, with their cells joined from top to bottom."""
    written = [top[number - 1] for number in numbers]
    rows = [_with_merged(grid, row, number) for number, row in zip(numbers, written, strict=True)]
    if rows == written:
        # With nothing merged, as in a CSV file, a group's name stands above the first of its columns.
        rows = [_carried_right(row, rows[-1]) for row in rows[:-1]] + rows[-1:]
    positions = sorted({at for row in rows for at in row if not area or at in area.positions})
    names = {at: " ".join(dict.fromkeys(row[at] for row in rows if at in row)) for at in positions}
    is_partial = len(set(names.values())) < len(names) or rows != written
    return Header(numbers[-1], written, names, top[: numbers[0] - 1], is_partial)


def _with_merged(grid: Grid, row: Row, number: int) -> Row:
    """The row with each merged cell's text in every column of its range."""
    merged = {
        at: text.strip()
        for merge in grid.merges
        if number in merge.rows and (text := cell_text(grid.value(number, merge.positions[0])))
        for at in merge.positions
    }
    return row | merged


def _carried_right(upper: Row, lowest: Row) -> Row:
    """Repeat each name of the upper row over the empty cells to its right."""
    carried = dict(upper)
    for at in sorted(lowest):
        if at not in carried and at - 1 in carried and at - 1 in lowest:
            carried[at] = carried[at - 1]
    return carried
