"""Find totals and subtotals, which would double every sum. Only a row that adds up is ever left out.

A row is *bare* if it has figures, at most one label, and nothing else that the row above lacks. A payment
with a date or a reference of its own is not bare. `sums.py` does the arithmetic.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

import polars as pl

from data_engine.reading.layout.sums import Sum, closing_rows, tally
from data_engine.reading.messages import Options, ReadError, listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import Part, RawTable, Row
from data_engine.reading.values import text_kinds as kinds
from data_engine.reading.values.convert import figures_of

_SAMPLE, _TRIED = 12, 200
_FIGURE_IN_WORDS = re.compile(r"[0-9]+(?:[.,][0-9]+)?(?: [^\W\d]+)?")

Suspects = dict[int, Sum | None]
"""The indexes of the rows that are taken for totals, each with how it adds up, if it does."""


def find_totals(table: RawTable, options: ReadOptions) -> tuple[list[int], ReadError | None]:
    """The numbers of the rows that are totals, and the error if they cannot all be left out."""
    if not options.totals and (options.drop_total is False or not len(table)):
        return [], None
    suspects = (rows := _Rows(table, options)).suspects()
    if options.totals and not suspects:
        problem = f"there is no total {listed(options.totals)}, so the file may be incomplete"
        return [], table.place.error(problem, "Export it again, or correct the total's label")
    if (not suspects or None in suspects.values()) and (0 in suspects or rows.may_open_with_total()):
        # The totals may stand above their rows.
        found = (upwards := _Rows(table.reversed(), options)).suspects()
        if found and (None not in found.values() or (not suspects and upwards.is_large(upwards.last))):
            rows, suspects = upwards, found
    return sorted(rows.table.rows[index] for index in suspects), rows.error(suspects)


def column_sums(table: RawTable, options: ReadOptions) -> dict[int, float]:
    return {at: float(one.cast(pl.Float64).sum()) for at, one in figures_of(table, options).items()}


def opens_with_total(first: RawTable, sums: dict[int, float], options: ReadOptions) -> bool:
    """Whether the first row of a file's first part adds up to all the others. `sums` are of all parts."""
    if options.drop_total is False or not len(first):
        return False
    upwards, own = first.reversed(), column_sums(first, options)
    upwards.part = Part({at: total - own.get(at, 0) for at, total in sums.items()}, is_last=True)
    return _Rows(upwards, options).suspects().get(len(first) - 1) is not None


class _Rows:
    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        self.table, self.last, self._options = table, len(table) - 1, options
        self._numeric = [at for at, cells in table.columns.items() if cells.holds_figures]
        texts = (
            (index, cells.values[index]) for cells in table.columns.values() for index in cells.matching("")
        )
        self.labels = {index: text.strip() for index, text in texts if kinds.mentions_total(text)}
        """The rows that have a word for a total, each with that cell."""
        self._starts = [0, *sorted(index + 1 for index in self.labels)]
        self._first = 1 if table.part and table.part.sums_above else 0
        """The first row whose figures are its own, and not brought forward."""

    @cached_property
    def _figures(self) -> dict[int, pl.Series]:
        figures = figures_of(self.table, self._options)
        sums_above = self.table.part.sums_above if self.table.part else {}
        for at in figures.keys() & sums_above:  # The first row brings forward the sums of the earlier parts.
            brought_forward = (figures[at][0] or 0) + sums_above[at]
            figures[at] = figures[at].cast(pl.Float64).clone().scatter(0, brought_forward)
        return figures

    def suspects(self) -> Suspects:
        if declared := self._options.totals:
            indexes = {*self.table.labelled([label for label in declared if label != "last"])}
            indexes |= {self.last} if "last" in declared and len(self.table) else set()
            return dict.fromkeys(indexes) | tally(self._figures, indexes, ())
        likely, possible = self._labelled()
        sums = tally(self._figures, likely, possible) if likely or possible else {}
        if self.last not in sums:
            likely, sums = self._with_unlabelled(likely, possible) or (likely, sums)
        # A row that a later total counts is proven to be data, unless its label can only mean a total.
        doubted = likely - sums.keys()
        counted = {index for found in sums.values() for index in found.rows} if doubted else set()
        wrong = {index for index in doubted if self._says_total(index) or index not in counted}
        if self._is_stale_total(sums):
            wrong.add(self.last)
        return dict.fromkeys(wrong) | sums

    def _labelled(self) -> tuple[set[int], set[int]]:
        """Rows with a word for a total: the likely totals, and those that are one only if they add up."""
        by_label = defaultdict(list)
        for index, label in self.labels.items():
            by_label[re.sub("[0-9]+", "", label)].append(index)
        likely, possible = set(), set()
        for own in by_label.values():
            # A label that recurs on rows unlike totals is a vendor's name, or a category.
            signs = [
                self._is_like_a_total(index) and (len(own) == 1 or self._is_bare(index))
                for index in own[:_SAMPLE]
            ]
            if 2 * sum(signs) > len(signs):
                likely.update(own)
            elif len(own) < 3:
                possible.update(own)
        return likely, possible

    def _with_unlabelled(
        self, likely: set[int], possible: set[int]
    ) -> tuple[set[int], dict[int, Sum]] | None:
        """Add to the likely totals the first set of unlabelled rows that mostly add up, and sum again."""
        for rows in self._unlabelled():
            if self._mostly_add_up(sorted(rows)[:_TRIED], likely, possible):
                sums = tally(self._figures, likely | rows, possible)
                share_a_gap = self._has_gap(min(rows), rows) and self._has_gap(self.last, rows)
                if self.last in sums or self.last not in rows or share_a_gap:
                    return likely | rows, sums
        return None

    def may_open_with_total(self) -> bool:
        """Whether the first row has a word for a total, or is bare and the sum of all the others."""
        if 0 in self.labels or self.last < 3 or not self._is_bare(0):
            return 0 in self.labels
        return any(one[0] and abs(2 * one[0] - one.sum()) < 0.005 for one in self._figures.values())

    def _mostly_add_up(self, rows: list[int], likely: set[int], possible: set[int]) -> bool:
        if not (rows and all(map(self._is_bare, rows))):
            return False
        sums = tally(self._figures, likely.union(rows), possible)
        weights = [sums[index].weight for index in rows if index in sums]
        return sum(weights) > 1 and 2 * len(weights) >= len(rows)

    def _is_like_a_total(self, index: int) -> bool:
        """Whether a row with a word for a total is suspect even if it does not add up."""
        label, words = self.labels[index], self._words(index)
        is_alone = self._says_total(index) or len(words) == 1 or self._has_gap(index)
        if not (self._is_bare(index) and is_alone):
            return kinds.ends_in_total(label) and self.is_large(index)
        stands_out = self._has_gap(index) or index == self.last or "sub" in label.lower()
        return self.is_large(index) or (
            stands_out and (self._says_total(index) or self._ends_in_figure(index))
        )

    def _unlabelled(self) -> Iterator[set[int]]:
        """Sets of bare rows that may be totals in any language: they share a gap, or end the table."""
        if not (self._often_filled or self._is_bare(self.last)):
            return
        closing = {self.last, *(index for values in self._figures.values() for index in closing_rows(values))}
        bare = {index for index in closing - self.labels.keys() if self._is_bare(index)}
        for empty, index in {self._empty(index): index for index in bare if self._empty(index)}.items():
            same = (self.table.columns[at].values.is_null() == (at in empty) for at in self._often_filled)
            if self._has_gap(index, gapped := {*pl.select(pl.all_horizontal(same)).to_series().arg_true()}):
                yield from (gapped | (bare & {self.last}), gapped)
        if self.last in bare:
            yield from (bare, {self.last})

    def _is_stale_total(self, totals: Collection[int]) -> bool:
        """Whether the last row, whatever its label, is too like the sums above it to be taken for data."""
        last = self.last
        may_be_total = last > 1 and last not in totals and (self._is_bare(last) or last in self.labels)
        if not (may_be_total and self.is_large(last)):
            return False
        data = self.table.all_but([*totals, last])
        columns = [(one[last], one.filter(data)) for one in self._figures.values() if one[last]]
        shares = [figure / (above.sum() or 1) for figure, above in columns]
        near = sum(abs(share - 1) < 0.1 for share in shares)
        # Above a row with no word for a total, a few figures come near their sum by chance.
        if 2 * near >= len(shares) and near * (last - 1) > (0 if last in self.labels else 2):
            return True
        is_half = all(share > 0.5 for share in shares)
        if last > 2 and is_half and self._options.drop_total:
            return True
        if last < 3 or not self._is_bare(last):
            return False
        has_gap, has_label = self._has_gap(last), bool(self._words(last))
        follows_empty_row = abs(self.table.rows[-1] - self.table.rows[-2]) > 1
        if follows_empty_row or (has_gap and len(self._empty(last)) > 1):
            return is_half or not has_label
        # Data often lacks one cell, such as its id, and some row has to be the largest. So it takes more.
        is_double = all((2 * above[self._first :].abs() < abs(figure)).all() for figure, above in columns)
        if has_label:
            return has_gap and is_half and (is_double or len(columns) > 1)
        sums_first_rows = all(((above.cum_sum() - figure).abs() < 0.005).any() for figure, above in columns)
        return has_gap and (is_half or is_double or sums_first_rows)

    def is_large(self, index: int) -> bool:
        """Whether most of the row's figures exceed each of the two or more rows since the last label.

        Under a label that could be a company's, they must also exceed half the sum of those rows.
        """
        start = self._starts[bisect_left(self._starts, index - 1) - 1] if index > 1 else 0
        label = self.labels.get(index, "")
        share = 0.5 if label and not (kinds.says_total(label) or kinds.ends_in_total(label)) else 0
        columns = [(abs(one[index]), one) for one in self._figures.values() if one[index]]
        larger = sum(
            (one[max(start, self._first) : index].abs() < own).all()
            and own >= share * abs(float(one[start:index].sum()))
            for own, one in columns
        )
        return index - start > 1 and 2 * larger > len(columns)

    @cached_property
    def _often_filled(self) -> dict[int, int]:
        """The columns that the data mostly fills, each with how many unlabelled rows leave it empty."""
        columns = ((at, cells.values) for at, cells in self.table.columns.items() if cells.values.has_nulls())
        filled = ((at, one) for at, one in columns if one[0] is not None or 2 * one.null_count() < len(one))
        return {at: one.null_count() - sum(one[index] is None for index in self.labels) for at, one in filled}

    def _empty(self, index: int) -> frozenset[int]:
        return frozenset(at for at in self._often_filled if self.table.columns[at].values[index] is None)

    def _has_gap(self, index: int, others: Collection[int] = ()) -> bool:
        """Whether the row leaves empty, before its figures, a column that nearly all rows of data fill."""
        own, last = sum(one not in self.labels for one in {index, *others}), max(self._numeric, default=0)
        gaps = (self._often_filled[at] - own for at in self._empty(index) if at < last)
        return any(count <= len(self.table) // 10 for count in gaps)

    def _says_total(self, index: int) -> bool:
        return kinds.says_total(self.labels.get(index, ""))

    def _words(self, index: int) -> Row:
        """The row's cells other than its figures. A total may also count its rows, as in `2 claims`."""
        row = self.table.row(index)
        figures = {at for at in self._numeric if self._figures[at][index] is not None}
        figures |= {at for at in row if self._says_total(index) and _FIGURE_IN_WORDS.fullmatch(row[at])}
        return {at: text for at, text in row.items() if at not in figures and not kinds.is_error(text)}

    def _ends_in_figure(self, index: int) -> bool:
        """Whether the row ends in a figure, so that its label is no remark."""
        return max(self.table.row(index)) not in self._words(index)

    def _is_bare(self, index: int) -> bool:
        words, above = self._words(index), self.table.row(index - 1) if index else {}
        own = [text for at, text in words.items() if above.get(at) != text]
        has_one_label = len(own) == 1 and not kinds.is_value(own[0])
        return words != self.table.row(index) and (has_one_label or (not own and bool(self._empty(index))))

    def error(self, suspects: Suspects) -> ReadError | None:
        options, weight = self._options, sum(found.weight for found in suspects.values() if found)
        for index, found in sorted(suspects.items(), key=lambda pair: (pair[1] is not None, pair[0])):
            may_drop = self._is_bare(index) and (self._says_total(index) or weight > 0)
            is_proven = (
                found and found.is_exact and may_drop and self._is_surely_total(index, weight, suspects)
            )
            if is_proven or (found and (options.totals or (options.drop_total and may_drop))):
                continue
            labels = sorted(
                {self.labels.get(one) or min(self._words(one).values(), default="") for one in suspects}
                - {""}
            )
            tries: list[Options] = [{"drop_total": True} if may_drop else {"totals": labels}]
            problem, advice = "could be data, or the total of other rows", ""
            if not found:
                problem = f"looks like a total, but {self._what_is_wrong(index, suspects)}"
                advice = "Look for missing rows, or correct the total"
                may_skip = self._says_total(index) or self.is_large(index)
                spares_data = {*self.table.labelled(labels)} <= suspects.keys()
                tries = [{"skip": [*options.skip, *labels]}] if may_skip and spares_data else []
            if not (self._says_total(index) and self._has_gap(index)):
                tries.append({"drop_total": False})
            shown = listed([", ".join(self.table.row(index).values())])
            return self.table.place_of(index).error(f"{shown} {problem}", advice, *tries)
        return None

    def _is_surely_total(self, index: int, weight: int, totals: Collection[int]) -> bool:
        """Whether a bare row that adds up can be nothing but a total."""
        if len(words := self._words(index)) > 1 and not self._empty(index):
            return False
        if kinds.is_rarer_total(self.labels.get(index, "")):
            return False
        # A label such as `Total Energies` may be a company's, and a row with none may have lost it.
        is_labelled = self._ends_in_figure(index) if index in self.labels else not words
        return self._says_total(index) or (
            is_labelled and weight > 1 and (index == self.last or len(totals) > 1)
        )

    def _what_is_wrong(self, index: int, totals: Collection[int]) -> str:
        data = self.table.all_but(list(totals)).head(index)
        start = max((above + 1 for above in totals if above < index), default=0)
        for at, values in ((at, one) for at, one in self._figures.items() if one[index] is not None):
            name, above = listed([self.table.headers.get(at, "")]), values.head(index)
            if above.filter(data).count() < self.table.columns[at].values.head(index).filter(data).count():
                return f"it cannot be checked, as a cell of {name} is no number"
            sums = [float(above[first:].filter(data[first:]).sum()) for first in (start, 0)]
            error, right = min((abs(one - values[index]), one) for one in sums)
            if error > 0.005:
                return f"its rows do not add up to it: those of {name} make {round(right, 6):.15g}"
        return "it has no figure that can be checked"
