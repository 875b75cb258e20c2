"""A short cut through steps 1 and 2 for a small CSV file that a program wrote.

A file is *tidy* if its first line is names, every cell is filled and unquoted, and nothing in it could be a
title, a total or a note. The steps would then only confirm that, and take longer than the reading itself. So
this module gives up at the least doubt, and decides nothing: it names no column and gives none a type.
"""

import re
from functools import lru_cache
from pathlib import Path

from data_engine.reading.addresses import Area
from data_engine.reading.formats.delimited import split_unquoted
from data_engine.reading.formats.separator import SEPARATORS
from data_engine.reading.layout.statistics import is_trailer
from data_engine.reading.messages import PlaceInFile
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import RawTable, Row, as_row, row_numbers
from data_engine.reading.values.cells import Cells
from data_engine.reading.values.numbers import may_be_amount
from data_engine.reading.values.plain import ISO_DATE, scan_text_columns
from data_engine.reading.values.text_kinds import is_label, is_placeholder

LARGEST = 1 << 16
_LONGEST_HEADER = 1 << 12
_NAME = re.compile(r"[^\W\d].*")
_CHECKED_HERE = ("range", "area", "header_row", "separator")
_FOR_LATER_STEPS = ("columns", "aliases", "optional", "other_columns", "origin", "max_rejects")
_FOR_VALUES = ("locale", "date_format", "decimal_comma")
_DEFAULTS = {
    name: value
    for name, value in vars(ReadOptions()).items()
    if name not in (*_CHECKED_HERE, *_FOR_LATER_STEPS, *_FOR_VALUES)
}


def tidy_table(path: Path, place: PlaceInFile, options: ReadOptions) -> RawTable | None:
    """The file's table, with its columns not yet named, or `None` if the file is not surely tidy."""
    if not _DEFAULTS.items() <= vars(options).items() or options.header_row not in ((), (1,)):
        return None
    line, _, body = _unquoted_text(path).partition("\n")
    separators = [one for one in options.separator or SEPARATORS if one in line]
    if len(separators) != 1 or len(line) > _LONGEST_HEADER:
        return None
    names = tuple(line.removesuffix("\r").split(separators[0]))
    if not _are_names(names) or options.lacking(names):
        return None
    if options.range and options.area != Area(1, 0, None, len(names) - 1):
        return None
    cells = split_unquoted(body, separators[0], len(names))
    if not (cells and all(cells) and _ends_are_records(cells, len(names))):
        return None
    columns = {at: Cells.of_texts(cells[at :: len(names)]) for at in range(len(names))}
    scan_text_columns(columns.values(), options)
    # No row can repeat the header where two columns are plain.
    if sum(not one.is_text for one in columns.values()) < 2:
        return None
    if any(one.special is not None for one in columns.values()):
        return None
    rows = row_numbers(2, len(cells) // len(names))
    return RawTable(place, rows, columns, as_row(names), separator=separators[0], width=len(names))


def _unquoted_text(path: Path) -> str:
    """The text of a small UTF-8 file that has no quotes, and nothing for any other file."""
    if not path.name.lower().endswith((".csv", ".tsv", ".txt")) or not path.is_file():
        return ""
    with path.open("rb", buffering=0) as file:
        data = file.read(LARGEST)
        if file.read(1):
            return ""
    try:
        return "" if b'"' in data or b"\0" in data else data.decode("utf-8-sig")
    except UnicodeError:
        return ""


@lru_cache(maxsize=64)
def _are_names(names: tuple[str, ...]) -> bool:
    are_words = all(_NAME.fullmatch(name) and is_label(name.strip()) for name in names)
    is_odd = any(is_placeholder(name.strip()) or ":" in name or "=" in name or "\r" in name for name in names)
    return are_words and not is_odd


def _ends_are_records(cells: list[str], width: int) -> bool:
    """Whether the first row cannot be part of the header, and neither it nor the last can be a summary."""
    first, above, last = as_row(cells[:width]), as_row(cells[-2 * width : -width]), as_row(cells[-width:])
    if all(map(is_label, first.values())) or is_trailer(last, len(cells) // width - 1):
        return False
    return _is_record(first, {}) and _is_record(last, above)


def _is_record(row: Row, above: Row) -> bool:
    """Whether the row has a date or two texts of its own, so that it is not bare, as `totals.py` puts it."""
    own = [text for at, text in row.items() if text != above.get(at)]
    if any(map(ISO_DATE.fullmatch, own)):
        return True
    return sum(text[0].isalpha() and not may_be_amount(text) for text in own) > 1
