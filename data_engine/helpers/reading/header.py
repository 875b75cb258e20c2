"""Find the header among titles, and turn its cells into column names."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count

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
    index = next(i for i, row in enumerate(filled) if not _is_title(row, filled[i + 1 :]))
    if wanted := {_key(name) for name in expected}:
        for row in (filled[index], *filled):
            if wanted <= {_key(cell) for cell in row.cells.values()}:
                return row.number
    header, below = filled[index], filled[index + 1 : index + 2]
    if any(header.values & row.values for row in below) or len(header.values) == header.width:
        raise place.at(header.number).error(
            f"{listed(list(header.cells.values())[:8])} looks like data, not like column names",
            "Add a header to the file, or pass header_row to say which row it is",
        )
    return header.number


def _is_title(row: _Row, below: list[_Row]) -> bool:
    """Whether `row` only introduces the table. In doubt it does not, since that loses no data."""
    if not below:
        return False
    if row.is_caption:
        return any(not other.is_caption and not other.values and other.width >= row.width for other in below)
    if row.width == 1:
        return _is_lone_title(row, below)
    index = next((i for i, other in enumerate(below) if other.width > row.width and not other.values), None)
    if index is None:
        return False
    rival = below[index]
    after_gap = rival.number > (below[index - 1] if index else row).number + 1
    heads_data = any(other.values for other in below[index + 1 : index + 2])
    much_wider = 2 * row.width <= rival.width
    if index == 0:
        return heads_data or much_wider or bool(row.values)
    if after_gap and index < _TITLE_ROWS:
        return heads_data or much_wider
    return much_wider and index < _TITLE_ROWS and not any(other.values for other in below[:index])


def _is_lone_title(row: _Row, below: list[_Row]) -> bool:
    index = next((i for i, other in enumerate(below) if other.width > 1), None)
    after_gap = below[index or 0].number > row.number + (index or 0) + 1
    if index is None:
        # A one-column table is no wider than its title, so only a gap and a second label give it away.
        return after_gap and not below[0].values and any(other.values for other in below[1:2])
    if index == 0:
        # A header may leave the first column, of row numbers, unnamed.
        return after_gap or not below[0].values or min(row.cells) <= min(below[0].cells)
    mostly_wider = 2 * sum(other.width > 1 for other in below[index:]) > len(below[index:])
    return index < _TITLE_ROWS and (after_gap or mostly_wider)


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


def _key(name: str) -> str:
    return "".join(name.replace("_", " ").split()).casefold()
