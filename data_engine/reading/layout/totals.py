"""Find totals and subtotals, which would double every sum. Only a row that adds up is ever left out.

A row is *bare* if it has figures and at most one label, and nothing else that the row above lacks. Any one
row may add up by chance, so rows of one *shape*, with the same kind of label and the same empty cells, are
judged together. `sums.py` does the arithmetic.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from functools import cached_property
from itertools import chain
from typing import NamedTuple

import polars as pl

from data_engine.reading.layout.sums import Sum, closing_rows, tally
from data_engine.reading.messages import Options, ReadError, listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import RawTable, Row
from data_engine.reading.values.convert import ColumnConverter
from data_engine.reading.values.numbers import may_be_amount
from data_engine.reading.values.text_kinds import (
    ends_in_total,
    is_error,
    is_value,
    mentions_total,
    says_total,
)

_TRIED_ROWS = 200
_SUBTOTAL = re.compile("sub[- ]?total", re.IGNORECASE)
_COUNT = re.compile(r"[0-9]+ [^\W\d]+")


class _Shape(NamedTuple):
    label: str | bool | None
    """A label that recurs, as a vendor's name does; else whether it can only mean a total; else `None`."""
    empty: frozenset[int]


def find_totals(table: RawTable, options: ReadOptions) -> tuple[list[int], ReadError | None]:
    """The numbers of the rows that are totals, and the error if they cannot all be left out."""
    if not options.totals and (options.drop_total is False or not len(table)):
        return [], None
    rows = _Rows(table, options)
    suspects = rows.suspects()
    if options.totals and not suspects:
        problem = f"there is no total {listed(options.totals)}, so the file may be incomplete"
        return [], table.place.error(problem, "Export it again, or correct the total's label")
    if (0 in rows.labels or 0 in suspects) and (not suspects or None in suspects.values()) and len(table) > 1:
        # The totals may stand above their rows.
        upwards = _Rows(table.reversed(), options)
        found = upwards.suspects()
        if found and (None not in found.values() or (not suspects and upwards.is_large(upwards.last))):
            rows, suspects = upwards, found
    numbers = sorted(rows.table.rows[index] for index in suspects)
    return numbers, rows.error(suspects)


class _Rows:
    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        self.table, self.last, self._options = table, len(table) - 1, options
        self._numeric = [at for at, cells in table.columns.items() if cells.holds_figures]
        self.labels = {
            index: text
            for cells in table.columns.values()
            for index in cells.matching("")
            if mentions_total(text := cells.values[index].strip())
        }

    @cached_property
    def _figures(self) -> dict[int, pl.Series]:
        converter = ColumnConverter(self.table, self._options)
        return {at: converter.figures(self.table.columns[at]) for at in self._numeric}

    def suspects(self) -> dict[int, Sum | None]:
        """The rows that are to be taken for totals, each with how it adds up, if it does."""
        if declared := self._options.totals:
            indexes = {*self.table.labelled([label for label in declared if label != "last"])}
            indexes |= {self.last} if "last" in declared and len(self.table) else set()
            sums = tally(self._figures, indexes)
            return {index: sums.get(index) for index in indexes}
        shapes = self._shapes([*self.labels, *self._unlabelled()])
        if len(shapes) > _TRIED_ROWS:  # Rule out a common shape by its first rows.
            first = dict(list(shapes.items())[:_TRIED_ROWS])
            common = {shape for shape, count in Counter(first.values()).items() if count > 12}
            data = common - {first[index] for index in self._totals_among(first)}
            shapes = {index: shape for index, shape in shapes.items() if shape not in data}
        found = self._totals_among(shapes)
        if doubted := {
            index for index, how in found.items() if not (how or says_total(self.labels.get(index, "")))
        }:
            # Such a row is proven to be data by a later total that counts it.
            sums = tally(self._figures, rest := found.keys() - doubted)
            found = {**sums} if len(sums) == len(rest) and max(doubted) < max(rest, default=0) else found

        if self.last not in found and self._is_like_a_last_total(found):
            found[self.last] = tally(self._figures, {*found, self.last}).get(self.last)
        return found

    def _totals_among(self, shapes: dict[int, _Shape]) -> dict[int, Sum | None]:
        while shapes:
            sums, members = tally(self._figures, shapes), defaultdict(list)
            for index, shape in shapes.items():
                members[shape].append(index)
            if not (
                data := [rows for shape, rows in members.items() if not self._are_totals(shape, rows, sums)]
            ):
                return {index: sums.get(index) for index in shapes}
            # Rows of data that were taken for totals have upset the sums, so count again without the likeliest.
            worst = [rows for rows in data if rows[0] in self.labels or not self._is_bare(rows[0])] or [
                max(data, key=len)
            ]
            shapes = {index: shapes[index] for index in sorted(shapes.keys() - chain(*worst))}
        return {}

    def _are_totals(self, shape: _Shape, rows: list[int], sums: dict[int, Sum]) -> bool:
        adding_up = [sums[index] for index in rows if index in sums]
        most_add_up, weight = 2 * len(adding_up) >= len(rows), sum(one.weight for one in adding_up)
        if shape.label is not None:
            return (most_add_up and weight > 0) or all(self._is_like_a_total(index, rows) for index in rows)
        if not (most_add_up and all(map(self._is_bare, rows))):
            return False
        # Rows of data often leave a remark or a later date empty, so only a gap before the figures marks them.
        has_gap = any(at < max(self._numeric) for at in shape.empty)
        has_no_label = min(self.table.columns) in shape.empty
        return (has_gap or self.last in sums) and weight > (0 if has_no_label else 1)

    def _is_like_a_total(self, index: int, same_shape: list[int]) -> bool:
        """Whether a row with a word for a total is suspect even if it does not add up."""
        label, row = self.labels[index], self.table.row(index)
        words, others = self._words(index), list({*same_shape, *self.labels})
        gaps = (self.table.columns[at].values for at in self._empty(index).difference(self._numeric))
        has_own_gap = any(
            one.null_count() - one.gather(others).null_count() <= len(one) // 10 for one in gaps
        )
        if not self._is_bare(index) or not (
            says_total(label) or len(words) == 1 or (has_own_gap and not any(map(is_value, words.values())))
        ):
            return ends_in_total(label) and self.is_large(index)
        leads = says_total(label) or max(row) not in words
        return (
            self.is_large(index)
            or (leads and (has_own_gap or index == self.last))
            or _SUBTOTAL.match(label) is not None
        )

    def _is_like_a_last_total(self, totals: Iterable[int]) -> bool:
        """Whether the last row, whatever its label, is so near the sums above it that it may be a stale total."""
        if self.last < 2 or not (self._is_bare(self.last) or self.last in self.labels):
            return False
        if (
            self._is_bare(self.last)
            and not self._words(self.last)
            and min(self.table.columns) in self._empty(self.last)
        ):
            return self.is_large(self.last)
        data, shares = self.table.all_but([*totals, self.last]), []
        for values in (values for values in self._figures.values() if values[self.last]):
            above = values.filter(data)
            is_largest = not (above.abs() >= abs(values[self.last])).any()
            shares.append(values[self.last] / above.sum() if above.sum() and is_largest else 0)
        least = (
            0.5
            if self._options.drop_total
            else 0.9
            if self._empty(self.last).difference(self._numeric)
            else math.inf
        )
        near = sum(abs(share - 1) < 0.1 for share in shares)
        is_near = 2 * near >= len(shares) and near * (self.last - 1) > (0 if self.last in self.labels else 2)
        return is_near or (self._is_bare(self.last) and self.last > 2 and min(shares, default=0) > least)

    def is_large(self, index: int) -> bool:
        """Whether most of the row's figures exceed each of the two or more rows since the last label.

        Under a label that could be a company's, they must also come near the sum of those rows.
        """
        start = max((above + 1 for above in self.labels if above < index), default=0)
        label = self.labels.get(index, "")
        share = 0.75 if label and not (says_total(label) or ends_in_total(label)) else 0
        groups = [(abs(one[index]), one[start:index]) for one in self._figures.values() if one[index]]
        larger = sum((group.abs() < own).all() and own >= share * abs(group.sum()) for own, group in groups)
        return index - start > 1 and 2 * larger > len(groups)

    def _unlabelled(self) -> Iterator[int]:
        """The bare rows that close a group or the table, and all others with the same empty cells."""
        if not (self._sometimes_empty or self._is_bare(self.last)):
            return
        closing = {self.last, *(index for values in self._figures.values() for index in closing_rows(values))}
        yield from (bare := [index for index in closing - self.labels.keys() if self._is_bare(index)])
        for empty in {*map(self._empty, bare)} - {frozenset()}:
            same = (self.table.columns[at].values.is_null() == (at in empty) for at in self._sometimes_empty)
            yield from pl.select(pl.all_horizontal(same)).to_series().arg_true()

    def _shapes(self, indexes: Iterable[int]) -> dict[int, _Shape]:
        kinds = {
            text: text if count > 1 else says_total(text)
            for text, count in Counter(self.labels.values()).items()
        }
        rows = (index for index in sorted({*indexes}) if len(self._words(index)) < len(self.table.row(index)))
        return {index: _Shape(kinds.get(self.labels.get(index, "")), self._empty(index)) for index in rows}

    @cached_property
    def _sometimes_empty(self) -> list[int]:
        """An empty cell says something only in a column that the rows of data fill."""
        columns = ((at, cells.values) for at, cells in self.table.columns.items() if cells.values.has_nulls())
        return [
            at for at, values in columns if values[0] is not None or 2 * values.null_count() < len(values)
        ]

    def _empty(self, index: int) -> frozenset[int]:
        return frozenset(at for at in self._sometimes_empty if self.table.columns[at].values[index] is None)

    def _words(self, index: int) -> Row:
        """The row's cells other than its figures. A total may also count its rows, as in `2 claims`."""
        row, is_total = self.table.row(index), says_total(self.labels.get(index, ""))
        figures = {
            at
            for at in self._numeric
            if at in row and (self._figures[at][index] is not None or is_error(row[at]))
        }
        figures |= {at for at in row if is_total and (_COUNT.fullmatch(row[at]) or may_be_amount(row[at]))}
        return {at: text for at, text in row.items() if at not in figures}

    def _is_bare(self, index: int) -> bool:
        words, above = self._words(index), self.table.row(index - 1) if index else {}
        own = [text for at, text in words.items() if above.get(at) != text]
        is_labelled = (len(own) == 1 and not own[0][0].isdigit()) or own == [self.labels.get(index)]
        return len(words) < len(self.table.row(index)) and (
            is_labelled or (not own and bool(self._empty(index)))
        )

    def error(self, suspects: dict[int, Sum | None]) -> ReadError | None:
        options, weight = self._options, sum(found.weight for found in suspects.values() if found)
        for index, found in sorted(suspects.items(), key=lambda pair: (pair[1] is not None, pair[0])):
            is_bare, says_so = self._is_bare(index), says_total(self.labels.get(index, ""))
            may_drop = is_bare and (says_so or weight > 0)
            if found and (options.totals or (options.drop_total and may_drop)):
                continue
            if found and found.is_exact and self._is_proven(index, weight, is_alone=len(suspects) == 1):
                continue
            labels = {
                self.labels.get(one) or next(iter(self._words(one).values()), "") for one in suspects
            } - {""}
            if found:
                problem, advice = "could be data, or the total of other rows", ""
                tries: list[Options] = [{"drop_total": True} if may_drop else {"totals": sorted(labels)}]
            else:
                problem = f"looks like a total, but {self._what_is_wrong(index, suspects)}"
                advice = "Look for missing rows, or correct the total"
                tries = [{"skip": [*options.skip, *sorted(labels)]}] * (
                    bool(labels) and (says_so or self.is_large(index))
                )
            tries += [{"drop_total": False}] * (not (says_so and is_bare and self._empty(index)))
            shown = listed([", ".join(self.table.row(index).values())])
            return self.table.place_of(index).error(f"{shown} {problem}", advice, *tries)
        return None

    def _is_proven(self, index: int, weight: int, *, is_alone: bool) -> bool:
        """Whether a row that adds up can be nothing but a total."""
        label, words = self.labels.get(index), self._words(index)
        if not self._is_bare(index) or (len(words) > 1 and not self._empty(index)):
            return False
        if label and says_total(label):
            return True
        # A label such as `Total Energies` may be a company's, and a row with none may have lost it.
        leads = not words if label is None else max(self.table.row(index)) not in words
        return leads and weight > 1 and (index == self.last or not is_alone)

    def _what_is_wrong(self, index: int, totals: Iterable[int]) -> str:
        data = self.table.all_but(list(totals)).head(index)
        start = max((above + 1 for above in totals if above < index), default=0)
        for at, values in self._figures.items():
            if (figure := values[index]) is None:
                continue
            name, above = listed([self.table.headers.get(at, "")]), values.head(index)
            if above.filter(data).count() < self.table.columns[at].values.head(index).filter(data).count():
                return f"it cannot be checked, as a cell of {name} is no number"
            sums = (float(above[first:].filter(data[first:]).sum()) for first in (start, 0))
            right = min(sums, key=lambda one: abs(one - figure))
            if abs(right - figure) > 0.005:
                return f"its rows do not add up to it: those of {name} make {round(right, 6):.15g}"
        return "it has no figure that can be checked"
