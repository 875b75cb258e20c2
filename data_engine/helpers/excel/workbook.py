"""Write a workbook: a new one with XlsxWriter, or a copy of a template."""

import io
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, time, timedelta
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import polars as pl

from data_engine.errors import DataError
from data_engine.helpers._arguments import StrPath, refuse_repeats
from data_engine.helpers.excel.sheets import (
    CheckedSheet,
    ExcelSheet,
    cell_index,
    check_cells_are_outside,
    check_sheet,
)
from data_engine.storage import atomic, unit_hooks

SHEET_OPTIONS = ("table_name", "position", "table_style", "autofit", "autofilter", "freeze_panes")

_CELL_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}


def compose_excel(path: StrPath, sheets: Iterable[ExcelSheet], *, template: StrPath | None = None) -> Path:
    """Replace `path` in one step with a workbook of `sheets`, laid into a copy of `template` if given."""
    source = None if template is None else Path(template).expanduser()
    checked, target = checked_sheets(sheets, source), unit_hooks.output_path(path)
    with atomic.replacing(target) as draft:
        _save(draft, checked, source, target.suffix)
    return target


def checked_sheets(sheets: Iterable[ExcelSheet], template: Path | None) -> list[CheckedSheet]:
    checked = [_check(sheet) for sheet in sheets]
    if not checked:
        raise ValueError("A workbook needs at least one ExcelSheet.")
    # In a template, one sheet may have several tables, if each is named.
    whole = (one for one in checked if not (template and one.options["table_name"]))
    refuse_repeats((sheet.name.lower() for sheet in whole), "Whatever the case, the list of sheets")
    refuse_repeats(_table_names(checked), "Whatever the case, the list of tables")
    return checked


def places_for(names: Sequence[str], template: Path | None) -> list[ExcelSheet]:
    """For the name of each sheet or table, where a frame goes. An empty name stands for the only place."""
    if template is None:
        return [ExcelSheet(name or "Sheet1", freeze_panes="A2") for name in names]
    from data_engine.helpers.excel.template import places_in

    return places_in(template, names)


def workbook_bytes(sheets: Sequence[CheckedSheet], template: Path | None, suffix: str) -> bytes:
    """The workbook without the time at which it was made, so that the same rows give the same bytes."""
    _save(made := io.BytesIO(), sheets, template, suffix)
    with ZipFile(made) as old, ZipFile(packed := io.BytesIO(), "w") as new:
        for part in sorted(old.namelist()):
            content = old.read(part)
            if part == "docProps/core.xml":
                content = re.sub(rb"<(dcterms:(?:created|modified))\b.*?</\1>", b"", content)
            new.writestr(ZipInfo(part), content, ZIP_DEFLATED)
    return packed.getvalue()


def _save(file: Path | BinaryIO, sheets: Sequence[CheckedSheet], template: Path | None, suffix: str) -> None:
    if template is None:
        write_workbook(file, sheets)
    else:
        from data_engine.helpers.excel.template import fill_template

        fill_template(template, file, sheets, macros=suffix.lower() == ".xlsm")


def _check(sheet: ExcelSheet) -> CheckedSheet:
    if not isinstance(sheet, ExcelSheet):
        raise TypeError(f"sheets must hold ExcelSheet objects, not {type(sheet).__name__}.")
    options = {option: getattr(sheet, option) for option in SHEET_OPTIONS}
    if sheet.df is None and not sheet.cells:
        raise TypeError(f'Sheet "{sheet.name}" needs a frame as df, or cells.')
    frame = pl.DataFrame() if sheet.df is None else sheet.df
    return check_sheet(sheet.name, frame, options | dict(sheet.write_options or {}), sheet.cells)


def _table_names(sheets: Sequence[CheckedSheet]) -> list[str]:
    return [name.lower() for sheet in sheets if (name := sheet.options.get("table_name"))]


def write_workbook(file: Path | BinaryIO, sheets: Sequence[CheckedSheet]) -> None:
    import xlsxwriter  # type: ignore[import-untyped]

    settings = {
        "default_date_format": "yyyy-mm-dd",
        "nan_inf_to_errors": True,
        "use_zip64": any(sheet.options.get("use_zip64") for sheet in sheets),
    }
    workbook = xlsxwriter.Workbook(file, settings)
    taken = _table_names(sheets)
    spare_names = (f"Frame{number}" for number in count() if f"frame{number}" not in taken)
    for sheet in sheets:
        worksheet = workbook.add_worksheet(sheet.name)
        worksheet.add_write_handler(str, _write_text)
        worksheet.add_write_handler(datetime, _write_first_day)
        for (row, column), value in sheet.cells.items():
            code = _CELL_FORMATS.get(type(value))
            worksheet.write(row, column, value, code and workbook.add_format({"num_format": code}))
        if not sheet.frame.width:
            continue
        options = sheet.options.copy()
        options["table_name"] = options.get("table_name") or next(spare_names)
        sheet.frame.write_excel(workbook, worksheet, **options)
        if sheet.frame.height and not worksheet.tables:  # XlsxWriter only warns, and leaves the sheet empty.
            raise DataError(
                f'Sheet "{sheet.name}" cannot be a table. Check the headers that its options add.'
            )
        for table in worksheet.tables:
            first, last = map(cell_index, table["range"].split(":"))
            check_cells_are_outside(sheet, *first, *last)
    workbook.close()


def _write_text(worksheet: Any, row: int, column: int, text: str, *style: Any) -> Any:
    """Write text as text, even where XlsxWriter would see a formula, a link or its rich-text markup."""
    if text.startswith("<r>") and text.endswith("</r>"):
        return worksheet.write_rich_string(row, column, text[0], text[1], text[2:], *filter(None, style))
    return worksheet.write_string(row, column, text, *style) if text else None


def _write_first_day(worksheet: Any, row: int, column: int, moment: datetime, *style: Any) -> Any:
    """Write 1 January 1900, which often stands for "no date". XlsxWriter would make it a bare time."""
    days = (moment - datetime(1899, 12, 31)) / timedelta(days=1)
    return worksheet.write_number(row, column, days, *style) if days < 2 else None
