"""Tell the header's row from the titles above it.

Each filled row is tried from the top. It is the header unless a lower row, its rival, could be the header
instead. Then the row is skipped if it is plainly a title, and otherwise the caller is asked which is meant.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from data_engine.reading.messages import Options, PlaceInFile, ReadError, listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import SEARCHED_ROWS, Row
from data_engine.reading.values.dates import may_be_date
from data_engine.reading.values.numbers import may_be_number
from data_engine.reading.values.text_kinds import form_of, is_label, is_link, is_placeholder

_TITLE_ROWS = 12


@dataclass(frozen=True, slots=True)
class _FilledRow:
    number: int
    cells: Row

    def __str__(self) -> str:
        return listed(list(self.cells.values())[:8])

    @property
    def width(self) -> int:
        return len(self.cells)

    @property
    def is_caption(self) -> bool:
        """Whether the row is like `Region: | North`. A header whose names all end in a colon is not."""
        return len(self.cells) == 2 and [cell.endswith(":") for cell in self.cells.values()] == [True, False]

    @property
    def values(self) -> set[int]:
        """The positions of the numbers and dates, which seldom name a column."""
        return {position for position, cell in self.cells.items() if not is_label(cell)}

    def lacks_only_first(self, other: "_FilledRow") -> bool:
        """Whether this row is like a header that leaves only the first column of `other` unnamed."""
        return other.number == self.number + 1 and list(self.cells) == list(other.cells)[1:]


@dataclass(frozen=True, slots=True)
class _Rival:
    """A lower row that could be the header instead of the row that is being tried."""

    row: _FilledRow
    between: list[_FilledRow]
    """The filled rows between the two."""
    height: int
    """How many rows the rival's table would have."""
    after_gap: bool
    """Whether an empty row is right above the rival."""
    heads_values: bool
    """Whether numbers or dates are right below the rival."""


def find_header_row(rows: Sequence[Row], options: ReadOptions, place: PlaceInFile) -> int:
    """The number of the header's row, given the file's first rows."""
    filled = [_FilledRow(number, cells) for number, cells in enumerate(rows, 1) if cells]
    if not filled:
        raise place.error(f"the first {SEARCHED_ROWS} rows are empty", search=True)
    # A row that has most of the declared columns is the header, even if it lacks some.
    lacking = {row.number: len(options.lacking(row.cells.values())) for row in filled if options.required}
    fewest = min(lacking.values(), default=0)
    named = {
        number for number, count in lacking.items() if count == fewest and 2 * count < len(options.required)
    }
    for index, header in enumerate(filled):
        if named and header.number not in named:
            continue
        below = filled[index + 1 :]
        if (rival := _rival(header, below)) is None:
            break
        if named and not (rival.row.number in named or _has_rows(header, rival.between)):
            break
        if not _is_title(header, rival):
            raise _two_headers_error(header, rival.row, place)
    values = set() if named else header.values
    if len(values) > 1 and below and _are_dates_above_figures(values, header, below[0]):
        return header.number
    has_values = values and (
        len(values) == header.width or not below or any(values & row.values for row in below[:3])
    )
    if has_values or (not named and _is_like_its_rows(header, below)):
        width = len({at for row in (header, *below) for at in row.cells})
        tries: list[Options] = [{"names": [f"column_{at + 1}" for at in range(width)]}]
        tries += [{"header_row": header.number}] * all(header.cells[at].isdigit() for at in values)
        problem = f"{header} looks like data, not like column names"
        raise place.at(header.number).error(problem, "", *tries, search=True)
    if not named and _may_be_title_of_text(header, below):
        raise _two_headers_error(header, below[0], place)
    return header.number


def _are_dates_above_figures(positions: set[int], row: _FilledRow, below: _FilledRow) -> bool:
    return all(
        may_be_date(row.cells[at])
        and may_be_number(below.cells.get(at, "0")) > may_be_date(below.cells.get(at, ""))
        for at in positions
    )


def _is_like_its_rows(header: _FilledRow, below: list[_FilledRow]) -> bool:
    """Whether a row of words is data: a cell recurs in its column, or has the form of those below it."""
    has_values = any(row.values for row in below)
    names = {at for at, text in header.cells.items() if not is_placeholder(text)}
    if below and names & below[0].values:  # Most tables show at once that words stand above values.
        return False
    rows = [row.cells for row in below if not header.cells.items() <= row.cells.items()]
    columns = [(name, [row[at] for row in rows if at in row]) for at, name in header.cells.items()]
    if not has_values and any(name in cells for name, cells in columns):
        return True
    if any(_is_name_of(name, cells) for name, cells in columns):
        return False
    return any(_is_one_of(name, cells) for name, cells in columns)


def _is_name_of(text: str, cells: list[str]) -> bool:
    """Whether the text is plainly a column's name, because it stands above numbers, dates or codes."""
    if is_placeholder(text):
        return False
    return _most(not is_label(cell) for cell in cells) or (not form_of(text) and _most(map(form_of, cells)))


def _is_one_of(text: str, cells: list[str]) -> bool:
    if is_placeholder(text):
        return _most(not is_label(cell) for cell in cells)
    form = form_of(text)
    return (
        is_link(text) or text in cells or (form is not None and _most(form_of(one) == form for one in cells))
    )


def _most(flags: Iterable[object]) -> bool:
    votes = [bool(flag) for flag in flags]
    return 2 * sum(votes) > len(votes)


def _may_be_title_of_text(row: _FilledRow, below: list[_FilledRow]) -> bool:
    """Whether the only empty row of a table of text is right below `row`, and above what could be names."""
    if len(below) < 2 or below[0].number == row.number + 1 or any(other.values for other in below):
        return False
    is_unbroken = below[-1].number - below[0].number < len(below)
    return is_unbroken and below[0].width >= row.width and not any(map(form_of, below[0].cells.values()))


def _two_headers_error(row: _FilledRow, other: _FilledRow, place: PlaceInFile) -> ReadError:
    tries = ({"header_row": one.number} for one in (other, row) if not one.values)
    problem = f"the header could be this row or row {other.number}, {other}"
    return place.at(row.number).error(problem, "", *tries, search=True)


def _rival(row: _FilledRow, below: list[_FilledRow]) -> _Rival | None:
    """The first lower row that could be the header instead of `row`."""
    for index, (above, other) in enumerate(pairwise([row, *below])):
        wider, after_gap = other.width > row.width, other.number > above.number + 1
        if not (wider or after_gap or row.is_caption) or other.is_caption or other.values:
            continue
        if row.width > 1 and row.cells.items() <= other.cells.items():
            return None  # The lower row only repeats the header.
        between, table = below[:index], below[index:]
        heads_values = any(first.values & other.cells.keys() for first in table[1:2])
        height = sum(one.width > row.width for one in table) if wider else len(table)
        if not wider:
            # Look two rows down, since the rival may be the upper half of a header.
            nears_values = any(one.values & other.cells.keys() for one in table[1:3])
            found = (nears_values or row.is_caption or row.values) and other.width >= min(row.width, 2)
            found = found and all(one.is_caption or not one.values or row.values for one in between)
        else:
            has_notes = _has_rows(row, between) or (index and len(table) == 1)
            widens = 2 * height > len(table) and not row.lacks_only_first(other)
            found = after_gap or ((heads_values or widens) and not has_notes)
        if found:
            return _Rival(other, between, height, after_gap, heads_values and (after_gap or height > 1))
    mostly_wider = 2 * sum(other.width > 1 for other in below) > len(below)
    if row.width == 1 and mostly_wider and not row.lacks_only_first(below[0]):
        return _Rival(below[0], [], 0, after_gap=False, heads_values=False)
    return None


def _is_title(row: _FilledRow, rival: _Rival) -> bool:
    """Whether `row` is plainly a title. The rival's table must be larger than what would be skipped."""
    skipped = [row, *rival.between]
    if len(skipped) > _TITLE_ROWS or _has_rows(row, rival.between) or row.lacks_only_first(rival.row):
        return False
    wider, much_wider = rival.row.width > row.width, rival.row.width >= 2 * row.width
    if not (rival.after_gap or rival.heads_values):
        return len(skipped) < rival.height and (wider if row.is_caption or row.values else much_wider)
    if sum(one.width > 1 and not one.is_caption for one in skipped) > rival.height:
        return False
    # Above one column, a short name and an empty row could as well be its header and a blank value.
    is_phrase = len(skipped) == row.width == 1 and len(str(row).split()) > 2
    set_apart = rival.after_gap and rival.heads_values and (wider or is_phrase)
    return row.is_caption or bool(row.values) or set_apart or much_wider


def _has_rows(row: _FilledRow, below: list[_FilledRow]) -> bool:
    """Whether rows of data as wide as `row` follow it.

    A title may have one such row, its date, and a caption may have any number.
    """
    if row.is_caption:
        return False
    rows = sum(other.width == row.width and not other.is_caption and bool(other.values) for other in below)
    return rows > (row.width == 1 or (row.width == 2 and bool(row.values)))
