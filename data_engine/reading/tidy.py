"""A short cut through steps 1 to 3 for a small CSV file that a program wrote.

A file is *tidy* if its first line is names, every cell is filled and unquoted, and nothing in it could be a
title, a total or a note. The steps would then only confirm that, and take longer than the reading itself. So
this module gives up at the least doubt, and never reports a problem of its own.
"""

import re
from functools import lru_cache
from pathlib import Path

import polars as pl

from data_engine.model.column_names import name_key
from data_engine.reading.addresses import Area
from data_engine.reading.formats import DELIMITED
from data_engine.reading.formats.delimited import split_unquoted
from data_engine.reading.formats.separator import SEPARATORS
from data_engine.reading.layout.statistics import is_trailer
from data_engine.reading.messages import PlaceInFile
from data_engine.reading.names import name_records, unique_names
from data_engine.reading.options import ReadOptions
from data_engine.reading.rejects import Rejects
from data_engine.reading.table import RawTable, Row, as_row, row_numbers
from data_engine.reading.values import plain
from data_engine.reading.values.cells import Cells
from data_engine.reading.values.dates import may_be_date
from data_engine.reading.values.numbers import may_be_amount
from data_engine.reading.values.text_kinds import is_label, is_placeholder
from data_engine.reading.values.typed import TypedTable, typed_table

LARGEST = 1 << 16
_LONGEST_HEADER = 1 << 12
_FEWEST_PLAIN = 2
"""No row can repeat the header where this many columns are numbers, dates or booleans."""
_NAME = re.compile(r"[^\W\d].*")
_WHOLE = "-?+(?:[1-9][0-9]{0,14}+|0)"
_WHOLES, _FRACTIONS = re.compile(rf"(?:{_WHOLE}\n)*+"), re.compile(rf"(?:{_WHOLE}(?:\.[0-9]++)?+\n)*+")
_COMMON_TYPES = {pl.String, pl.Date, pl.Boolean, pl.Int64, pl.Float64}
_ALLOWED_OPTIONS = (
    *("range", "area", "header_row", "separator", "columns", "aliases", "optional", "other_columns"),
    *("origin", "max_rejects", "locale", "date_format", "decimal_comma"),
)
_DEFAULTS = {name: value for name, value in vars(ReadOptions()).items() if name not in _ALLOWED_OPTIONS}


def tidy_table(path: Path, place: PlaceInFile, options: ReadOptions, rejects: Rejects) -> TypedTable | None:
    """The file's table, or `None` if the file is not surely tidy."""
    if not _DEFAULTS.items() <= vars(options).items() or options.header_row not in ((), (1,)):
        return None
    line, _, body = _unquoted_text(path).partition("\n")
    separators = [one for one in options.separator or SEPARATORS if one in line]
    if len(separators) != 1 or len(line) > _LONGEST_HEADER:
        return None
    names = tuple(line.removesuffix("\r").split(separators[0]))
    if not (headers := _headers(names)) or options.lacking(names):
        return None
    if options.range and options.area != Area(1, 0, None, len(names) - 1):
        return None
    cells = split_unquoted(body, separators[0], len(names))
    if not (cells and all(cells) and _ends_are_records(cells, len(names))):
        return None
    texts = [cells[at :: len(names)] for at in range(len(names))]
    rows = row_numbers(2, len(texts[0]))
    if typed := _typed_at_once(headers, texts, options):
        rejects.missing = 0
        return TypedTable(place, rows, typed, 0, dict(zip(typed, headers, strict=True)))
    columns = dict(enumerate(map(Cells.of_texts, texts)))
    plain.scan_text_columns(columns.values(), options)
    if sum(not one.is_text for one in columns.values()) < _FEWEST_PLAIN:
        return None
    if any(one.special is not None for one in columns.values()):
        return None
    table = RawTable(place, rows, columns, as_row(names), separator=separators[0], width=len(names))
    return typed_table(name_records(table, options, rejects), options, rejects)


def _typed_at_once(
    headers: list[str], texts: list[list[str]], options: ReadOptions
) -> dict[str, pl.Series] | None:
    """The columns, if each declared one is there once and every cell is spelled as Polars would write it."""
    declared = {key: name for name, keys in options.spellings.items() for key in keys}
    names = [declared.get(name_key(header), header) for header in headers]
    if len(declared) < sum(map(len, options.spellings.values())) or len({*names}) < len(names):
        return None
    if options.columns.keys() - names or options.decimal_comma or options.date_format or options.locale:
        return None
    if not {*map(type, options.columns.values())} <= _COMMON_TYPES:
        return None
    if options.other_columns != "keep" and len(names) > len(options.columns):
        return None
    columns, plain_columns = {}, 0
    for name, own in zip(names, texts, strict=True):
        dtype = options.columns.get(name)
        if (values := _inferred(own, options) if dtype is None else _confirmed(own, type(dtype))) is None:
            return None
        columns[name] = values
        plain_columns += not isinstance(values.dtype, pl.String)
    return columns if plain_columns >= _FEWEST_PLAIN else None


def _inferred(texts: list[str], options: ReadOptions) -> pl.Series | None:
    first = texts[0].strip()
    if first.lower() in ("true", "false"):
        return _confirmed(texts, pl.Boolean)
    if may_be_date(first):
        return _confirmed(texts, pl.Date)
    if first[:1].isalpha():
        return _confirmed(texts, pl.String)
    whole = _confirmed(texts, pl.Int64)
    return plain.parse_plain(Cells.of_texts(texts), options) if whole is None else whole


def _confirmed(texts: list[str], dtype: type[pl.DataType]) -> pl.Series | None:
    """The column in that type, or `None` if it takes step 3 to tell."""
    if dtype is pl.String:
        return None if plain.may_have_special_cells(texts) else pl.Series("", texts, pl.String)
    if dtype is pl.Date:
        days = pl.Series("", list(map(plain.day_number, texts)), pl.Int32)
        return None if days.has_nulls() else days.cast(pl.Date)
    if dtype is pl.Boolean:
        distinct = set(texts)
        trues = [true for true, false in plain.BOOLEANS if distinct <= {true, false}]
        return pl.Series("", texts, pl.String) == trues[0] if trues else None
    lines = "\n".join(texts) + "\n"
    has_fractions = dtype is pl.Float64 and "." in lines
    if not (_FRACTIONS if has_fractions else _WHOLES).fullmatch(lines):
        return None
    may_be_thousands = has_fractions and not any(map(plain.NOT_THOUSANDS.search, texts))
    return None if may_be_thousands else pl.Series("", texts, pl.String).cast(dtype)


def _unquoted_text(path: Path) -> str:
    """The text of a small UTF-8 file that has no quotes, and nothing for any other file."""
    if not path.name.lower().endswith(DELIMITED) or not path.is_file():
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
def _headers(names: tuple[str, ...]) -> list[str] | None:
    """The columns' names, if the first line is surely a header."""
    are_words = all(_NAME.fullmatch(name) and is_label(name.strip()) for name in names)
    is_odd = any(is_placeholder(name.strip()) or ":" in name or "=" in name or "\r" in name for name in names)
    return list(unique_names(as_row(names)).values()) if are_words and not is_odd else None


def _ends_are_records(cells: list[str], width: int) -> bool:
    """Whether the first row cannot be part of the header, and neither it nor the last can be a summary."""
    first, above, last = as_row(cells[:width]), as_row(cells[-2 * width : -width]), as_row(cells[-width:])
    if all(map(is_label, first.values())) or is_trailer(last, len(cells) // width - 1):
        return False
    return _is_record(first, {}) and _is_record(last, above)


def _is_record(row: Row, above: Row) -> bool:
    """Whether the row has a date or two texts of its own, so that it is not bare, as `totals.py` puts it."""
    own = [text for at, text in row.items() if text != above.get(at)]
    if any(map(plain.ISO_DATE.fullmatch, own)):
        return True
    return sum(text[0].isalpha() and not may_be_amount(text) for text in own) > 1
