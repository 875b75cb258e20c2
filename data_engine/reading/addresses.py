"""Cells and ranges, as Excel writes them."""

import re
from typing import NamedTuple

_CELL = r"\$?([A-Za-z]{1,3})\$?([1-9][0-9]{0,6})?"
_AREA = re.compile(rf"(?:'(.+)'!|([^'!,]+)!)?{_CELL}(?::{_CELL})?")


class Area(NamedTuple):
    """Row numbers and column positions, ends included. With no `bottom`, it runs to the last row."""

    top: int
    left: int
    bottom: int | None
    right: int
    sheet: str | None = None
    has_header: bool = True
    """False for an Excel table whose header row is switched off."""

    @property
    def positions(self) -> range:
        return range(self.left, self.right + 1)

    def __str__(self) -> str:
        return f"{letters(self.left)}{self.top}:{letters(self.right)}{self.bottom or ''}"


def parse_area(text: str) -> Area | None:
    """Read `B2`, `B5:H40`, `B5:H` or `B:H`, with or without a sheet, as in `Cover!B2`."""
    if not (found := _AREA.fullmatch(text.strip())):
        return None
    quoted, sheet, left, top, right, bottom = found.groups()
    if not right:
        right, bottom = left, top
        if not top:
            return None
    sheet = quoted.replace("''", "'") if quoted else sheet
    area = Area(int(top or 1), position(left), int(bottom) if bottom else None, position(right), sheet)
    return area if area.left <= area.right and area.top <= (area.bottom or area.top) else None


def row_and_position(cell: str) -> tuple[int, int]:
    column = cell.rstrip("0123456789")
    return int(cell[len(column) :]), position(column)


def position(column: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(column.upper()))) - 1


def letters(at: int) -> str:
    return (letters(at // 26 - 1) if at >= 26 else "") + chr(65 + at % 26)
