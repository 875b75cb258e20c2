"""Scan each column of text once, so that most columns need no later search.

Most files are written by programs, and most of their columns are plain: every cell is a number, an ISO date
or a boolean that can be read in only one way. A plain column has no blank, error cell, label or misfit.
"""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import lru_cache

import polars as pl

from data_engine.reading.values import numbers
from data_engine.reading.values.cells import EPOCH, Cells
from data_engine.reading.values.text_kinds import TOTAL_STEMS

_WORTH_THREADS = 50_000
# Each Polars query has a fixed cost, so Python is quicker on a column of up to this many cells.
_SHORT = 1_000
_JOINED_ROWS = 200_000
_SAMPLE = 30
_WHOLE = "-?(?:0|[1-9][0-9]{0,14})"
_NUMBER = re.compile(rf"{_WHOLE}(?:\.[0-9]+)?")
_ISO_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")
_SPARE_ZERO = re.compile(r"\.[0-9]+0$")
_NOT_THOUSANDS = re.compile(r"^-?(?:0|[0-9]{4,})\.|\.(?:[0-9]{1,2}|[0-9]{4,})$")
_STEMS = f'{TOTAL_STEMS}|="'
_SPECIAL = rf"^\s*(?:#|$)|(?i:{_STEMS})"


def scan_text_columns(columns: Iterable[Cells]) -> None:
    """Set `plain` on each column of text that is plain, and `special` on the others."""
    texts = [cells for cells in columns if cells.values.dtype == pl.String and cells.plain is None]
    if len(texts) > 1 and len(texts[0].values) > _WORTH_THREADS:
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            list(pool.map(_scan, texts))
    else:
        for cells in texts:
            _scan(cells)


def _scan(cells: Cells) -> None:
    cells.plain = parse_plain(cells)
    if cells.plain is None and _may_have_special_cells(cells.values):
        special = cells.values.str.contains(_SPECIAL)
        cells.special = special if special.sum() else None


def _may_have_special_cells(values: pl.Series) -> bool:
    """Search all the text at once, which takes a third of the time of a search in each cell."""
    if values.null_count() == len(values):
        return False
    if str(values.min()) < "$" or str(values.max()) >= "\x85":
        return True  # Blanks and error cells sort before "$", and the other kinds of space after "\x85".
    if len(values) <= _SHORT:
        text = "\n".join(_texts(values)).casefold()
        return any(stem in text for stem in _STEMS.split("|"))
    parts = (values.slice(start, _JOINED_ROWS) for start in range(0, len(values), _JOINED_ROWS))
    has_stem = pl.first().str.join("\n").str.contains(f"(?i){_STEMS}")
    return any(part.to_frame().select(has_stem).item() for part in parts)


def parse_plain(cells: Cells) -> pl.Series | None:
    """The column as numbers, dates or booleans, or `None` if it is not plain."""
    values = cells.values
    if cells.mixed is not None or values.dtype != pl.String or values.null_count() == len(values):
        return None
    sample = _texts(values.head(_SAMPLE)) or [str(values.first(ignore_nulls=True))]
    if _ISO_DATE.fullmatch(sample[0]):
        return _iso_dates(values)
    for true, false in (("true", "false"), ("True", "False"), ("TRUE", "FALSE")):
        if sample[0] in (true, false):
            is_true = values == true
            return is_true if _all(is_true | (values == false)) else None
    if not _NUMBER.fullmatch(sample[0]):
        return None
    if cells.all_converted(whole := values.cast(pl.Int64, strict=False)):
        fits = max(abs(end) for end in (whole.min(), whole.max()) if isinstance(end, int)) < 10**15
        # Only text that sorts before "1" can start with a sign or a zero.
        is_standard = str(values.min()) >= "1" or _all_match(values.filter(values < "1"), _WHOLE)
        return whole if fits and is_standard else None
    return _plain_fractions(values, sample)


def _plain_fractions(values: pl.Series, sample: list[str]) -> pl.Series | None:
    """Parse fractions that all have as many places, or no spare zero, so that none has two spellings."""
    padded = next(filter(_SPARE_ZERO.search, sample), None)
    places = f"[0-9]{{{len(padded.rpartition('.')[2])}}}" if padded else "(?:0|[0-9]*[1-9])"
    if not _all_match(values, rf"{_WHOLE}(?:\.{places})?"):
        return None
    # If every value is like 1.234, the point could separate thousands.
    if not any(map(_NOT_THOUSANDS.search, sample)) and not values.str.contains(_NOT_THOUSANDS.pattern).any():
        return None
    floats = values.cast(pl.Float64)
    has_fraction = padded or any(not float(text).is_integer() for text in sample)
    return floats if has_fraction else numbers.narrowed(floats)


def _all_match(values: pl.Series, pattern: str) -> bool:
    if len(values) > _SHORT:
        return _all(values.str.contains(f"^{pattern}$"))
    texts = _texts(values)
    lines = "\n".join([*texts, ""])
    return lines.count("\n") == len(texts) and bool(re.fullmatch(f"(?:{pattern}\n)*+", lines))


def _iso_dates(values: pl.Series) -> pl.Series | None:
    if len(values) > _SHORT:
        days = values.str.to_date("%F", strict=False)
        is_padded = values.str.len_bytes().min() == len("2026-01-01")
        return days if is_padded and days.null_count() == values.null_count() else None
    days = pl.Series(list(map(_day_number, values.to_list())), dtype=pl.Int32).cast(pl.Date)
    return days if days.null_count() == values.null_count() else None


@lru_cache(maxsize=4096)
def _day_number(text: str | None) -> int | None:
    """The days since 1970, if the text is an ISO date. Most files hold the same few days."""
    try:
        return date.fromisoformat(text).toordinal() - EPOCH if text and _ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None


def _texts(values: pl.Series) -> list[str]:
    """The filled cells. `drop_nulls` would start a query."""
    texts = values.to_list()
    return [text for text in texts if text is not None] if values.has_nulls() else texts


def _all(mask: pl.Series) -> bool:
    """Like `mask.all()`, which takes ten times as long on a small column."""
    return mask.sum() == len(mask) - mask.null_count()
