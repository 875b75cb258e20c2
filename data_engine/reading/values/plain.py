"""Scan each column of text once, so that most columns need no later search.

Most files are written by programs, and most of their columns are plain: every cell is a number, an ISO date
or a boolean that can be read in only one way. A plain column has no blank, error cell, label or misfit. Its
decimal mark is a point, unless `decimal_comma` says otherwise.
"""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import lru_cache
from itertools import repeat

import polars as pl

from data_engine.reading.options import ReadOptions
from data_engine.reading.values import numbers
from data_engine.reading.values.cells import EPOCH, Cells
from data_engine.reading.values.text_kinds import AVERAGE_STEMS, TOTAL_STEMS

_WORTH_THREADS = 50_000
# Each Polars query has a fixed cost, so Python is quicker on a column of up to this many cells.
_SHORT = 1_000
_SAMPLE = 30
WHOLE = "-?(?:[1-9][0-9]{0,14}|0)"
_NUMBER = re.compile(rf"{WHOLE}(?:[.,][0-9]+)?")
ISO_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")
BOOLEANS = (("true", "false"), ("True", "False"), ("TRUE", "FALSE"))
_SPARE_ZERO = re.compile(r"\.[0-9]+0$")
NOT_THOUSANDS = re.compile(r"^-?(?:0|[0-9]{4,})\.|\.(?:[0-9]{1,2}|[0-9]{4,})$")
_STEMS = [*TOTAL_STEMS.split("|"), *AVERAGE_STEMS.split("|"), '="']
_ZEROS = str.maketrans("123456789", "0" * 9)
_BLANK_OR_ERROR = re.compile(r"\n\s*[#\n]")
_SPECIAL = rf"^\s*(?:#|$)|(?i:{'|'.join(_STEMS)})"


def scan_text_columns(columns: Iterable[Cells], options: ReadOptions) -> None:
    """Set `plain` on each column of text that is plain, and `special` on the others."""
    texts = [cells for cells in columns if cells.values.dtype == pl.String and cells.plain is None]
    if len(texts) > 1 and len(texts[0].values) > _WORTH_THREADS:
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            list(pool.map(_scan, texts, repeat(options)))
    else:
        for cells in texts:
            _scan(cells, options)


def _scan(cells: Cells, options: ReadOptions) -> None:
    cells.plain = parse_plain(cells, options)
    if cells.plain is None and (len(cells.values) > _SHORT or may_have_special_cells(cells.texts)):
        special = cells.values.str.contains(_SPECIAL)
        cells.special = special if special.sum() else None


def may_have_special_cells(texts: list[str]) -> bool:
    # With every digit made 0, a column's codes and references are few different texts.
    distinct = "\n".join(set("\n".join(texts).translate(_ZEROS).casefold().split("\n")))
    return any(map(distinct.__contains__, _STEMS)) or bool(_BLANK_OR_ERROR.search(f"\n{distinct}\n"))


def parse_plain(cells: Cells, options: ReadOptions) -> pl.Series | None:
    """The column as numbers, dates or booleans, or `None` if it is not plain."""
    values = cells.values
    if cells.mixed is not None or values.dtype != pl.String or values.null_count() == len(values):
        return None
    sample = list(filter(None, values.head(_SAMPLE).to_list())) or [str(values.first(ignore_nulls=True))]
    if ISO_DATE.fullmatch(sample[0]):
        return _iso_dates(cells)
    for true, false in BOOLEANS:
        if sample[0] in (true, false):
            is_true = values == true
            return is_true if (is_true | (values == false)).sum() == values.count() else None
    if not _NUMBER.fullmatch(sample[0]):
        return None
    if "." in "".join(sample) or not cells.all_converted(whole := values.cast(pl.Int64, strict=False)):
        if options.decimal_comma:
            cells = Cells(values.str.replace_many([",", "."], [".", ","]))
            sample = [text.replace(",", ".") for text in sample]
        return _plain_fractions(cells, sample)
    fits = max(abs(end) for end in (whole.min(), whole.max()) if isinstance(end, int)) < 10**15
    # Only text that sorts before "1" can start with a sign or a zero.
    is_standard = str(values.min()) >= "1" or _all_match(Cells(values.filter(values < "1")), WHOLE)
    return whole if fits and is_standard else None


def _plain_fractions(cells: Cells, sample: list[str]) -> pl.Series | None:
    """Parse fractions that all have as many places, or no spare zero, so that none has two spellings."""
    values, padded = cells.values, next(filter(_SPARE_ZERO.search, sample), None)
    places = f"[0-9]{{{len(padded.rpartition('.')[2])}}}" if padded else "(?:[0-9]*[1-9]|0)"
    if not _all_match(cells, rf"{WHOLE}(?:\.{places})?"):
        return None
    # If every value is like 1.234, the point could separate thousands.
    if not any(map(NOT_THOUSANDS.search, sample)) and not values.str.contains(NOT_THOUSANDS.pattern).any():
        return None
    floats = values.cast(pl.Float64)
    has_fraction = padded or any(not float(text).is_integer() for text in sample)
    return floats if has_fraction else numbers.narrowed(floats)


def _all_match(cells: Cells, pattern: str) -> bool:
    if len(cells.values) > _SHORT:
        return cells.values.str.contains(f"^{pattern}$").all()
    lines = "\n".join([*cells.texts, ""])
    return lines.count("\n") == len(cells.texts) and bool(re.fullmatch(f"(?:{pattern}\n)*+", lines))


def _iso_dates(cells: Cells) -> pl.Series | None:
    values = cells.values
    if len(values) > _SHORT:
        days = values.str.to_date("%F", strict=False)
        is_padded = values.str.len_bytes().min() == len("2026-01-01")
        return days if is_padded and cells.all_converted(days) else None
    texts = values.to_list() if values.has_nulls() else cells.texts
    days = pl.Series(list(map(day_number, texts)), dtype=pl.Int32).cast(pl.Date)
    return days if cells.all_converted(days) else None


@lru_cache(maxsize=4096)
def day_number(text: str | None) -> int | None:
    """The days since 1970, if the text is an ISO date. Most files hold the same few days."""
    try:
        return date.fromisoformat(text).toordinal() - EPOCH if text and ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None
