"""Describe a sheet to write, and check that Excel can hold it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import polars as pl

from data_engine.errors import DataError
from data_engine.helpers._arguments import AnyFrame, eager, text
from data_engine.reading.addresses import letters, row_and_position

MAX_ROWS, MAX_COLUMNS, MAX_TEXT = 1_048_576, 16_384, 32_767


@dataclass(frozen=True)
class ExcelSheet:
    """A frame as a table on a sheet, and single `cells` such as `{"B2": "March"}`.

    `write_options` are further options of `DataFrame.write_excel`.
    """

    name: str
    df: AnyFrame | None = None
    table_name: str | None = None
    position: str | tuple[int, int] = "A1"
    table_style: str | dict[str, Any] | None = None
    autofit: bool = True
    autofilter: bool = True
    freeze_panes: str | tuple[int, int] | None = None
    write_options: Mapping[str, Any] = field(default_factory=dict)
    cells: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CheckedSheet:
    """A sheet that Excel can hold. `options` are keywords of `DataFrame.write_excel`."""

    name: str
    frame: pl.DataFrame
    options: dict[str, Any]
    cells: dict[tuple[int, int], Any] = field(default_factory=dict)
    """Single values by zero-based row and column."""


def check_sheet(
    name: str, df: AnyFrame, options: Mapping[str, Any], cells: Mapping[str, Any] | None = None
) -> CheckedSheet:
    text(name, "A sheet's name")
    if _length(name) > 31 or re.search(r"[\[\]:*?/\\\x00-\x1f]|^'|'$", name) or name.lower() == "history":
        raise ValueError(
            f"{name!r} cannot name a sheet. Excel allows up to 31 characters, none of []:*?/\\, "
            'no apostrophe at either end, and not "History".'
        )
    if options.get("table_name") is not None:
        _check_table_name(options["table_name"])
    frame = eager(df)
    check_size(name, cell_index(options.get("position", "A1")), max(frame.height, 1) + 1, frame.width)
    seen: dict[str, str] = {}
    for header in frame.columns:
        if not 0 < _length(header) <= 255:
            raise DataError(f'Sheet "{name}": the header {header!r} needs 1 to 255 characters. Rename it.')
        if (twin := seen.setdefault(header.lower(), header)) != header:
            raise DataError(
                f'Sheet "{name}": Excel takes "{twin}" and "{header}" for one header. Rename one.'
            )
    for column in frame:
        if misfit := _first_misfit(column):
            row, problem = misfit
            raise DataError(
                f'Sheet "{name}", column "{column.name}", row {row}: Excel cannot hold {problem}.'
            )
    return CheckedSheet(name, frame, dict(options), _checked_cells(name, {} if cells is None else cells))


def _checked_cells(sheet: str, cells: Mapping[str, Any]) -> dict[tuple[int, int], Any]:
    if not isinstance(cells, Mapping):
        raise TypeError(f'cells must map cells to values, as in {{"B2": "March"}}, not {cells!r}.')
    for cell, value in cells.items():
        check_size(sheet, cell_index(cell), 1, 1)
        if not isinstance(value, str | int | float | Decimal | date | time | timedelta | None):
            raise TypeError(f'Sheet "{sheet}", {cell}: a cell takes one value, not {type(value).__name__}.')
        if misfit := _first_misfit(pl.Series([value])):
            raise DataError(f'Sheet "{sheet}", {cell}: Excel cannot hold {misfit[1]}.')
    return {cell_index(cell): value for cell, value in cells.items()}


def check_cells_are_outside(sheet: CheckedSheet, top: int, left: int, bottom: int, right: int) -> None:
    """Refuse a single cell that lies inside the table with these zero-based corners."""
    for row, column in sheet.cells:
        if top <= row <= bottom and left <= column <= right:
            raise DataError(
                f'Sheet "{sheet.name}": {letters(column)}{row + 1} of cells is inside a table. '
                "Choose another cell, or move the table."
            )


def check_size(sheet: str, corner: tuple[int, int], rows: int, columns: int) -> None:
    rows, columns = rows + corner[0], columns + corner[1]
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise DataError(
            f'Sheet "{sheet}" would need {rows:,} rows and {columns:,} columns; Excel has {MAX_ROWS:,} and '
            f"{MAX_COLUMNS:,}. Split the frame, or write Parquet."
        )


def cell_index(position: str | tuple[int, int]) -> tuple[int, int]:
    """The zero-based row and column of `"B3"` or `(2, 1)`."""
    match position:
        case str() if re.fullmatch(r"\$?[A-Z]{1,3}\$?[1-9][0-9]*", position):
            row, column = row_and_position(position.replace("$", ""))
            return row - 1, column
        case (int(row), int(column)) if row >= 0 and column >= 0:
            return row, column
    raise ValueError(f'{position!r} is not a cell. Write "B3", or a zero-based (row, column).')


def as_text(column: pl.Series) -> pl.Series:
    """Turn lists, structs and objects into text, as Polars writes them to a cell."""
    if column.dtype.is_nested() or column.dtype == pl.Object:
        return pl.Series(column.name, [None if v is None else str(v) for v in column.to_list()], pl.String)
    return column


def _check_table_name(name: str) -> None:
    text(name, "table_name")
    like_a_cell = re.fullmatch(r"[a-z]{1,3}\d+|r\d*|c\d*|r\d*c\d*", name, re.IGNORECASE)
    if like_a_cell or _length(name) > 255 or not re.fullmatch(r"(?:[^\W\d]|\\)[\w.]*", name):
        raise ValueError(
            f"{name!r} cannot name a table. Excel wants a letter or _ first, then letters, digits, _ and . "
            "up to 255 characters, and nothing that looks like a cell, such as Q1 or R1C1."
        )


def _length(value: str) -> int:
    """The length as Excel counts it, in UTF-16 units."""
    return len(value.encode("utf-16-le")) // 2


def _first_misfit(column: pl.Series) -> tuple[int, str] | None:
    """The row number of the first value that Excel cannot hold, and the reason."""
    column = as_text(column)
    dtype = column.dtype
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        texts = column.cast(pl.String).str
        bad = texts.len_chars() + texts.count_matches("[\U00010000-\U0010ffff]") > MAX_TEXT
        problem = f"text of more than {MAX_TEXT:,} characters. Shorten or split it"
    elif dtype.is_integer() or dtype.is_decimal():
        digits = column.cast(pl.String).str.replace_all(r"\D", "")
        bad = (digits.str.strip_chars("0") if dtype.is_decimal() else digits).str.len_bytes() > 15
        problem = "a number of more than 15 digits. Cast the column to pl.String, or round it"
    elif getattr(dtype, "time_zone", None):
        bad = column.is_not_null()
        problem = "a time zone. Remove it with dt.replace_time_zone(None)"
    elif isinstance(dtype, pl.Date | pl.Datetime):
        bad = ~column.dt.date().is_between(date(1900, 1, 1), date.max)
        problem = "a date outside 1900 to 9999. Cast the column to pl.String"
    elif dtype == pl.Binary:
        bad = column.is_not_null()
        problem = "bytes. Encode them with bin.encode()"
    else:
        return None
    return (bad.arg_true()[0] + 1, problem) if bad.any() else None
