"""Recognise a sheet, or a member of a zip, that sums up the others. Stacking it would double every sum."""

import math
import re
from collections.abc import Collection, Sequence

import polars as pl

from data_engine.model.column_names import name_key
from data_engine.reading.layout.sums import significant_digits
from data_engine.reading.options import ReadOptions
from data_engine.reading.values.text_kinds import ends_in_total
from data_engine.reading.values.typed import TypedTable

_SUMMARY_NAME = re.compile(r"\b(?:summary|overview|consolidat(?:ed|ion)|recap|ytd)\b", re.IGNORECASE)


def without_summaries(
    tables: Sequence[tuple[str, TypedTable]], options: ReadOptions, asked_for: Collection[str] = ()
) -> list[TypedTable]:
    """The tables to stack, given each with the name of its sheet or file. Those in `asked_for` are data."""
    details = [(name, table) for name, table in tables if not _has_summary_name(name)]
    if options.drop_total is False or len(tables) < 2 or not details:
        return [table for _, table in tables]
    figures = pl.concat((_figures(table) for _, table in details), how="diagonal")
    # A column of one value, such as the year, adds up whenever the numbers of rows do.
    grand, kept = {one.name: float(one.sum()) for one in figures if one.min() != one.max()}, []
    for name, table in tables:
        # A summary with an ordinary name is itself counted in `grand`, so it makes up half of that.
        share = 1 if _has_summary_name(name) else 0.5
        others = [one for one in details if one[1] is not table]
        own = {one.name: float(one.sum()) for one in _figures(table) if one.name in grand}
        sums = [own[key] for key in own if math.isclose(own[key], grand[key] * share, abs_tol=0.002)]
        # Small sums agree by chance, and two months may well have the same figures.
        is_telling = sum(map(significant_digits, sums)) > 1 and (others[1:] or len(table) < len(others[0][1]))
        is_proven = any(sums) and (share == 1 or _lists(table, [other for other, _ in others]))
        if name in asked_for or not len(table) or not (share == 1 or is_proven or is_telling):
            kept.append(table)
        elif is_proven and options.drop_total:
            table.place.note("left out this summary, which adds up to the other tables")
        else:
            leave = {"drop_total": True} if is_proven else {"sheet": [other for other, _ in others]}
            problem = "this could be more data, or a summary of the other tables"
            raise table.place.error(problem, "", leave, {"drop_total": False})
    return kept


def _has_summary_name(name: str) -> bool:
    return bool(_SUMMARY_NAME.search(words := name.replace("_", " "))) or ends_in_total(words)


def _lists(table: TypedTable, names: list[str]) -> bool:
    """Whether the table has one row for each of the others, labelled with that one's name."""
    texts = (values.drop_nulls() for values in table.columns.values() if values.dtype == pl.String)
    keys = set(map(name_key, names))
    return 1 < len(names) == len(table) and any(set(map(name_key, one)) == keys for one in texts)


def _figures(table: TypedTable) -> pl.DataFrame:
    numeric = {name_key(name): one for name, one in table.columns.items() if one.dtype.is_numeric()}
    return pl.DataFrame(numeric).cast(pl.Float64)
