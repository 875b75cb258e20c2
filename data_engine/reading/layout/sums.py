"""The arithmetic of totals: whether a row's figures are the sums of a group of rows above it."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import polars as pl

_NEAREST_STARTS = 4
_LONGEST_UNLABELLED_GROUP = 10_000


class Sum(NamedTuple):
    """How a row's figures add up, from which `weight` judges whether that is chance."""

    addends: int
    """How many figures other than zero were added."""
    columns: int
    """How many of its figures are sums other than zero."""
    digits: int
    """The most significant digits that any of those sums has."""
    is_exact: bool

    @property
    def weight(self) -> int:
        """How unlikely the sum is to be chance. Above 1, it seldom is: 1, 2 and 3 have a weight of 1."""
        return (self.addends - 1) * (self.columns + (self.digits > 2))


class _Running(NamedTuple):
    """The sum of some rows, and how many of them are not zero."""

    sum: float
    addends: int

    def minus(self, other: "_Running") -> "_Running":
        return _Running(self.sum - other.sum, self.addends - other.addends)


class _Figures:
    """One column's numbers, with running sums that make the sum of any rows one subtraction."""

    def __init__(self, values: pl.Series) -> None:
        self.values = values
        self._is_whole = values.dtype.is_integer() or not (values != values.floor()).sum()
        numbers = values.cast(pl.Float64).fill_null(0)
        self._sums, self._addends = numbers.cum_sum(), (numbers != 0).cum_sum()

    def above(self, index: int) -> _Running:
        """The sum of all the rows above the row."""
        return _Running(self._sums[index - 1], self._addends[index - 1]) if index else _Running(0, 0)

    def rounding(self, total: float, addends: int) -> float:
        """How far rounding can have moved a total, up to a twentieth of it."""
        if self._is_whole:
            return 0
        return min(0.5 if total == round(total) else 0.01 * math.sqrt(addends), abs(total) / 20)

    def spans(self, value: float, rows: range) -> bool:
        """Whether the value lies among those of the rows, as their average, rate or key would."""
        others = self.values[rows.start : rows.stop].drop_nulls()
        return others.is_empty() or bool((others <= value).sum() and (others >= value).sum())


class _Start(NamedTuple):
    """A row at which a group may have begun, with the totals and the sums of data above it."""

    row: int
    totals_above: int
    data_above: dict[int, _Running]


def closing_rows(values: pl.Series) -> Iterator[int]:
    """The rows that are the sum of the two or more rows since the last such row, or of those rows."""
    start, since, closed = 0, 0.0, 0.0
    for index, value in enumerate(chain.from_iterable(one.to_list() for one in _in_pieces(values))):
        if value and index - start > 1 and abs(value - since) < 0.005:
            start, since, closed = index + 1, 0.0, closed + value
            yield index
        elif value and index == start and abs(value - closed) < 0.005:
            start, closed = index + 1, 0.0
            yield index
        elif index - start > _LONGEST_UNLABELLED_GROUP:
            return
        else:
            since += value or 0


def _in_pieces(values: pl.Series) -> Iterator[pl.Series]:
    return (values.slice(start, 1000) for start in range(0, len(values), 1000))


def tally(columns: dict[int, pl.Series], suspects: Iterable[int]) -> dict[int, Sum]:
    """How each of the suspects adds up, if it does."""
    if not (indexes := sorted(suspects)):
        return {}
    counter = _Tally({at: _Figures(values) for at, values in columns.items()})
    for index in indexes:
        if not counter.try_as_total(index):
            counter.begin_group(index + 1)
    return counter.totals


class _Tally:
    """Goes down a table, and remembers the totals so far and each row at which a group may have begun."""

    def __init__(self, figures: dict[int, _Figures]) -> None:
        self.totals: dict[int, Sum] = {}
        self._figures = figures
        self._in_totals = dict.fromkeys(figures, _Running(0, 0))
        self._starts: list[_Start] = []
        self.begin_group(0)

    def begin_group(self, index: int) -> None:
        self._starts.append(_Start(index, len(self.totals), self._data_above(index)))

    def try_as_total(self, index: int) -> bool:
        """Record the row as a total, and return true, if it adds up."""
        cells = ((at, column.values[index]) for at, column in self._figures.items())
        row = {at: value for at, value in cells if value is not None and math.isfinite(value)}
        above = self._data_above(index)
        for depth in self._depths(index, row, above):
            if found := self._sum(index, row, above, self._starts[depth]):
                self.totals[index] = found
                for at, value in row.items():
                    before = self._in_totals[at]
                    self._in_totals[at] = _Running(before.sum + value, before.addends + (value != 0))
                del self._starts[depth + 1 :]
                self.begin_group(index + 1)
                return True
        return False

    def _depths(self, index: int, row: dict[int, float], above: dict[int, _Running]) -> Iterator[int]:
        """The indexes in `_starts` that are worth trying, nearest first. Trying all would be quadratic."""
        for tried, depth in enumerate(range(len(self._starts) - 1, 0, -1)):
            before = self._starts[depth].data_above
            is_outgrown = all(abs(above[at].sum - before[at].sum) >= 2 * abs(row[at]) for at in row)
            # Only a total right below another may close any number of groups.
            if tried >= _NEAREST_STARTS and (is_outgrown or index - 1 not in self.totals):
                break
            yield depth
        yield 0

    def _data_above(self, index: int) -> dict[int, _Running]:
        return {at: column.above(index).minus(self._in_totals[at]) for at, column in self._figures.items()}

    def _sum(
        self, index: int, row: dict[int, float], above: dict[int, _Running], start: _Start
    ) -> Sum | None:
        height = index - start.row - (len(self.totals) - start.totals_above)
        addends, is_exact = {}, True
        for at, total in row.items():
            group = above[at].minus(start.data_above[at])
            error = abs(group.sum - total) - 1e-9 - 1e-13 * abs(above[at].sum)
            if error <= self._figures[at].rounding(total, group.addends):
                addends[at] = group.addends
                is_exact = is_exact and error <= 0.005
        # Beside its sums, a total may count its rows, or give their average.
        others = {at: value for at, value in row.items() if at not in addends and value != height}
        telling = [at for at in addends if row[at] and addends[at]]
        # A report of a month in which nothing happened still has its total.
        if not row or (index and not height) or (not telling and any(row.values())):
            return None
        if not all(self._figures[at].spans(value, range(start.row, index)) for at, value in others.items()):
            return None
        return Sum(
            addends=max((addends[at] for at in telling), default=1),
            columns=len(telling),
            digits=max((len(f"{abs(row[at]):.2f}".replace(".", "").strip("0")) for at in telling), default=0),
            is_exact=is_exact,
        )
