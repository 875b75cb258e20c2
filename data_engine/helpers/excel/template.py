"""Refill the tables of a template, which is a workbook that a person laid out."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile

import openpyxl
import polars as pl
from openpyxl.cell import MergedCell
from openpyxl.formula.translate import Translator
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.filters import AutoFilter
from openpyxl.worksheet.table import Table, TableColumn, TableStyleInfo

from data_engine.errors import DataError, FlowValidationError
from data_engine.helpers._arguments import refuse_repeats
from data_engine.helpers.excel.copies import drop_copied_values
from data_engine.helpers.excel.ranges import Refill, adjust_ranges
from data_engine.helpers.excel.sheets import (
    MAX_TEXT,
    CheckedSheet,
    ExcelSheet,
    as_text,
    cell_index,
    check_cells_are_outside,
    check_size,
)
from data_engine.helpers.excel.workbook import SHEET_OPTIONS

# openpyxl may lose these features when it saves. Each has a pattern that finds it in a workbook's XML.
_FRAGILE = {
    "pictures other than PNG, JPEG and GIF": rb"<(?:\w+:)?pic[ >]",
    "shapes or text boxes": rb"<(?:xdr:)?(?:sp|cxnSp)[ >]",
    "charts": rb"<(?:\w+:)?chartSpace[ >]",
    "sparklines": rb"<\w+:sparklineGroup[ >]",
    "slicers or timelines": rb"<(?:\w+:)?(?:slicer|timeline) ",
    "form controls": rb"<formControlPr[ >]",
    "data connections": rb"<connection ",
    "extended conditional formats": rb"<x14:cfRule ",
    "drop-down lists that refer to another sheet": rb"<x14:dataValidation ",
    "threaded comments": rb"<threadedComment ",
}


def places_in(template: Path, names: Sequence[str]) -> list[ExcelSheet]:
    """The template's table, or else its sheet, of each name. The empty name stands for its only table."""
    worksheets = _opened(template, macros=False).worksheets
    tables = {name: ExcelSheet(one.title, table_name=name) for one in worksheets for name in one.tables}
    known = {one.title: ExcelSheet(one.title) for one in worksheets} | tables
    places = {name.lower(): place for name, place in known.items()}
    if len(choices := list((tables or known).values())) == 1:
        places[""] = choices[0]
    if unknown := [name for name in names if name.lower() not in places]:
        problem = f'has no table or sheet "{unknown[0]}"' if unknown[0] else "has several places for the rows"
        raise FlowValidationError(
            f"The template {template.name} {problem}. In sheets=, name some of: {', '.join(known)}."
        )
    return [places[name.lower()] for name in names]


def fill_template(
    template: Path, file: Path | BinaryIO, sheets: Sequence[CheckedSheet], *, macros: bool
) -> None:
    """Save to `file` a copy of `template` whose tables hold `sheets`."""
    workbook, filled, worksheets = _opened(template, macros=macros), [], []
    for sheet in sheets:
        if unusable := sorted(sheet.options.keys() - SHEET_OPTIONS):
            raise ValueError(
                f'Sheet "{sheet.name}": {", ".join(unusable)} cannot be used with a template. '
                "Set that in the template itself."
            )
        named = (one for one in workbook.worksheets if one.title.lower() == sheet.name.lower())
        worksheets.append(next(named, None) or workbook.create_sheet(sheet.name))
        if sheet.frame.width or not sheet.cells:
            filled.append(_fill_table(worksheets[-1], sheet))
    refuse_repeats(filled, "The list of tables")
    for worksheet, sheet in zip(worksheets, sheets, strict=True):
        _fill_cells(worksheet, sheet)
    drop_copied_values(workbook)
    workbook.template = False
    workbook.calculation.fullCalcOnLoad = True
    workbook.save(file)
    if lost := _count_fragile(template) - _count_fragile(file):
        raise DataError(
            f"The template {template} has {' and '.join(lost)}, which would be lost. Nothing was written. "
            "Take them out, or keep them in a workbook that links to this one."
        )


def _opened(template: Path, *, macros: bool) -> Any:
    try:
        with template.open("rb") as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # A lost feature is an error of our own.
            return openpyxl.load_workbook(stream, keep_vba=macros, rich_text=True)
    except (OSError, BadZipFile, KeyError) as error:
        raise ValueError(f"The template {template} is not a readable xlsx or xlsm file: {error}") from error


def _count_fragile(workbook: Path | BinaryIO) -> Counter[str]:
    found: Counter[str] = Counter()
    with ZipFile(workbook) as archive:
        for part in archive.namelist():
            if part.endswith(".xml"):
                xml = archive.read(part)
                found.update({kind: len(re.findall(sign, xml)) for kind, sign in _FRAGILE.items()})
    return found


@dataclass
class _TemplateColumn:
    """A table column's definition, and copies of the cells that show how it looked."""

    definition: TableColumn
    header: Any = None
    body: Any = None
    total: Any = None


def _fill_table(worksheet: Any, sheet: CheckedSheet) -> str:
    """Gives the name of the table."""
    frame, options = sheet.frame, sheet.options
    if not frame.width:
        raise DataError(f'Sheet "{sheet.name}": a table needs a column, and the frame has none.')
    table = _find_table(worksheet, sheet)
    if table:
        area = CellRange(table.ref)
        top, left = area.min_row, area.min_col
        old = _clear_table(worksheet, table, area)
    else:
        top, left = (index + 1 for index in cell_index(options["position"]))
        table, old = Table(displayName=options["table_name"] or next(_spare_names(worksheet))), {}

    headers = list(frame.columns)
    for place, (key, column) in enumerate(old.items()):
        if column.definition.calculatedColumnFormula and key not in map(str.lower, frame.columns):
            headers.insert(place, str(column.header.value or column.definition.name))
    first = top + (table.headerRowCount != 0)
    last = first + max(frame.height, 1) - 1
    bottom, right = last + bool(table.totalsRowCount), left + len(headers) - 1
    check_size(sheet.name, (0, 0), bottom, right)
    area = CellRange(min_col=left, min_row=top, max_col=right, max_row=bottom)
    _check_free(worksheet, table, area, headers)

    table.tableColumns = []
    for place, header in enumerate(headers):
        column, x = old.get(header.lower()) or _TemplateColumn(TableColumn(id=0, name=header)), left + place
        column.definition.id, column.definition.name = place + 1, _escape(header).replace("\n", "_x000a_")
        table.tableColumns.append(column.definition)
        if first > top:
            _write_cell(worksheet.cell(top, x), header, column.header)
        if header in frame.schema:
            column.definition.calculatedColumnFormula = None
            values = as_text(frame[header])
            for y, value in enumerate(values.to_list(), first):
                _write_cell(worksheet.cell(y, x), value, column.body)
            if options["autofit"] and not column.body:
                _fit_width(worksheet, x, values)
        else:
            _repeat_formula(worksheet, column, x, range(first, last + 1))
        if column.total:
            cell = worksheet.cell(bottom, x, column.total.value)
            cell._style = copy(column.total._style)

    is_new = not table.ref
    if not is_new:
        places = {header.lower(): x for x, header in enumerate(headers, left)}
        moves = {x: places[key] for x, key in enumerate(old, left) if key in places}
        refill = Refill(worksheet.title, CellRange(table.ref), area, first, bool(table.totalsRowCount), moves)
        adjust_ranges(worksheet.parent, refill)
    table.ref, table.sortState = area.coord, None
    filtered = CellRange(min_col=left, min_row=top, max_col=right, max_row=last)
    table.autoFilter = AutoFilter(ref=filtered.coord) if options["autofilter"] and first > top else None
    if is_new:
        worksheet.add_table(table)
    _apply_style(worksheet, table, options)
    return str(table.displayName)


def _fill_cells(worksheet: Any, sheet: CheckedSheet) -> None:
    for table in worksheet.tables.values():
        area = CellRange(table.ref)
        check_cells_are_outside(sheet, area.min_row - 1, area.min_col - 1, area.max_row - 1, area.max_col - 1)
    for (row, column), value in sheet.cells.items():
        cell = worksheet.cell(row + 1, column + 1)
        if isinstance(cell, MergedCell):
            raise DataError(
                f'Sheet "{sheet.name}": {cell.coordinate} is hidden by a merged range. Fill its first cell.'
            )
        _write_cell(cell, value, None)


def _find_table(worksheet: Any, sheet: CheckedSheet) -> Any:
    tables = list(worksheet.tables.values())
    if name := sheet.options["table_name"]:
        found = next((table for table in tables if table.displayName.lower() == name.lower()), None)
        if not found and name.lower() in _names_in_use(worksheet):
            raise ValueError(f'The template uses the name "{name}", but not for a table on "{sheet.name}".')
        return found
    row, column = cell_index(sheet.options["position"])
    for table in tables:
        if CellRange(table.ref).bounds[:2] == (column + 1, row + 1):
            return table
    if (row, column) == (0, 0) and len(tables) > 1:
        known = ", ".join(table.displayName for table in tables)
        raise ValueError(f'Sheet "{sheet.name}" has several tables: {known}. Choose one with table_name.')
    return tables[0] if tables and (row, column) == (0, 0) else None


def _names_in_use(worksheet: Any) -> set[str]:
    workbook = worksheet.parent
    tables = [table.displayName for one in workbook.worksheets for table in one.tables.values()]
    return {name.lower() for name in (*tables, *workbook.defined_names)}


def _spare_names(worksheet: Any) -> Iterator[str]:
    taken = _names_in_use(worksheet)
    return (f"Frame{number}" for number in count() if f"frame{number}" not in taken)


def _clear_table(worksheet: Any, table: Any, area: CellRange) -> dict[str, _TemplateColumn]:
    """Clear a table's cells, and give its columns by lower-case name."""
    columns = {}
    first = area.min_row + (table.headerRowCount != 0)
    for x, definition in enumerate(table.tableColumns, area.min_col):
        header, body, total = (copy(worksheet.cell(y, x)) for y in (area.min_row, first, area.max_row))
        if first == area.min_row:
            header.value = None
        name = definition.name.replace("_x000a_", "\n").lower()
        columns[name] = _TemplateColumn(definition, header, body, total if table.totalsRowCount else None)
    for y, x in area.cells:
        worksheet._cells.pop((y, x), None)
    if table.autoFilter and table.autoFilter.filterColumn:  # Show the rows that the old filter hid.
        for y in range(first, area.max_row + 1):
            worksheet.row_dimensions[y].hidden = False
    return columns


def _check_free(worksheet: Any, table: Table, area: CellRange, headers: Sequence[str]) -> None:
    """Refuse to grow the table over another table, a merged range or a filled cell."""
    others = [CellRange(other.ref) for other in worksheet.tables.values() if other is not table]
    blocked = [
        other.coord for other in (*others, *worksheet.merged_cells.ranges) if not area.isdisjoint(other)
    ]
    blocked += [
        cell.coordinate
        for (y, x), cell in worksheet._cells.items()
        if area.min_row <= y <= area.max_row
        and area.min_col <= x <= area.max_col
        and cell.value is not None
        and (y, cell.value) != (area.min_row, headers[x - area.min_col])
    ]
    if blocked:
        raise DataError(
            f'Sheet "{worksheet.title}": the table needs {area.coord}, but the template uses {blocked[0]}. '
            "Move that out of the way, or give the table another position."
        )


def _escape(text: str) -> str:
    """Escape control characters as Excel does, and also text that looks like such an escape."""
    pattern = r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
    return re.sub(pattern, lambda match: f"_x{ord(match[0]):04X}_", text)


def _write_cell(cell: Any, value: Any, model: Any) -> None:
    if model:
        cell._style = copy(model._style)
    if isinstance(value, str):
        escaped = _escape(value)
        if len(escaped) > MAX_TEXT:
            raise DataError(
                f'Sheet "{cell.parent.title}", {cell.coordinate}: the text is too long for a cell.'
            )
        cell.value = escaped
        cell.data_type = "s"  # Keep it text, even if it looks like a formula or an error code.
    elif isinstance(value, float) and not math.isfinite(value):
        cell.value = "#NUM!" if math.isnan(value) else "#DIV/0!"
    else:
        cell.value = value


def _repeat_formula(worksheet: Any, column: _TemplateColumn, x: int, rows: range) -> None:
    definition: Any = column.definition.calculatedColumnFormula
    formula = Translator(f"={definition.attr_text}", f"A{rows.start}")
    for y in rows:
        cell = worksheet.cell(y, x, formula.translate_formula(f"A{y}"))
        cell._style = copy(column.body._style)


def _fit_width(worksheet: Any, x: int, values: pl.Series) -> None:
    letter = get_column_letter(x)
    if letter not in worksheet.column_dimensions:  # A width that the template sets stays.
        widest = max(len(str(value)) for value in (values.name, *values.drop_nulls().head(1000)))
        worksheet.column_dimensions[letter].width = min(widest + 4, 100)


def _apply_style(worksheet: Any, table: Table, options: dict[str, Any]) -> None:
    if style := options["table_style"]:
        style = {"style": style} if isinstance(style, str) else style
        table.tableStyleInfo = TableStyleInfo(
            name=(style.get("style") or "").replace(" ", "") or None,
            showRowStripes=style.get("banded_rows", True),
            showColumnStripes=style.get("banded_columns", False),
            showFirstColumn=style.get("first_column", False),
            showLastColumn=style.get("last_column", False),
        )
    if options["freeze_panes"]:
        row, column = cell_index(options["freeze_panes"])
        worksheet.freeze_panes = f"{get_column_letter(column + 1)}{row + 1}"
