"""After a template's table is refilled, adjust the ranges that covered exactly its rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from openpyxl.chart.data_source import MultiLevelStrRef, NumRef, StrRef
from openpyxl.descriptors.serialisable import Serialisable
from openpyxl.formatting.formatting import ConditionalFormattingList
from openpyxl.utils import column_index_from_string, get_column_letter
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.formula import ArrayFormula

_CELL = r"\$?[A-Z]{1,3}\$?[0-9]+"
_REFERENCE = re.compile(
    rf'"[^"]*"|(?<![\w\]$.])(?:(?P<sheet>\'(?:[^\']|\'\')+\'|[\w.]+)!)?(?P<area>{_CELL}(?::{_CELL})?)(?![\w(\[])'
)
_CORNER = re.compile(r"(\$?)([A-Z]+)(\$?)([0-9]+)")


@dataclass(frozen=True)
class Refill:
    """A table's area before and after it was refilled. Both include the header and the totals row."""

    sheet: str
    old: CellRange
    new: CellRange
    first_row: int
    """The first row of data."""
    has_totals: bool
    columns: Mapping[int, int]
    """The new position of each column that remains, by its old position."""

    def adjusted_area(self, area: str, *, single_cells: bool) -> str:
        """Fit an area to the new table, if it ran from the header or first row to the last row or totals."""
        corners = _CORNER.findall(area)
        (left, top), (right, bottom) = (
            (column_index_from_string(c[1]), int(c[3])) for c in (corners[0], corners[-1])
        )
        is_beside = right < self.old.min_col or left > self.old.max_col
        ends = {self.old.max_row, self.old.max_row - self.has_totals}
        if is_beside or top not in (self.old.min_row, self.first_row) or bottom not in ends:
            return area
        is_running = corners[0][2] and not corners[-1][2]  # Like B$2:B9, which ends at its formula's row.
        if not single_cells and (len(corners) == 1 or is_running):
            return area
        if (left, right) == (self.old.min_col, self.old.max_col):
            right = self.new.max_col
        elif left in self.columns and right in self.columns:
            left, right = sorted((self.columns[left], self.columns[right]))
        bottom += self.new.max_row - self.old.max_row
        places = ((corners[0], left, top), (corners[-1], right, bottom))
        return ":".join(f"{old[0]}{get_column_letter(x)}{old[2]}{y}" for old, x, y in places)

    def adjusted_formula(self, formula: str, home: str | None, *, single_cells: bool = False) -> str:
        """Adjust each range in a formula. A reference that names no sheet is on the sheet `home`."""

        def adjust(match: re.Match[str]) -> str:
            sheet = match["sheet"].strip("'").replace("''", "'") if match["sheet"] else home
            if not match["area"] or (sheet or "").lower() != self.sheet.lower():
                return match[0]
            area = self.adjusted_area(match["area"], single_cells=single_cells)
            return match[0].removesuffix(match["area"]) + area

        return _REFERENCE.sub(adjust, formula)


def adjust_ranges(workbook: Any, refill: Refill) -> None:
    worksheet = workbook[refill.sheet]
    for series in chart_series(workbook):
        # Skip the series' name. It is one cell, which must not grow with a table of one row.
        for data in data_sources(series, skipped=series.tx):
            data.f = refill.adjusted_formula(data.f, None, single_cells=True)
    caches = (pivot.cache for sheet in workbook.worksheets for pivot in sheet._pivots)
    sources = (cache.cacheSource.worksheetSource for cache in caches)
    distinct = {id(one): one for one in sources if one and one.ref}  # Pivot tables may share a source.
    for source in distinct.values():
        source.ref = refill.adjusted_formula(source.ref, source.sheet)
    for sheet in workbook.worksheets:
        _adjust_rules(sheet, refill)
        _adjust_formulas(sheet, refill)
    for sheet in (None, *workbook.worksheets):
        for name in (sheet or workbook).defined_names.values():
            name.attr_text = refill.adjusted_formula(name.attr_text, None)
    if worksheet.print_area:
        areas = worksheet._print_area.ranges
        others = [CellRange(one.ref) for one in worksheet.tables.values() if one.ref != refill.old.coord]
        worksheet.print_area = [_adjusted_print_area(area, refill, others) for area in sorted(areas, key=str)]


def chart_series(workbook: Any) -> Iterator[Any]:
    for sheet in (*workbook.worksheets, *workbook.chartsheets):
        for chart in sheet._charts:
            for plot in chart._charts:
                yield from plot.series


def data_sources(part: Any, skipped: Any) -> Iterator[Any]:
    if isinstance(part, NumRef | StrRef | MultiLevelStrRef):
        yield from [part] if part.f else []
    elif isinstance(part, Serialisable) and part is not skipped:
        for value in vars(part).values():
            yield from data_sources(value, skipped)


def _adjust_rules(sheet: Any, refill: Refill) -> None:
    """Adjust conditional formats and validations: where they apply, and the ranges in their formulas."""

    def applied_to(ranges: Any) -> str:
        return refill.adjusted_formula(str(ranges), sheet.title, single_cells=True)

    formats, sheet.conditional_formatting = sheet.conditional_formatting, ConditionalFormattingList()
    for entry in formats:
        for rule in entry.rules:
            rule.formula = [refill.adjusted_formula(formula, sheet.title) for formula in rule.formula]
            sheet.conditional_formatting.add(applied_to(entry.sqref), rule)
    for validation in sheet.data_validations.dataValidation:
        validation.sqref = applied_to(validation.sqref)
        if validation.formula1:
            validation.formula1 = refill.adjusted_formula(validation.formula1, sheet.title)


def _adjust_formulas(sheet: Any, refill: Refill) -> None:
    """Adjust cells' formulas, except those in the table's rows or beside its only row.

    Those formulas are about their own row, so their ranges must not grow.
    """
    new, last_row = refill.new, refill.new.max_row - refill.has_totals
    had_one_row = refill.old.max_row - refill.has_totals == refill.first_row
    for (row, column), cell in sheet._cells.items():
        if cell.data_type != "f":
            continue
        is_inside = refill.first_row <= row <= last_row and new.min_col <= column <= new.max_col
        if sheet.title == refill.sheet and (is_inside or (had_one_row and row == refill.first_row)):
            continue
        if isinstance(cell.value, ArrayFormula):
            cell.value.text = refill.adjusted_formula(cell.value.text or "", sheet.title)
        elif isinstance(cell.value, str):
            cell.value = refill.adjusted_formula(cell.value, sheet.title)


def _adjusted_print_area(area: CellRange, refill: Refill, others: Sequence[CellRange]) -> str:
    """Adjust a print area that ends with the table, or that it outgrows. It may start above, at a title."""
    old, new = refill.old, refill.new
    sets_the_end = area.max_row == old.max_row or old.max_row < area.max_row < new.max_row
    if area.isdisjoint(old) or area.min_row > refill.first_row or not sets_the_end:
        return area.coord
    beside = [one for one in others if not area.isdisjoint(one)]
    right = new.max_col if area.max_col == old.max_col else area.max_col
    bottom = max([new.max_row, *(min(one.max_row, area.max_row) for one in beside)])
    return CellRange(None, area.min_col, area.min_row, max(right, area.min_col), bottom).coord
