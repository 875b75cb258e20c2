"""The limits on a file's size. The workbook parser aborts the whole process if memory runs out."""

import re
import string
from dataclasses import dataclass
from zipfile import ZipFile

from data_engine.reading.addresses import position
from data_engine.reading.messages import PlaceInFile, ReadError

ALWAYS_ALLOWED_CELLS = 5_000_000
MAX_CELLS = 20_000_000
MAX_UNPACKED = 1 << 30
MAX_RATIO = 100
RATIO_APPLIES_FROM = 32 << 20
CHILD_MEMORY = 2 << 30
MAX_COLUMNS = 16_384
ALWAYS_ALLOWED_TEXT = 256 << 20
MOST_CELLS_FOR_A_VALUE = 20

_DIMENSION = re.compile(r'dimension ref="(?:\w+:)?([A-Z]{1,3})\d')
_UNPLACED_CELL = r'[<:]c(?:[>\t\r\n]| [^r]| r[^=]| r=[^"]| r="[^A-Z])'


@dataclass
class UnpackBudget:
    """Counts the bytes that one file unpacks to, archives within it included, and refuses too many."""

    packed: int
    place: PlaceInFile
    is_lazy: bool = False
    """Whether the bytes only go to disk, so that their ratio to the file is the only limit."""
    spent: int = 0

    def spend(self, size: int, *, is_all: bool = True) -> None:
        """Count `size` more bytes. `is_all` is false while more may follow."""
        self.spent += size
        is_out_of_ratio = self.spent > max(RATIO_APPLIES_FROM, MAX_RATIO * self.packed)
        if is_out_of_ratio or (self.spent > MAX_UNPACKED and not self.is_lazy):
            raise self.place.error(
                f"the file unpacks to {'' if is_all else 'over '}{self.spent >> 20:,} MiB. "
                f"The limit is {MAX_UNPACKED >> 20:,} MiB, except for a .gz with lazy=True, "
                f"and {MAX_RATIO} times the file's own size",
                "Split the file, or save the data as CSV with no compression",
            )

    def spend_on(self, archive: ZipFile) -> int:
        """Spend the size that the archive claims. `zipfile` refuses a part that turns out larger."""
        self.spend(size := sum(member.file_size for member in archive.infolist()))
        return size


def allowed_cells(size: int) -> int:
    """How many cells a sheet may span in a workbook that unpacks to `size` bytes.

    The parser keeps every empty cell in memory, so only a file with much in it may span many.
    """
    return min(max(size // 4, ALWAYS_ALLOWED_CELLS), MAX_CELLS)


def outside_box(start: str, cells: int) -> str:
    """A pattern that finds a cell with no address, or outside a box of `cells` cells, in a sheet's XML.

    The box is as wide as the dimension tag says in `start`, the beginning of the XML.
    """
    dimension = _DIMENSION.search(start, 0, 1 << 13)
    last_column = dimension[1] if dimension and dimension[1] != "A" else "Z"
    width = position(last_column) + 1
    columns = _after(last_column, string.ascii_uppercase)
    rows = _after(str(cells // width), string.digits)
    return f'[<:]c r="(?:(?:{columns})[0-9]|[A-Z]+(?:{rows})")|{_UNPLACED_CELL}'


def _after(last: str, symbols: str) -> str:
    """A pattern for the numerals, written in `symbols`, that come after `last`."""
    anything = f"[{symbols}]"
    same_length = [
        f"{last[:index]}[{higher}]{anything}{{{len(last) - index - 1}}}"
        for index, symbol in enumerate(last)
        if (higher := symbols.partition(symbol)[2])
    ]
    return "|".join([f"{anything}{{{len(last) + 1},}}", *same_length])


def check_columns(count: int, place: PlaceInFile) -> None:
    if count > MAX_COLUMNS:
        problem = f"the file has more than {MAX_COLUMNS:,} columns, which is the limit"
        raise place.error(problem, "Put each record in a row of its own")


def check_sparseness(cells: int, values: int, place: PlaceInFile) -> None:
    """Refuse text whose few values would make a large table of empty cells."""
    if cells > ALWAYS_ALLOWED_CELLS and cells > MOST_CELLS_FOR_A_VALUE * values:
        limit = f"Above {ALWAYS_ALLOWED_CELLS:,} cells, the limit is {MOST_CELLS_FOR_A_VALUE} for each value"
        raise place.error(f"the table is nearly all empty cells. {limit}", "Give its rows the same columns")


def check_text(length: int, size: int, place: PlaceInFile) -> None:
    """Refuse a sheet that repeats long texts. A workbook stores each once, but every cell needs a copy."""
    if length > (limit := max(ALWAYS_ALLOWED_TEXT, 2 * size)):
        raise place.error(
            f"the cells hold over {limit >> 20:,} MiB of text, which is the limit for a file of this size",
            "Shorten the text that is repeated, or split the file",
        )


def unreadable_error(place: PlaceInFile) -> ReadError:
    return place.error(
        "the file is truncated, damaged or not a workbook", "Open it in Excel and save it again"
    )


def too_many_cells_error(place: PlaceInFile, size: int, problem: str) -> ReadError:
    return place.error(
        f"{problem}. The limit is {allowed_cells(size):,} cells for a file of this size, empty ones included",
        "Press Ctrl+End in Excel to look for a stray cell and delete it, or save the data as CSV",
    )
