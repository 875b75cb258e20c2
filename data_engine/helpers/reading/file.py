"""`read_file`: from a path to a typed frame."""

import codecs
import io
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

import polars as pl

from data_engine.helpers.reading.columns import Cells, Typist
from data_engine.helpers.reading.delimited import read_delimited
from data_engine.helpers.reading.header import unique_names, with_declared_names
from data_engine.helpers.reading.table import Column, Place, Table
from data_engine.helpers.reading.totals import find_total
from data_engine.storage.scope import warn

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SUFFIXES = (*_WORKBOOKS, ".csv", ".tsv", ".parquet")
_ERROR_CELL = r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)"


def read_file(
    path: str | PathLike[str],
    *,
    sheet: str | None = None,
    columns: Mapping[str, pl.DataType | type] | None = None,
    header_row: int | None = None,
    date_format: str | None = None,
    decimal_comma: bool | None = None,
    encoding: str = "utf-8-sig",
    drop_total: bool | None = None,
) -> pl.DataFrame:
    """Read a workbook, CSV, TSV or Parquet file, keeping every value or raising `DataError` to say why not.

    `columns` names the columns that must be there, with their types. `header_row` counts from 1, as Excel
    does. `date_format`, `decimal_comma` and `drop_total` are needed only where the file could mean two
    things.
    """
    _check_options(sheet, header_row, date_format, decimal_comma, encoding, drop_total)
    declared = _declared_types(columns)
    path = Path(path).expanduser()
    place, suffix = Place(path.name), path.suffix.lower()
    data = _read_bytes(path, place)
    if suffix == ".parquet":
        table = _read_parquet(data, place)
    elif suffix in _WORKBOOKS:
        from data_engine.helpers.reading.workbook import read_workbook

        table = read_workbook(path, data, sheet=sheet, header_row=header_row, expected=declared)
    else:
        table = read_delimited(data, place, header_row=header_row, expected=declared, encoding=encoding)

    has_types = suffix == ".parquet"
    cells = _cells(table, declared, tidy=not has_types)
    typist = Typist(cells, table.separator, date_format, decimal_comma)
    if not has_types and drop_total is not False:
        typist = replace(typist, columns=_without_total(typist, table.place, drop=bool(drop_total)))
    result = {}
    for column in typist.columns:
        if column.name in declared:
            result[column.name] = typist.declared(column, declared[column.name])
        else:
            result[column.name] = column.values if has_types else typist.inferred(column)
    return pl.DataFrame(result)


def _without_total(typist: Typist, place: Place, *, drop: bool) -> list[Cells]:
    columns = typist.columns
    if (total := find_total(columns, typist.inferred)) is None:
        return columns
    place = place.at(columns[0].rows[total.index])
    rest = " and the rows below it" if total.index + 1 < len(columns[0].rows) else ""
    if not (total.plain or drop):
        raise place.error(
            "this row could be data, or the total of the rows above",
            f"Pass drop_total=False to keep it, or drop_total=True to leave out this row{rest}",
        )
    warn(f"{place}: left out this row{rest}, as it is the total of the rows above.")
    return [cells.head(total.index) for cells in columns]


def _check_options(
    sheet: object,
    header_row: int | None,
    date_format: str | None,
    decimal_comma: object,
    encoding: str,
    drop_total: object,
) -> None:
    for name, value, kind in (
        ("sheet", sheet, str),
        ("header_row", header_row, int),
        ("date_format", date_format, str),
        ("decimal_comma", decimal_comma, bool),
        ("drop_total", drop_total, bool),
    ):
        if value is not None and (not isinstance(value, kind) or (kind is int and isinstance(value, bool))):
            raise TypeError(f"{name} must be {kind.__name__} or None, not {value!r}.")
    if header_row is not None and header_row < 1:
        raise ValueError(f"header_row counts from 1, as Excel does, so it cannot be {header_row}.")
    if date_format is not None:
        try:
            valid = "%" in date_format and pl.Series([""]).str.to_datetime(date_format, strict=False).len()
        except pl.exceptions.PolarsError:
            valid = False
        if not valid:
            raise ValueError(f'date_format must be a pattern such as "%d/%m/%Y", not {date_format!r}.')
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise ValueError(f"There is no encoding called {encoding!r}.") from error


def _declared_types(columns: Mapping[str, pl.DataType | type] | None) -> dict[str, pl.DataType]:
    if columns is None:
        return {}
    if not isinstance(columns, Mapping) or not all(isinstance(name, str) for name in columns):
        raise TypeError(f'columns must map names to types, as in {{"amount": pl.Float64}}, not {columns!r}.')
    return dict(pl.DataFrame(schema=dict(columns)).schema)


def _read_bytes(path: Path, place: Place) -> bytes:
    if path.suffix.lower() not in _SUFFIXES:
        raise place.error("this kind of file cannot be read", f"Save it as one of {', '.join(_SUFFIXES)}")
    if not path.is_file():
        raise place.error(f"there is no such file in {path.parent}", "Check the path")
    if not (data := path.read_bytes()):
        raise place.error("the file is empty", "Save or copy it again")
    return data


def _read_parquet(data: bytes, place: Place) -> Table:
    try:
        frame = pl.read_parquet(io.BytesIO(data))
        named = [(column.name, column) for column in frame]
    except pl.exceptions.DuplicateError:
        from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

        arrow = ParquetFile(io.BytesIO(data)).read()
        named = list(zip(arrow.column_names, map(pl.Series, arrow.columns), strict=True))
    except (pl.exceptions.PolarsError, OSError) as error:
        raise place.error("the file is truncated, damaged or not Parquet", "Export it again") from error
    return Table(place, 1, [Column(name, position, values) for position, (name, values) in enumerate(named)])


def _cells(table: Table, declared: Mapping[str, pl.DataType], *, tidy: bool) -> list[Cells]:
    """The named columns. Tidying drops what is empty or repeats the header, and makes error cells null."""
    columns = table.columns
    height = len(columns[0].values) if columns else 0
    rows = pl.int_range(table.first_row, table.first_row + height, eager=True)
    suspect = _with_blanks_or_errors(columns) if tidy else set()
    if tidy:
        columns = [_nulled(c, r"^\s*$") if c.position in suspect else c for c in columns]
        columns = [c for c in columns if (c.header or "").strip() or c.values.count()]
        if all(c.values.has_nulls() for c in columns):
            filled = pl.select(pl.any_horizontal(c.values.is_not_null() for c in columns)).to_series()
            rows, columns = rows.filter(filled), [_filtered(c, filled) for c in columns]
        if (repeats := _header_repeats(columns)) is not None:
            rows, columns = rows.filter(~repeats), [_filtered(c, ~repeats) for c in columns]
    names = unique_names([(c.position, c.header) for c in columns])
    cells = []
    for name, column in zip(with_declared_names(names, declared, table.place), columns, strict=True):
        if column.position in suspect:
            column = _without_error_cells(column, name, rows, table.place)
        cells.append(Cells(name, column.values, column.numbers, rows, table.place))
    return cells


def _header_repeats(columns: list[Column]) -> pl.Series | None:
    """The rows that give every name again, if there are any. One name alone could be a value."""
    named = [(c.values, name) for c in columns if (name := (c.header or "").strip())]
    if len(named) < 2 or any(values.dtype != pl.String for values, _ in named):
        return None
    if not named[0][0].str.contains(named[0][1], literal=True).any():
        return None
    same = ((values.str.strip_chars() == name).fill_null(False) for values, name in named)
    return pl.select(pl.all_horizontal(same)).to_series()


def _without_error_cells(column: Column, name: str, rows: pl.Series, place: Place) -> Column:
    pattern = rf"^\s*{_ERROR_CELL}\s*$"
    found = column.values.str.contains(pattern).arg_true()
    if found.is_empty():
        return column
    more = f", as were {len(found) - 1:,} more error cells below it" if len(found) > 1 else ""
    warn(f"{place.at(rows[found[0]], name)}: {column.values[found[0]]} was read as null{more}.")
    return _nulled(column, pattern)


def _with_blanks_or_errors(columns: list[Column]) -> set[int]:
    """One query for all columns: on a small file, each query costs more than its work."""
    texts = pl.DataFrame({str(c.position): c.values for c in columns if c.values.dtype == pl.String})
    found = texts.select(pl.all().str.contains(rf"^\s*(?:{_ERROR_CELL})?\s*$").any())
    return {int(answer.name) for answer in found if answer.item()}


def _nulled(column: Column, pattern: str) -> Column:
    return replace(
        column, values=column.values.set(column.values.str.contains(pattern).fill_null(False), None)
    )


def _filtered(column: Column, keep: pl.Series) -> Column:
    numbers = None if column.numbers is None else column.numbers.filter(keep)
    return replace(column, values=column.values.filter(keep), numbers=numbers)
