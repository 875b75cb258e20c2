"""Recognise the total at the foot of a table, which would double every sum."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from data_engine.errors import DataError
from data_engine.helpers.reading.columns import Cells
from data_engine.helpers.reading.header import is_label
from data_engine.helpers.reading.numbers import may_be_number

_FOOT_ROWS = 8
_WORD = (
    r"(grand |sub-?)?"
    r"(totals?|totale|totaal|totalt|sum|suma|summa|somme|(gesamt|end)?summe|(ins)?gesamt(betrag)?)"
)
_BARE_LABEL = re.compile(rf"\W*{_WORD}\W*", re.IGNORECASE)
_LABEL = re.compile(rf"^\W*{_WORD}\b|\b{_WORD}\W*$", re.IGNORECASE)

Infer = Callable[[Cells], pl.Series]


@dataclass(frozen=True, slots=True)
class Total:
    """A row that looks like a total. A plain one can be nothing else."""

    index: int
    plain: bool


def find_total(columns: list[Cells], infer: Infer) -> Total | None:
    """Look at the last row above any footnotes, and at the labelled rows near the end."""
    foot = list(zip(*(cells.values.tail(_FOOT_ROWS).to_list() for cells in columns), strict=True))
    is_last = True
    for back, row in enumerate(reversed(foot), 1):
        index = len(columns[0].values) - back
        filled = [cell for cell in row if cell is not None]
        is_text = bool(filled) and isinstance(filled[0], str) and is_label(filled[0].strip())
        if not filled or (is_text and len(filled) == 1):
            continue
        label = str(filled[0]) if is_text and _LABEL.search(filled[0]) else ""
        if index and (label or (is_last and len(filled) < len(row))):
            upto = [cells.head(index + 1) for cells in columns]
            if _looks_like_total(upto, label, infer, is_last=is_last):
                return Total(index, plain=back == 1 and _is_plain(upto, label, infer))
        is_last = False
    return None


def _looks_like_total(columns: list[Cells], label: str, infer: Infer, *, is_last: bool) -> bool:
    filled = [cells for cells in columns if cells.values[-1] is not None]
    sparse = any(map(_ends_in_only_gap, columns))
    if not label and not sparse:
        return False
    if label and is_last and (filled[0].text == label).sum() == 1:
        has_figure = any(may_be_number(cells.stripped[-1]) for cells in filled[1:])
        if sparse or (has_figure and _BARE_LABEL.fullmatch(label)):
            return True
    # Two numbers often add up to a third, as 1, 2 and 3 do.
    addends = 2 if label or _ends_in_only_gap(columns[0]) else 3
    return any(
        (figures[:-1] != 0).sum() >= addends and figures[-1] and _adds_up(figures, within=0.5)
        for figures in _figures(filled, infer)
    )


def _is_plain(columns: list[Cells], label: str, infer: Infer) -> bool:
    """The label could be a name, so every figure must add up, in a row unlike the others."""
    first, *others = (cells for cells in columns if cells.values[-1] is not None)
    figures = _figures(others, infer)
    only_figures = len(figures) == len(others) and len(first.values) > 2
    return (
        bool(label and figures)
        and (first.text == label).sum() == 1
        and all(_adds_up(column, within=0.005) for column in figures)
        and (only_figures or any(map(_ends_in_only_gap, columns)))
    )


def _ends_in_only_gap(cells: Cells) -> bool:
    return cells.values[-1] is None and cells.values.null_count() == 1


def _figures(columns: list[Cells], infer: Infer) -> list[pl.Series]:
    found = []
    for cells in columns:
        with suppress(
            DataError
        ):  # It is raised again when the column gets its type, unless that is declared.
            if (values := infer(cells)).dtype.is_numeric():
                found.append(values.cast(pl.Float64))
    return found


def _adds_up(figures: pl.Series, *, within: float) -> bool:
    """Within a twentieth of the sum at most, as any small fractions are within a half of each other."""
    total = figures[-1]
    return math.isclose(figures[:-1].sum(), total, rel_tol=1e-12, abs_tol=min(within, abs(total) / 20 + 1e-9))
