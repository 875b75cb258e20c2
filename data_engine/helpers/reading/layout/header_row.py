"""Tell the header's row from the titles above it.

Each filled row is tried from the top. It is the header unless a lower row, its rival, could be the header
instead. Then the row is skipped if it is plainly a title, and otherwise the caller is asked which is meant.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from data_engine.helpers.reading.messages import PlaceInFile, listed
from data_engine.helpers.reading.names import holds_names
from data_engine.helpers.reading.table import SEARCHED_ROWS, Row
from data_engine.helpers.reading.values.text_kinds import is_label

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


def find_header_row(rows: Sequence[Row], expected: Collection[str], place: PlaceInFile) -> int:
    """The number of the header's row, given the file's first rows."""
    filled = [_FilledRow(number, cells) for number, cells in enumerate(rows, 1) if cells]
    if not filled:
        raise place.error(
            f"the first {SEARCHED_ROWS} rows are empty",
            "Check the file, or pass header_row if it starts lower",
        )
    named = any(holds_names(row.cells.values(), expected) for row in filled)
    for index, header in enumerate(filled):
        if named and not holds_names(header.cells.values(), expected):
            continue
        below = filled[index + 1 :]
        if (rival := _rival(header, below)) is None:
            break
        if named and not (
            holds_names(rival.row.cells.values(), expected) or _has_rows(header, rival.between)
        ):
            break
        if not _is_title(header, rival):
            first, second = header.number, rival.row.number
            other = f", or header_row=({first}, {second}) to join them" if second == first + 1 else ""
            other += ", or names=[...] if the file has no header" if header.values or rival.row.values else ""
            raise place.at(first).error(
                f"the header could be this row or row {second}, {rival.row}",
                f"Pass header_row={first} or header_row={second}{other}",
            )
    values = set() if named else header.values
    has_values = values and (
        len(values) == header.width or not below or any(values & row.values for row in below[:3])
    )
    if has_values or (not named and _is_like_its_rows(header, below)):
        raise place.at(header.number).error(
            f"{header} looks like data, not like column names",
            "Pass names=[...] if the file has no header, or header_row to say which row it is",
        )
    return header.number


def _is_like_its_rows(header: _FilledRow, below: list[_FilledRow]) -> bool:
    """In a table of text alone, whether a name recurs in its column, or is a code like those below it."""
    if any(row.values for row in below):
        return False
    rows = [row.cells for row in below if not header.cells.items() <= row.cells.items()]
    for at, name in header.cells.items():
        cells = [row[at] for row in rows if at in row]
        if name in cells or {_form(cell) for cell in cells} == {_form(name)}:
            return True
    return False


def _form(text: str) -> str:
    """What `C001` shares with `C014`, and one mail address with another."""
    return re.sub(r"^\S+@\S+\.\w+$", "@", re.sub("[0-9]", "0", text))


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
