"""Recognise the total at the foot of a table, which would double every sum."""

import math
import re
from collections.abc import Callable

import polars as pl

from data_engine.helpers.reading.columns import Cells

_LABEL = re.compile(r"\s*(grand total|totals?|sum|summe|gesamt|totale|totaal)\s*:?\s*", re.IGNORECASE)


def ends_in_total(columns: list[Cells], infer: Callable[[Cells], pl.Series]) -> bool:
    """The label could be a name, so it must be unique, and the row must add up and hold no other text."""
    if not columns or len(columns[0].values) < 2:
        return False
    filled = [cells for cells in columns if cells.values[-1] is not None]
    if not filled or not _LABEL.fullmatch(str(filled[0].values[-1])):
        return False
    if (filled[0].text == filled[0].text[-1]).sum() > 1:
        return False
    figures = [infer(cells) for cells in filled[1:]]
    return all(column.dtype.is_numeric() for column in figures) and any(
        column[-1] and math.isclose(column[:-1].sum(), column[-1], rel_tol=1e-12, abs_tol=0.005)
        for column in figures
    )
