"""The arithmetic of totals: whether a row's figures are the sums of a group of rows above it."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import polars as pl

_NEAREST_GROUPS, _MOST_GROUPS = 4, 5_000
_LONGEST_UNLABELLED_GROUP = 10_000
_CENT = 0.005


class Sum(NamedTuple):
    weight: int
    """How unlikely the sum is to be chance. Above 1, it seldom is: 1, 2 and 3 have a weight of 1."""
    is_exact: bool


def significant_digits(figure: float) -> int:
    return len(f"{abs(figure):.2f}".replace(".", "").strip("0"))


def closing_rows(values: pl.Series) -> Iterator[int]:
    """The rows that are the sum of the two or more rows since the last such row, or of those rows."""
    start, closed = 0, 0.0
    while len(group := values.slice(start, _LONGEST_UNLABELLED_GROUP).cast(pl.Float64)) > 2:
        excess = (group.cum_sum() - group * 2).slice(2)
        if not (hits := (excess < _CENT) & (excess > -_CENT)).sum():
            return
        yield (start := start + hits.arg_true()[0] + 2)
        start, closed = start + 1, closed + values[start]
        if start < len(values) and abs((values[start] or 0) - closed) < _CENT:
            yield start
            start, closed = start + 1, 0.0


def tally(columns: dict[int, pl.Series], totals: Collection[int]) -> dict[int, Sum]:
    """How each of these rows adds up, if it does. Its group begins at the top, or after an earlier one."""
    data = [_Column(values, totals) for values in columns.values() if totals]
    sums, starts = {}, [0]
    for index in sorted(totals):
        # Only a total right below another may close many groups.
        nearest = range(len(starts) - 1, 0, -1)[: _MOST_GROUPS if index - 1 in totals else _NEAREST_GROUPS]
        for depth in (*nearest, 0):
            if found := _sum(data, starts[depth], index):
                sums[index] = found
                del starts[depth + 1 :]
                break
        starts.append(index + 1)
    return sums


class _Column:
    """Running sums of the rows of data, which make the sum of any of them one subtraction."""

    def __init__(self, values: pl.Series, totals: Collection[int]) -> None:
        self.values = values.cast(pl.Float64).fill_nan(None)
        self.is_whole = not (self.values != self.values.floor()).sum()
        self.data = self.values.clone().scatter(list(totals), None)
        shifted = pl.concat([pl.Series([0.0]), self.data.fill_null(0)])
        self.sums, self.addends = shifted.cum_sum(), (shifted != 0).cum_sum()


def _sum(columns: list[_Column], start: int, index: int) -> Sum | None:
    """Beside its sums, a total may count its rows, or give a figure among theirs, such as an average."""
    figures = [(column, figure) for column in columns if (figure := column.values[index]) is not None]
    summed, averages, addends, is_exact = [], 0, 1, True
    for column, figure in figures:
        count = column.addends[index] - column.addends[start]
        error = abs(column.sums[index] - column.sums[start] - figure) - 1e-9 - 1e-13 * abs(column.sums[index])
        rounding = min(0.5 if figure.is_integer() else 0.01 * math.sqrt(count), abs(figure) / 20)
        if error <= (0 if column.is_whole else rounding):
            summed += [figure] if figure else []
            addends, is_exact = max(addends, count), is_exact and error <= _CENT
        elif (group := column.data[start:index].drop_nulls()).len() not in (0, figure):
            if (group < figure).all() or (group > figure).all():
                return None
            averages += figure != group[-1]
    # A report of a month in which nothing happened still has its total.
    if not summed and (not figures or any(figure for _, figure in figures)):
        return None
    signs = len(summed) + any(significant_digits(one) > 2 for one in summed) - averages
    return Sum((addends - 1) * max(signs, 0), is_exact)
