"""Tell the header's row from the titles above it.

Each filled row is tried from the top. It is the header unless a lower row of names, its rival, could be the
header instead. Then the row is skipped if it is plainly a title, and otherwise the file is refused.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from data_engine.reading.messages import Options, PlaceInFile, ReadError, listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import SEARCHED_ROWS, Row, is_caption
from data_engine.reading.values.dates import may_be_date
from data_engine.reading.values.text_kinds import form_of, is_label, is_placeholder

_MOST_TITLES = 12


class _Row:
    def __init__(self, number: int, cells: Row) -> None:
        self.number, self.cells, self.width, self.is_caption = number, cells, len(cells), is_caption(cells)

    @cached_property
    def values(self) -> set[int]:
        """The positions of the numbers and dates, which seldom name a column."""
        return {at for at, cell in self.cells.items() if not is_label(cell)}

    def lacks_only_first(self, other: "_Row") -> bool:
        """Whether this row is like a header that leaves only the first column of `other` unnamed."""
        return other.number == self.number + 1 and list(self.cells) == list(other.cells)[1:]

    def has_rows(self, below: list["_Row"]) -> bool:
        """Whether rows of data as wide as this one follow it. A title may have one such row, its date."""
        rows = sum(
            other.width == self.width and not other.is_caption and bool(other.values) for other in below
        )
        return not self.is_caption and rows > (self.width == 1 or (self.width == 2 and bool(self.values)))


def find_header_row(rows: Sequence[Row], options: ReadOptions, place: PlaceInFile) -> int:
    """The number of the header's row, given the file's first rows."""
    if not (filled := [_Row(number, cells) for number, cells in enumerate(rows, 1) if cells]):
        raise place.error(f"the first {SEARCHED_ROWS} rows are empty", search=True)
    # A row that has most of the declared columns is the header, even if it lacks some.
    lacking = {row: len(options.lacking(row.cells.values())) for row in filled if options.required}
    fewest = min(lacking.values(), default=0)
    named = [row for row, count in lacking.items() if count == fewest < len(options.required) / 2]
    for header in named or filled:
        below = filled[filled.index(header) + 1 :]
        rival = _rival(header, below)
        if rival is None:
            break
        if named and rival not in named and not header.has_rows(below[: below.index(rival)]):
            break  # The declared columns decide, unless a whole table stands between the two.
        if not _is_title(header, rival, below):
            raise _two_headers_error(header, rival, below, place)
    if not named and _is_like_data(header, below):
        tries = [_no_header([header, *below])]
        if all(header.cells[at].isdigit() for at in header.values):
            tries.append({"header_row": header.number})
        problem = f"{listed(header.cells.values())} looks like data, not like column names"
        raise place.at(header.number).error(problem, "", *tries, search=True)
    if not named and _may_be_title_of_text(header, below):
        raise _two_headers_error(header, below[0], below, place)
    return header.number


def _no_header(rows: list[_Row]) -> Options:
    return {"names": [f"column_{at + 1}" for at in sorted({at for row in rows for at in row.cells})]}


def _two_headers_error(row: _Row, other: _Row, below: list[_Row], place: PlaceInFile) -> ReadError:
    tries: list[Options] = [_no_header([other, *below]) if other.values else {"header_row": other.number}]
    if below[0].number == row.number + 1 and not (row.values or below[0].values):
        tries.append({"header_row": (row.number, row.number + 1)})
    if not row.values and (below[0].number == row.number + 1 or row.width == other.width == 1):
        tries.append({"header_row": row.number})
    problem = f"the header could be this row or row {other.number}, {listed(other.cells.values())}"
    return place.at(row.number).error(problem, "", *tries, search=True)


def _rival(row: _Row, below: list[_Row]) -> _Row | None:
    """The first lower row of names that is wider than `row`, or set apart from it, and heads a table."""
    for index, (above, other) in enumerate(pairwise([row, *below])):
        wider, after_gap = other.width > row.width, other.number > above.number + 1
        if not (wider or after_gap or row.is_caption) or other.is_caption or other.values:
            continue
        if row.width > 1 and row.cells.items() <= other.cells.items():
            return None  # The lower row only repeats the header.
        between, table = below[:index], below[index:]
        # Look two rows down, since the rival may be the upper half of a header.
        heads_values = any(one.values & other.cells.keys() for one in table[1 : 2 if wider else 3])
        if wider:
            mostly_wider = 2 * sum(one.width > row.width for one in table) > len(table)
            widens = mostly_wider and not row.lacks_only_first(other)
            has_notes = row.has_rows(between) or (index and len(table) == 1)
            if after_gap or ((heads_values or widens) and not has_notes):
                return other
        elif other.width >= min(row.width, 2) and (row.values or heads_values or row.is_caption):
            has_data = any(one.values and not one.is_caption for one in between)
            if row.values or not has_data:
                return other
    mostly_wider = 2 * sum(other.width > 1 for other in below) > len(below)
    return below[0] if row.width == 1 and mostly_wider and not row.lacks_only_first(below[0]) else None


def _is_title(row: _Row, rival: _Row, below: list[_Row]) -> bool:
    """Whether `row` is plainly a title. The rival's table must be larger than what would be skipped."""
    skipped, table = [row, *below[: below.index(rival)]], below[below.index(rival) :]
    may_be_header = row.has_rows(skipped[1:]) or row.lacks_only_first(rival)
    if may_be_header or rival.values or len(skipped) > _MOST_TITLES:
        return False
    wider, much_wider = rival.width > row.width, rival.width >= 2 * row.width
    height = sum(one.width > row.width for one in table) if wider else len(table)
    after_gap = rival.number > skipped[-1].number + 1
    heads_values = any(one.values & rival.cells.keys() for one in table[1:2]) and (after_gap or height > 1)
    if not (after_gap or heads_values):
        return len(skipped) < height and (wider if row.is_caption or row.values else much_wider)
    if sum(one.width > 1 and not one.is_caption for one in skipped) > height:
        return False
    # Above one column, a short name and an empty row could as well be its header and a blank value.
    is_phrase = len(skipped) == row.width == 1 and len(str(*row.cells.values()).split()) > 2
    is_set_apart = after_gap and heads_values and (wider or is_phrase)
    return row.is_caption or bool(row.values) or much_wider or is_set_apart


def _is_like_data(row: _Row, below: list[_Row]) -> bool:
    """Whether some cell of the row is like those below it, and none is plainly their name."""
    above_values = [row.cells.get(at, "-") for one in below[:1] for at in one.values]
    if not row.values and not all(map(is_placeholder, above_values)):
        return False  # Most tables show at once that words stand above values.
    others = [one.cells for one in below if not row.cells.items() <= one.cells.items()]
    columns = {at: [one[at] for one in others if at in one] for at in row.cells}
    if len(row.values) > 1 and others and all(may_be_date(row.cells[at]) for at in row.values):
        return any(may_be_date(others[0].get(at, "")) for at in row.values)  # Dates may name columns.
    shares_values = any(row.values & one.values for one in below[:3])
    if row.values and (len(row.values) == row.width or not below or shares_values):
        return True
    if not any(one.values for one in below) and any(row.cells[at] in cells for at, cells in columns.items()):
        return True
    is_like = False
    for at, cells in columns.items():
        text, form, forms = row.cells[at], form_of(row.cells[at]), list(map(form_of, cells))
        has_values = 2 * sum(not is_label(cell) for cell in cells) > len(cells)
        if not is_placeholder(text) and (has_values or (not form and 2 * forms.count(None) < len(forms))):
            return False
        has_usual_form = bool(form) and 2 * forms.count(form) > len(forms)
        is_like |= has_values or has_usual_form or form == "link" or text in cells
    return is_like


def _may_be_title_of_text(row: _Row, below: list[_Row]) -> bool:
    """Whether the only empty row of a table of text is right below `row`, and above what could be names."""
    if len(below) < 2 or below[0].number == row.number + 1 or any(other.values for other in below):
        return False
    is_unbroken = below[-1].number - below[0].number < len(below)
    return is_unbroken and below[0].width >= row.width and not any(map(form_of, below[0].cells.values()))
