"""Find the header among titles, and turn its cells into column names."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

from data_engine.helpers.reading.table import Place, listed

SEARCHED_ROWS = 50

_TITLE_ROWS = 12
_VALUE = re.compile(r"[-+($€£]*\d[-+\d\s.,:/'%)TZ]*|#N/A|#[A-Z/0]+[!?]")
_YEAR = re.compile(r"(19|20)\d\d")


def is_label(cell: str) -> bool:
    """Whether a cell could name a column. Years do; other numbers and dates rarely."""
    return not _VALUE.fullmatch(cell) or bool(_YEAR.fullmatch(cell))


@dataclass(frozen=True, slots=True)
class _Row:
    number: int
    cells: dict[int, str]

    def __str__(self) -> str:
        return listed(list(self.cells.values())[:8])

    @property
    def width(self) -> int:
        return len(self.cells)

    @property
    def is_caption(self) -> bool:
        """Like `Region: | North`, but not a header whose names all end in a colon."""
        return [cell.endswith(":") for cell in self.cells.values()] == [True, False]

    @property
    def values(self) -> set[int]:
        return {position for position, cell in self.cells.items() if not is_label(cell)}

    def lacks_only_first(self, other: "_Row") -> bool:
        """Like a header that leaves a column of row labels unnamed."""
        return other.number == self.number + 1 and list(self.cells) == list(other.cells)[1:]


@dataclass(frozen=True, slots=True)
class _Rival:
    row: _Row
    between: list[_Row]
    height: int
    """How many rows, from this one down, speak for it."""
    after_gap: bool
    heads_values: bool


def find_header(rows: Sequence[Sequence[str | None]], expected: Collection[str], place: Place) -> int:
    """The number of the header's row, given the file's first rows."""
    filled = [
        _Row(number, cells)
        for number, row in enumerate(rows, 1)
        if (cells := {position: cell.strip() for position, cell in enumerate(row) if cell and cell.strip()})
    ]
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
            raise place.at(header.number).error(
                f"the header could be this row or row {rival.row.number}, {rival.row}",
                f"Pass header_row={header.number} or header_row={rival.row.number}. "
                "If these are two tables, give each its own sheet or file",
            )
    if not named and (
        len(header.values) == header.width or any(header.values & row.values for row in below[:1])
    ):
        raise place.at(header.number).error(
            f"{header} looks like data, not like column names",
            "Add a header to the file, or pass header_row to say which row it is",
        )
    return header.number


def _rival(row: _Row, below: list[_Row]) -> _Rival | None:
    """The first lower row that could be the header instead of `row`."""
    for index, (above, other) in enumerate(pairwise([row, *below])):
        wider, after_gap = other.width > row.width, other.number > above.number + 1
        if not (wider or after_gap or row.is_caption) or other.is_caption or other.values:
            continue
        if row.width > 1 and row.cells.items() <= other.cells.items():
            return None  # The header again.
        between, table = below[:index], below[index:]
        heads_values = any(first.values & other.cells.keys() for first in table[1:2])
        height = sum(one.width > row.width for one in table) if wider else len(table)
        if not wider:
            found = (heads_values or row.is_caption or row.values) and other.width >= min(row.width, 2)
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


def _is_title(row: _Row, rival: _Rival) -> bool:
    """Whether `row` plainly only introduces the rival's table, which must outweigh what is skipped."""
    skipped = [row, *rival.between]
    if len(skipped) > _TITLE_ROWS or _has_rows(row, rival.between) or row.lacks_only_first(rival.row):
        return False
    wider, much_wider = rival.row.width > row.width, rival.row.width >= 2 * row.width
    if not (rival.after_gap or rival.heads_values):
        return len(skipped) < rival.height and (wider if row.is_caption or row.values else much_wider)
    if sum(one.width > 1 and not one.is_caption for one in skipped) > rival.height:
        return False
    set_apart = rival.after_gap and rival.heads_values and (wider or len(skipped) == row.width == 1)
    return row.is_caption or bool(row.values) or set_apart or much_wider


def _has_rows(row: _Row, below: list[_Row]) -> bool:
    """Whether values of its own width follow. A title may have one, its date, and a caption any number."""
    if row.is_caption or (row.values and row.width <= 2):
        return False
    rows = sum(other.width == row.width and not other.is_caption and bool(other.values) for other in below)
    return rows > (row.width == 1)


def unique_names(headers: Sequence[tuple[int, str | None]]) -> list[str]:
    """Names that differ in more than case, as databases need. A name used once never changes."""
    tidy = [" ".join((header or "").split()) for _, header in headers]
    written = {name.casefold() for name in tidy}
    taken: set[str] = set()
    names = []
    for (position, _), header in zip(headers, tidy, strict=True):
        name = base = header or f"column_{position + 1}"
        suffixes = count(2)
        while name.casefold() in taken or (name != header and name.casefold() in written):
            name = f"{base}_{next(suffixes)}"
        taken.add(name.casefold())
        names.append(name)
    return names


def with_declared_names(names: list[str], declared: Collection[str], place: Place) -> list[str]:
    """`names`, with each declared column spelled as it was declared."""
    renames: dict[str, str] = {}
    missing = []
    for wanted in declared:
        matches = [name for name in names if name.casefold() == wanted.casefold()] or [
            name for name in names if _key(name) == _key(wanted) and name not in declared
        ]
        if len(matches) > 1:
            raise place.error(f'"{wanted}" could be any of {listed(matches)}', "Declare its exact name")
        if matches and matches[0] not in renames:
            renames[matches[0]] = wanted
        else:
            missing.append(wanted)
    if missing:
        raise place.error(
            f"there is no column {listed(missing)}. The columns are {listed(names)}",
            "Correct the header, or the names in columns",
        )
    return [renames.get(name, name) for name in names]


def holds_names(cells: Collection[str], names: Collection[str]) -> bool:
    return bool(names) and set(map(_key, names)) <= set(map(_key, cells))


def _key(name: str) -> str:
    return "".join(name.replace("_", " ").split()).casefold()
