"""Refuse workbooks that would exhaust memory, since the parser aborts the process when they do."""

import re
import string
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import polars as pl

from data_engine.errors import DataError
from data_engine.helpers.reading import trial
from data_engine.helpers.reading.table import Place

ALWAYS_ALLOWED_CELLS = 5_000_000
MAX_CELLS = 20_000_000
MAX_UNPACKED = 1 << 30
MAX_RATIO = 100
RATIO_APPLIES_FROM = 32 << 20
TRIAL_MEMORY = 2 << 30

_CHUNK = 1 << 20
_OVERLAP = 1 << 13
_DIMENSION = re.compile(r'dimension ref="(?:\w+:)?([A-Z]{1,3})\d')
_UNPLACED_CELL = r'[<:]c(?:[>\t\r\n]| [^r]| r[^=]| r=[^"]| r="[^A-Z])'
_UNSAVED_FORMULA = (
    r'<c r="[A-Z]+[0-9]+"(?: s="[0-9]+")?(?: t="n")?><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def allowed_cells(size: int) -> int:
    """The parser keeps every empty cell in memory, so only a file with much in it may span many."""
    return min(max(size // 4, ALWAYS_ALLOWED_CELLS), MAX_CELLS)


def unpacked_size(archive: ZipFile, packed: int, place: Place) -> int:
    """The size that the archive claims, if that is within the limits."""
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED or size > max(RATIO_APPLIES_FROM, MAX_RATIO * packed):
        raise place.error(
            f"the file unpacks to {size >> 20:,} MiB. The limit is {MAX_UNPACKED >> 20:,} MiB, "
            f"and {MAX_RATIO} times the file's own size",
            "Split the workbook, or save the data as CSV",
        )
    return size


def verify_part(archive: ZipFile, name: str) -> None:
    """Unpack a part and drop it: one that is larger than it claims fails its checksum."""
    with archive.open(name) as part:
        while part.read(_CHUNK):
            pass


def scan_sheet(archive: ZipFile, name: str, size: int) -> tuple[bool, str | None]:
    """Whether an xlsx sheet is surely within the limit, and its last formula with no saved result.

    The dimension tag only suggests where to draw the box. Every cell is checked against it.
    """
    fits, unsaved, outside = True, None, ""
    for chunk in _chunks(archive, name):
        outside = outside or _outside_box(chunk, allowed_cells(size))
        xml = pl.Series([chunk])
        # Looking for formulas slows the search, and rows without any seldom hold an "f".
        if xml.str.contains(f"{outside}|{_UNSAVED_FORMULA}" if "f" in chunk else outside).item():
            fits = fits and not xml.str.contains(outside).item()
            if formulas := xml.str.extract_all(_UNSAVED_FORMULA).item().to_list():
                unsaved = formulas[-1].split('"')[1]
    return fits, unsaved


def _chunks(archive: ZipFile, name: str) -> Iterator[str]:
    tail = b""
    with archive.open(name) as part:
        while chunk := part.read(_CHUNK):
            yield (tail + chunk).decode("latin-1")
            tail = chunk[-_OVERLAP:]


def _outside_box(start: str, cells: int) -> str:
    """A pattern for cells beyond a box of that many, or whose place cannot be seen."""
    dimension = _DIMENSION.search(start, 0, _OVERLAP)
    last_column = dimension[1] if dimension and dimension[1] != "A" else "Z"
    width = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(last_column)))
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


def try_in_child(path: Path, size: int, sheet: str | None, place: Place) -> str | None:
    """Load a sheet where an abort does no harm. Gives its name, or nothing if there is no such sheet."""
    command = [sys.executable, "-P", trial.__file__, str(path), sheet or "", str(TRIAL_MEMORY)]
    child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if child.returncode in (1, 2):
        raise RuntimeError(f"Could not check the size of {place}:\n{child.stderr.decode(errors='replace')}")
    if child.returncode in (trial.DAMAGED, trial.PROTECTED):
        raise unreadable(place, protected=child.returncode == trial.PROTECTED)
    if child.returncode:
        raise _too_many_cells(place, size, f"the sheet does not fit in {TRIAL_MEMORY >> 30} GiB of memory")
    if not child.stdout:
        return None
    height, width, name = child.stdout.decode().split(" ", 2)
    if int(height) * int(width) > allowed_cells(size):
        raise _too_many_cells(place, size, f"the sheet spans {int(height):,} rows by {int(width):,} columns")
    return name


def unreadable(place: Place, *, protected: bool = False) -> DataError:
    if protected:
        return place.error("the file is password-protected", "Save a copy with no password")
    return place.error(
        "the file is truncated, damaged or not a workbook", "Open it in Excel and save it again"
    )


def _too_many_cells(place: Place, size: int, problem: str) -> DataError:
    return place.error(
        f"{problem}. The limit is {allowed_cells(size):,} cells for a file of this size, empty ones included",
        "Press Ctrl+End in Excel to look for a stray cell and delete it, or save the data as CSV",
    )
