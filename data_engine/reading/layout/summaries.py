"""Recognise a sheet, or a member of a zip, that sums up the others. Stacking it would double every sum."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import polars as pl

from data_engine.model.column_names import name_key
from data_engine.reading.options import ReadOptions
from data_engine.reading.values.text_kinds import ends_in_total
from data_engine.reading.values.typed import TypedTable

_SUMMARY_NAME = re.compile(r"\b(?:summary|overview|consolidat(?:ed|ion)|recap|ytd)\b", re.IGNORECASE)
# Sums that agree in this many significant digits seldom do so by chance.
_TELLING_DIGITS = 2


def without_summaries(
    tables: Sequence[tuple[str, TypedTable]],
    options: ReadOptions,
    asked_for: Collection[str] = (),
) -> list[TypedTable]:
    """The tables to stack, given each with the name of its sheet or file.

    A table that may be a summary is an error, unless its name is in `asked_for`. `drop_total=True` leaves it
    out if both its labels and its sums show that it is one.
    """
    details = [(name, table) for name, table in tables if not _has_summary_name(name)]
    if options.drop_total is False or len(tables) < 2 or not details:
        return [table for _, table in tables]
    grand_sums, kept = _grand_sums([table for _, table in details], options), []
    for name, table in tables:
        has_name = _has_summary_name(name)
        # The grand sums include every table that has no such name, so a summary among those is half of them.
        sums = _sums_equal_to(grand_sums, table, share=1 if has_name else 0.5)
        if name in asked_for or not (has_name or sums) or not len(table.rows):
            kept.append(table)
            continue
        others = [(other, one) for other, one in details if one is not table]
        is_sure = bool(sums) and (has_name or _lists_names(table, [other for other, _ in others]))
        if is_sure and options.drop_total:
            table.place.note("left out this summary, which adds up to the other tables")
        elif is_sure or has_name or _is_beyond_chance(table, [one for _, one in others], sums):
            rest = {"sheet": [other for other, _ in others]} if table.place.sheet == name else {}
            tries = ({"drop_total": True} if is_sure else rest, {"drop_total": False})
            raise table.place.error("this could be more data, or a summary of the other tables", "", *tries)
        else:
            kept.append(table)
    return kept


def _has_summary_name(name: str) -> bool:
    words = name.replace("_", " ")
    return bool(_SUMMARY_NAME.search(words)) or ends_in_total(words)


def _lists_names(table: TypedTable, names: list[str]) -> bool:
    """Whether the table has one row for each of the others, labelled with that one's name."""
    if not 1 < len(names) == len(table.rows):
        return False
    texts = (values.drop_nulls() for values in table.columns.values() if values.dtype == pl.String)
    return any(set(map(name_key, labels)) == set(map(name_key, names)) for labels in texts)


def _grand_sums(tables: list[TypedTable], options: ReadOptions) -> dict[str, float]:
    """The sum of each column of numbers over all the tables, by the key of its name."""
    pieces = defaultdict(list)
    for table in tables:
        for name, values in table.columns.items():
            if values.dtype.is_numeric() and name not in {**options.cells, **options.labels}:
                pieces[name_key(name)].append(values.cast(pl.Float64))
    columns = {key: pl.concat(parts) for key, parts in pieces.items()}
    # A column of one value, such as the year, adds up whenever the numbers of rows do.
    return {key: float(values.sum()) for key, values in columns.items() if values.min() != values.max()}


def _sums_equal_to(grand_sums: dict[str, float], table: TypedTable, share: float) -> dict[str, float]:
    """The table's columns whose sum is that share of the grand sum, each with its sum."""
    sums = {}
    for name, values in table.columns.items():
        if (grand := grand_sums.get(name_key(name))) and values.dtype.is_numeric():
            total = float(values.cast(pl.Float64).sum())
            if math.isclose(total, grand * share, rel_tol=1e-12, abs_tol=0.002):
                sums[name] = total
    return sums


def _is_beyond_chance(table: TypedTable, others: list[TypedTable], sums: dict[str, float]) -> bool:
    """Whether the sums agree in many digits."""
    filled = [other for other in others if len(other.rows)]
    if len(filled) == 1 and len(table.rows) >= len(filled[0].rows):
        return False  # Two months may well have the same figures.
    digits = sum(len(f"{abs(total):.2f}".replace(".", "").strip("0")) for total in sums.values())
    return digits >= _TELLING_DIGITS
