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
    rows: range


def significant_digits(figure: float) -> int:
    return len(f"{abs(figure):.2f}".replace(".", "").strip("0"))


def closing_rows(values: pl.Series) -> Iterator[int]:
    """The subtotals of one column, each the sum of two or more rows above it, and totals of subtotals."""
    start, in_group, in_closed, follows_total = 0, 0.0, 0.0, False
    for index, figure in enumerate(values.cast(pl.Float64)):
        if index - start >= _LONGEST_UNLABELLED_GROUP:
            return
        if follows_total and abs((figure or 0) - in_closed) < _CENT:
            yield index
            start, in_closed, follows_total = index + 1, 0.0, False
        elif figure is not None and index - start > 1 and abs(figure - in_group) < _CENT:
            yield index
            start, in_group, in_closed, follows_total = index + 1, 0.0, in_closed + figure, True
        else:
            in_group, follows_total = in_group + (figure or 0), False


def tally(columns: dict[int, pl.Series], likely: Collection[int], others: Collection[int]) -> dict[int, Sum]:
    """Which of these rows add up to the rows since the top, or since an earlier one of them.

    One of `others` counts only if its sum is unlikely to be chance.
    """
    data, sums, starts = [_Column(values) for values in columns.values()], {}, [0]
    for index in sorted({*likely, *others}):
        # Only a total right below another may close many groups.
        nearest = range(len(starts) - 1, 0, -1)[: _MOST_GROUPS if index - 1 in sums else _NEAREST_GROUPS]
        for depth in (*nearest, 0):
            if (found := _sum(data, starts[depth], index)) and (index in likely or found.weight):
                sums[index], starts = found, starts[: depth + 1]
                break
        if index in sums or index in likely:
            starts.append(index + 1)
            for column in data:
                column.begin_group(index, is_total=index in sums)
    return sums


class _Column:
    """Running sums, which make the sum of the data in any group one subtraction."""

    def __init__(self, values: pl.Series) -> None:
        self.values = values.cast(pl.Float64).fill_nan(None)
        self.is_whole = not (self.values != self.values.floor()).sum()
        shifted = pl.concat([pl.Series([0.0]), self.values.fill_null(0)])
        self._sums, self._addends = shifted.cum_sum(), (shifted != 0).cum_sum()
        self._in_totals, self.at_start = (0.0, 0), {0: (0.0, 0)}

    def above(self, index: int) -> tuple[float, int]:
        """The sum of the data above a row, and how many of those figures are not zero."""
        return self._sums[index] - self._in_totals[0], self._addends[index] - self._in_totals[1]

    def begin_group(self, after: int, *, is_total: bool) -> None:
        if is_total and (figure := self.values[after]):
            self._in_totals = self._in_totals[0] + figure, self._in_totals[1] + 1
        self.at_start[after + 1] = self.above(after + 1)


def _sum(columns: list[_Column], start: int, index: int) -> Sum | None:
    """Beside its sums, a total may count its rows or give an average. A rate may be weighted in any way."""
    figures = [(column, figure) for column in columns if (figure := column.values[index]) is not None]
    summed, others, averages, addends, is_exact = [], [], 0, 1, True
    for column, figure in figures:
        (total, count), (before, counted) = column.above(index), column.at_start[start]
        error, count = abs(total - before - figure) - 1e-9 - 1e-13 * abs(total), count - counted
        rounding = min(0.5 if figure.is_integer() else 0.01 * math.sqrt(count), abs(figure) / 20)
        if error <= (0 if column.is_whole else rounding):
            summed += [figure] if figure else []
            addends, is_exact = max(addends, count), is_exact and error <= _CENT
        else:
            others.append((column, figure))
    # A report of a month in which nothing happened still has its total.
    if not summed and (not figures or any(figure for _, figure in figures)):
        return None
    for column, figure in others:
        if (group := column.values[start:index].drop_nulls()).len() not in (0, figure):
            is_rate = not (column.is_whole and figure.is_integer())
            may_be = is_rate or figure == group[-1] or abs(float(group.sum()) / len(group) - figure) < 1
            if not may_be or (group < figure).all() or (group > figure).all():
                return None
            averages += figure != group[-1]
    signs = len(summed) + any(significant_digits(one) > 2 for one in summed) - averages
    return Sum((addends - 1) * max(signs, 0), is_exact, range(start, index))
