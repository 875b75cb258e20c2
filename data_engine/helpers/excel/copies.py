"""Charts and pivot tables keep copies of a template's rows, which must not reach its recipients.

Excel makes new copies from the workbook's own cells when it opens the file.
"""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import count
from typing import Any

from openpyxl.pivot.fields import DateTimeField, Number, Text
from openpyxl.worksheet.cell_range import CellRange

from data_engine.helpers.excel.ranges import chart_series, data_sources

_OTHER_WORKBOOK = re.compile(r"\[[1-9]")


def drop_copied_values(workbook: Any) -> None:
    for series in chart_series(workbook):
        for source in data_sources(series, skipped=None):
            for copied in ("numCache", "strCache", "multiLvlStrCache"):
                if hasattr(source, copied) and not _OTHER_WORKBOOK.search(source.f):
                    setattr(source, copied, None)
    pivots = [(sheet, pivot) for sheet in workbook.worksheets for pivot in sheet._pivots]
    if not pivots:
        return
    for sheet, pivot in pivots:
        _clear_cells(sheet, pivot)
    present = {_comparable(cell.value) for sheet in workbook.worksheets for cell in sheet._cells.values()}
    for _, pivot in pivots:
        _empty_cache(pivot, present)


def _clear_cells(sheet: Any, pivot: Any) -> None:
    """Clear the pivot table, and what its filters show. They stand above it, each right of its name."""
    area = CellRange(pivot.location.ref)
    for place in area.cells:
        sheet._cells.pop(place, None)
    height = pivot.location.rowPageCount or len(pivot.pageFields)
    for row in range(area.min_row - 1 - height, area.min_row - 1):
        for group in range(pivot.location.colPageCount or 1):
            sheet._cells.pop((row, area.min_col + 1 + 3 * group), None)


def _empty_cache(pivot: Any, present: set[object]) -> None:
    """Drop the cache's rows. Of each field's list of values, keep those that some cell has.

    Filters and formats refer to a value by its place in the list. So each other value gives way to a
    meaningless one, which Excel drops as it refreshes.
    """
    cache = pivot.cache
    cache.records = cache.id = cache.recordCount = None
    cache.saveData, cache.refreshOnLoad, cache.missingItemsLimit = False, True, 0
    replaced: list[dict[object, object]] = []
    for field in cache.cacheFields:
        replaced.append(_replace_absent(field.sharedItems, present) if field.sharedItems else {})
    for field in cache.cacheFields:
        group = field.fieldGroup
        if group and group.groupItems and group.base is not None:  # It lists the values that are in no group.
            for item in (*group.groupItems.s, *group.groupItems.n, *group.groupItems.d):
                item.v = replaced[group.base].get(item.v, item.v)
    for shown, field, stand_ins in zip(pivot.pivotFields, cache.cacheFields, replaced, strict=False):
        for item in shown.items:
            is_listed = stand_ins and item.x is not None and item.x < field.sharedItems.count
            if item.n and is_listed and getattr(field.sharedItems._fields[item.x], "v", None) not in present:
                item.n = None  # The author's own name for the value.


def _replace_absent(items: Any, present: set[object]) -> dict[object, object]:
    """Replace a field's values that are not present, and give the stand-in for each."""
    stand_ins = {kind: _unused(kind, present) for kind in (Text, Number, DateTimeField)}
    replaced = {}
    for item in items._fields:
        if type(item) in stand_ins and not item.f and item.v not in present:
            replaced[item.v] = stand_in = next(stand_ins[type(item)])
            item.v, item.c = stand_in, None
    items.minValue = items.maxValue = items.minDate = items.maxDate = None
    return replaced


def _unused(kind: type, present: set[object]) -> Iterator[object]:
    for number in count(1):
        day = datetime(1901, 1, 1) + timedelta(days=number)
        value = f"({number})" if kind is Text else number if kind is Number else day
        if value not in present:
            yield value


def _comparable(value: object) -> object:
    """A cell's value as a pivot table's cache has it."""
    if type(value) is date:
        return datetime.combine(value, time())
    return str(value) if isinstance(value, list) else value  # Rich text is a list.
