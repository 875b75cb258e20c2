"""Recognise totals and subtotals, which would double every sum, by their arithmetic and their shape.

A row's shape is the set of cells that it leaves empty, and whether its label has a word such as "Total". Any
one row may add up by chance, so the rows of one shape are judged together: they are totals if most of them
add up. A row of that shape which does not add up is then a wrong total. `sums.py` does the arithmetic.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

import polars as pl

from data_engine.reading.layout.extras import summary_below
from data_engine.reading.layout.sums import Figures, Sum, Tally
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import RawTable
from data_engine.reading.values.cells import Cells, cell_text
from data_engine.reading.values.numbers import may_be_number
from data_engine.reading.values.plain import scan_text_columns
from data_engine.reading.values.text_kinds import (
    ends_in_total,
    is_error,
    is_value,
    mentions_total,
    says_total,
)

_LONGEST_UNLABELLED_GROUP = 10_000

_TRIED_ROWS = 200
_TRIED_OF_A_SHAPE = 12

ToNumbers = Callable[[Cells], pl.Series]


class _Label(IntEnum):
    """How clearly a row's text calls it a total. See `mentions_total` and `says_total`."""

    OTHER = 0
    MENTIONS_TOTAL = 1
    SAYS_TOTAL = 2


class _Shape(NamedTuple):
    label: _Label
    empty: frozenset[int]


@dataclass
class _FoundTotals:
    sure: list[int] = field(default_factory=list)
    likely: list[int] = field(default_factory=list)
    """Totals that add up, but could also be data."""
    unchecked: list[int] = field(default_factory=list)
    """Rows with the shape of a total, which an unreadable cell keeps from being checked."""
    wrong: list[int] = field(default_factory=list)

    @property
    def totals(self) -> list[int]:
        return self.sure + self.likely + self.unchecked


def drop_totals(table: RawTable, to_numbers: ToNumbers, options: ReadOptions) -> None:
    drop_total = options.drop_total
    if drop_total is False or not len(table):
        return
    found = _TotalSearch(table, to_numbers, expects_total=bool(drop_total)).search()
    if found.wrong:
        index = min(found.wrong)
        raise table.place_of(index).error(
            f'"{", ".join(table.row(index).values())}" looks like a total, but its rows do not add up to it',
            "Look for missing rows, or correct the total. If the row is data, pass drop_total=False",
        )
    if (unsure := found.likely + found.unchecked) and not drop_total:
        raise table.place_of(min(unsure)).error(
            "this row could be data, or the total of other rows",
            "Pass drop_total=False to keep it, or drop_total=True to leave out every total",
        )
    if totals := found.totals:
        more = f", and {len(totals) - 1:,} more below it" if len(totals) > 1 else ""
        table.place_of(min(totals)).inform(f"left out this total{more}")
        if found.unchecked:
            table.place_of(min(found.unchecked)).warn("left out this total, which could not be checked")
        table.drop([*totals, *summary_below(table, totals, options)])


class _TotalSearch:
    """Looks for the totals of one table. `expects_total` is true if the caller passed `drop_total=True`."""

    def __init__(self, table: RawTable, to_numbers: ToNumbers, *, expects_total: bool = False) -> None:
        self._expects_total = expects_total
        self._table, self._to_numbers, self._last = table, to_numbers, len(table) - 1
        self._numeric = [at for at, cells in table.columns.items() if _holds_figures(cells)]
        self._labels = _labels(table)
        # An empty cell says something only in a column that the rows of data fill.
        self._sometimes_empty = [
            at
            for at, cells in table.columns.items()
            if (nulls := cells.values.null_count())
            and (cells.values[0] is not None or 2 * nulls < len(table))
        ]
        self._converted: dict[int, pl.Series] = {}

    def search(self) -> _FoundTotals:
        if not self._last:  # A report of a month in which nothing happened still has its total.
            figures = [text for text in self._table.row(0).values() if not says_total(text)]
            is_nil = 0 in self._labels and figures and not "".join(figures).strip("0.,")
            return _FoundTotals(sure=[0] if is_nil else [])
        if self._cannot_be_checked(self._last):
            return _FoundTotals(unchecked=list(filter(self._cannot_be_checked, self._labels)))
        if not self._numeric:
            return _FoundTotals()
        found = self._by_shape()
        if found.totals and not found.wrong:
            return found
        if other := self._by_sums_alone() or self._above_their_rows():
            return other
        return _FoundTotals(wrong=[self._last]) if not found.wrong and self._ends_in_wrong_total() else found

    def _ends_in_wrong_total(self) -> bool:
        """Whether the last row, which adds up in no way, is still too like a total to be taken for data."""
        last = self._last
        if not self._is_label_and_figures(last):
            return False
        if self._expects_total and self._exceeds_all_above(last):
            return True
        if not (words := self._words(last)):
            labels = self._table.columns[min(self._table.columns)].values
            return labels[last] is None and labels.null_count() == 1 and self._is_sized_like_total(last)
        # A label that other rows have too is a category or a company's name.
        if last not in self._labels or any(self._words(one) == words for one in self._labels if one != last):
            return False
        is_named_total = any(map(ends_in_total, words.values()))
        return self._exceeds_all_above(last) or (is_named_total and self._is_sized_like_total(last))

    def _cannot_be_checked(self, index: int) -> bool:
        """Whether the row is `Total` with figures in columns of text, such as a count or `35 EUR`."""
        if self._labels.get(index) is not _Label.SAYS_TOTAL or self._has_figure(index):
            return False
        others = [text for text in self._table.row(index).values() if not says_total(text)]
        return bool(others) and all(text[0].isdigit() for text in others)

    def _by_shape(self) -> _FoundTotals:
        """Find the totals that a label or their empty cells set apart from the data."""
        suspects = {*self._labels, *self._unlabelled_suspects()}
        shapes = {index: self._shape(index) for index in suspects if self._has_figure(index)}
        if self._shape(self._last).empty and self._is_label_and_figures(self._last):
            shapes[self._last] = self._shape(self._last)
        if len(shapes) > _TRIED_ROWS:
            shapes = self._without_common_data(shapes)
        while shapes:
            sums = self._tally(shapes)
            members = _rows_by_shape({index: self._shape(index) for index in sums.keys() - shapes} | shapes)
            totals = {shape: rows for shape, rows in members.items() if self._are_totals(shape, rows, sums)}
            remaining = {index: shape for index, shape in shapes.items() if shape in totals}
            if len(remaining) == len(shapes):
                return self._judged(totals, sums)
            # A row of data that was taken for a total has upset the sums below it, so count again.
            shapes = remaining
        return _FoundTotals()

    def _without_common_data(self, shapes: dict[int, _Shape]) -> dict[int, _Shape]:
        """Rule out a common shape by its first rows, such as those of a vendor called Total Energies."""
        first = {index: shapes[index] for index in sorted(shapes)[:_TRIED_ROWS]}
        sums = self._tally(first)
        data = {
            shape
            for shape, rows in _rows_by_shape(first).items()
            if len(rows) > _TRIED_OF_A_SHAPE and not self._are_totals(shape, rows, sums)
        }
        return {index: shape for index, shape in shapes.items() if shape not in data}

    def _tally(self, suspects: dict[int, _Shape]) -> dict[int, Sum]:
        """The suspects that add up, and any totals of those totals right below them."""
        tally = Tally(self._figures())
        for index in sorted(suspects):
            if not tally.try_as_total(index):
                tally.begin_group(index + 1)
                continue
            for below in range(index + 1, self._last + 1):
                if below in suspects or not tally.try_as_total(
                    below, lambda one: one.subtotals > 1 and one.weight > 1
                ):
                    break
        return tally.totals

    def _are_totals(self, shape: _Shape, rows: list[int], sums: dict[int, Sum]) -> bool:
        """Whether the rows of one shape are totals, given that those in `sums` add up."""
        adding_up = [sums[index] for index in rows if index in sums]
        most_add_up, weight = 2 * len(adding_up) >= len(rows), sum(one.weight for one in adding_up)
        ends_table = rows[-1] == self._last
        if not shape.label:
            has_no_label = min(self._table.columns) in shape.empty
            # Rows of data often leave a remark or a later date empty, so such gaps alone mark nothing.
            stands_out = has_no_label or self._last in sums or all(map(self._skips_to_figures, rows))
            return most_add_up and stands_out and weight > (0 if has_no_label else 1)
        has_own_gap = any(self._is_empty_only_in(rows, at) for at in shape.empty)
        is_label_then_figures = all(map(self._is_label_then_figures, rows))
        if shape.label is _Label.SAYS_TOTAL:
            has_support = ends_table or bool(sums) or len(rows) > 1
            return (
                most_add_up
                or all(map(self._is_sized_like_total, rows))
                or (rows == [self._last] and self._is_label_and_figures(self._last))
                or (has_own_gap and is_label_then_figures)
                or (bool(shape.empty or is_label_then_figures) and has_support)
            )
        if (
            has_own_gap
            and ends_table
            and (is_label_then_figures or self._expects_total or self._exceeds_all_above(rows[-1]))
        ):
            return True
        if has_own_gap and is_label_then_figures:
            return bool(adding_up)
        return weight > 0 and (
            most_add_up if is_label_then_figures or self._last in sums else len(adding_up) == len(rows)
        )

    def _judged(self, totals: dict[_Shape, list[int]], sums: dict[int, Sum]) -> _FoundTotals:
        """Sort the totals into sure, likely, unchecked and wrong ones."""
        found, weight, previous = _FoundTotals(), sum(one.weight for one in sums.values()), -1
        for index, shape in sorted((index, shape) for shape, rows in totals.items() for index in rows):
            if index in sums:
                is_sure = weight > 1 or (
                    shape.label is _Label.SAYS_TOTAL and (weight or shape.empty or not sums[index].columns)
                )
                is_unlike_data = shape.label and (shape.empty or len(self._words(index)) == 1)
                if shape.label is _Label.MENTIONS_TOTAL:
                    # The label may be a company's name, unless the row has no other words and is the last
                    # row or one of several totals.
                    is_sure = (
                        is_sure
                        and self._is_label_then_figures(index)
                        and (len(sums) > 1 or index == self._last)
                    )
                is_sure = is_sure and is_unlike_data and sums[index].is_exact
                (found.sure if is_sure else found.likely).append(index)
            else:
                group = range(0 if previous == index - 1 else previous + 1, index + 1)
                (found.unchecked if self._has_unreadable_cell(group) else found.wrong).append(index)
            previous = index
        return found

    def _unlabelled_suspects(self) -> Iterator[int]:
        """The rows of each set of empty cells whose first few rows mostly sum the rows between them."""
        if not self._sometimes_empty:
            return
        nulls = pl.DataFrame(
            {str(at): self._table.columns[at].values.is_null() for at in self._sometimes_empty}
        )
        tried = defaultdict(list)
        for index, pattern in enumerate(nulls.head(_LONGEST_UNLABELLED_GROUP).iter_rows()):
            if True in pattern and index not in self._labels:
                tried[pattern].append(index)
        for pattern, rows in tried.items():
            rows = rows[:_TRIED_OF_A_SHAPE]
            if 2 * sum(map(self._closes_group, [-1, *rows], rows)) >= len(rows):
                same = (column == null for column, null in zip(nulls, pattern, strict=True))
                yield from pl.select(pl.all_horizontal(same)).to_series().arg_true()

    def _closes_group(self, previous: int, index: int) -> bool:
        """Whether some figure of the row is about the sum of the rows since `previous`."""
        while previous + 1 in self._labels:
            previous += 1
        for values in map(self._numbers, self._numeric if index > previous + 1 else ()):
            group, total = values.slice(previous + 1, index - previous - 1), values[index]
            if total and abs(total - group.sum()) <= min(0.5, abs(total) / 20):
                return True
        return False

    def _by_sums_alone(self) -> _FoundTotals | None:
        """Find totals that look like any other row. They must close every group, down to the last row."""
        if not self._is_label_and_figures(self._last) or not self._has_running_total():
            return None
        tally = Tally(self._figures())
        if tally.try_as_total(
            self._last, lambda one: one.addends > 1 and one.weight > 1 and not one.has_averages
        ):
            return _FoundTotals(likely=[self._last])
        previous = -1
        for index in range(2, self._last + 1):
            if index - previous > _LONGEST_UNLABELLED_GROUP:
                return None
            if tally.try_as_total(
                index, lambda one: one.addends > 1 and one.is_exact and not one.has_averages
            ):
                previous = index
        totals = list(tally.totals)
        is_complete = previous == self._last and len(totals) > 1
        return (
            _FoundTotals(likely=totals)
            if is_complete and all(map(self._is_label_and_figures, totals))
            else None
        )

    def _has_running_total(self) -> bool:
        """Whether some row is the sum of all the rows above it. This quickly rules out most tables."""
        for values in map(self._numbers, self._numeric):
            if values[self._last] and values[self._last] != values[self._last - 1]:
                numbers = values.cast(pl.Float64)
                excess = (numbers.cum_sum() - numbers * 2).slice(2)
                if not ((excess <= 0.5) & (excess >= -0.5)).sum():
                    return False
        return True

    def _above_their_rows(self) -> _FoundTotals | None:
        """Find totals that stand above their rows, by searching the table upside down."""
        if 0 not in self._labels:
            return None
        upwards = {at: _reversed(cells) for at, cells in self._table.columns.items()}
        scan_text_columns(upwards.values())
        search = _TotalSearch(replace(self._table, columns=upwards), self._to_numbers)
        found = search._by_shape()
        is_only_total = self._labels == {0: _Label.SAYS_TOTAL}
        if found.wrong and is_only_total and search._is_sized_like_total(self._last):
            return _FoundTotals(wrong=[0])
        if found.wrong or not found.totals:
            return None
        kinds = (found.sure, found.likely, found.unchecked)
        return _FoundTotals(*([self._last - index for index in rows] for rows in kinds))

    def _exceeds_all_above(self, index: int) -> bool:
        """Whether the row's figures exceed the sums of all above it, as a total's do if rows are missing."""
        if index < 3:
            return False
        columns = [values for values in map(self._numbers, self._numeric) if values[index]]
        return bool(columns) and all(values[index] > values.head(index).sum() > 0 for values in columns)

    def _is_sized_like_total(self, index: int) -> bool:
        """Whether the row is a label and figures, each larger than any in its group of two or more rows."""
        start = max((above + 1 for above in self._labels if above < index), default=0)
        if index - start < 2 or not self._is_label_and_figures(index):
            return False
        columns = [values for values in map(self._numbers, self._numeric) if values[index]]
        return bool(columns) and not any((one[start:index].abs() >= abs(one[index])).sum() for one in columns)

    def _numbers(self, at: int) -> pl.Series:
        if at not in self._converted:
            self._converted[at] = self._to_numbers(self._table.columns[at])
        return self._converted[at]

    def _figures(self) -> dict[int, Figures]:
        return {at: Figures(self._numbers(at)) for at in self._numeric}

    def _shape(self, index: int) -> _Shape:
        empty = frozenset(at for at in self._sometimes_empty if self._table.columns[at].values[index] is None)
        return _Shape(self._labels.get(index, _Label.OTHER), empty)

    def _has_figure(self, index: int) -> bool:
        cells = (cell_text(self._table.columns[at].values[index]) for at in self._numeric)
        return any(text and is_value(text.strip()) for text in cells)

    def _words(self, index: int) -> dict[int, str]:
        """The row's cells other than its figures."""
        row = self._table.row(index)
        return {at: text for at, text in row.items() if at not in self._numeric or not is_value(text)}

    def _is_label_and_figures(self, index: int) -> bool:
        """Whether the row has figures and at most one label, not counting cells that repeat the row above."""
        above = self._table.row(index - 1) if index else {}
        new = [text for at, text in self._words(index).items() if above.get(at) != text]
        is_labelled = len(new) == 1 and not is_value(new[0])
        return (is_labelled or (not new and bool(self._shape(index).empty))) and self._has_figure(index)

    def _is_label_then_figures(self, index: int) -> bool:
        """Whether the row is a label and then figures, with no date, name or remark of its own."""
        row = self._table.row(index)
        label = next((at for at, text in row.items() if mentions_total(text)), min(row))
        return self._is_label_and_figures(index) and any(at > label for at in self._numeric if at in row)

    def _skips_to_figures(self, index: int) -> bool:
        """Whether the row is a label, an empty cell and then figures."""
        last_figure = max(self._table.row(index).keys() & self._numeric, default=0)
        return self._is_label_and_figures(index) and any(at < last_figure for at in self._shape(index).empty)

    def _is_empty_only_in(self, rows: list[int], at: int) -> bool:
        """Whether hardly any row but these, and other labelled ones, leaves the column empty."""
        values = self._table.columns[at].values
        own = values.gather(list({*rows, *self._labels})).null_count()
        return values.null_count() - own <= len(self._table) // 10

    def _has_unreadable_cell(self, group: range) -> bool:
        """Whether a cell that the group's last row would have to sum is an error or no number."""
        figures = self._table.row(group[-1]).keys() - self._words(group[-1]).keys()
        return any(
            self._numbers(at).slice(group.start, len(group)).null_count()
            > self._table.columns[at].values.slice(group.start, len(group)).null_count()
            for at in figures
        )


def _rows_by_shape(shapes: dict[int, _Shape]) -> dict[_Shape, list[int]]:
    members = defaultdict(list)
    for index in sorted(shapes):
        members[shapes[index]].append(index)
    return members


def _holds_figures(cells: Cells) -> bool:
    known = cells.values if cells.plain is None else cells.plain
    if known.dtype != pl.String:
        return known.dtype.is_numeric() or known.dtype in (pl.Duration, pl.Time)
    sample = [text for text in known.head(10).to_list() if text] or [cells.first]
    return 2 * sum(may_be_number(text.strip()) or is_error(text) for text in sample) >= len(sample)


def _labels(table: RawTable) -> dict[int, _Label]:
    labels: dict[int, _Label] = {}
    for cells in table.columns.values():
        if cells.special is not None and cells.values.dtype == pl.String:
            indexes = cells.special.arg_true()
            for index, text in zip(indexes, cells.values.gather(indexes), strict=True):
                if text and mentions_total(text):
                    label = _Label.SAYS_TOTAL if says_total(text) else _Label.MENTIONS_TOTAL
                    labels[index] = max(label, labels.get(index, label))
    return labels


def _reversed(cells: Cells) -> Cells:
    return Cells(cells.values.reverse(), None if cells.mixed is None else cells.mixed[::-1])
