"""Turn a `RawTable` into a `TypedTable`, and leave out the rows that do not fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from data_engine.reading.messages import PlaceInFile
from data_engine.reading.options import ReadOptions
from data_engine.reading.rejects import Rejects
from data_engine.reading.table import BadRows, RawTable, row_numbers
from data_engine.reading.values import dates
from data_engine.reading.values.cells import Cells
from data_engine.reading.values.convert import ColumnConverter
from data_engine.reading.values.plain import parse_plain, scan_text_columns
from data_engine.reading.values.text_kinds import ERROR_CELL

Infer = Literal["all", "dates", "none"]
"""Which undeclared columns of text may get another type."""

_ERROR_ADVICE = "Correct the formula, or leave the column out of columns to read its errors as null"


@dataclass
class TypedTable:
    """The rows of one sheet or file, with their final names and types."""

    place: PlaceInFile
    rows: pl.Series
    columns: dict[str, pl.Series]
    error_cells: int
    headers: dict[str, str]
    as_written: dict[str, Cells] = field(default_factory=dict)
    """The cells before they got their types, in case stacking needs the column to be text."""

    def __len__(self) -> int:
        return len(self.rows)

    def add(self, name: str, values: pl.Series, option: str) -> None:
        """Add a column of one value, or of one for each row."""
        if any(name.casefold() == other.casefold() for other in self.columns):
            raise self.place.error(
                f'the table has a column "{name}", and {option} would add another',
                f"Rename the column, or do without {option}",
            )
        self.columns[name] = values.new_from_index(0, len(self.rows)) if len(values) == 1 else values


def typed_table(
    table: RawTable, options: ReadOptions, rejects: Rejects, *, infer: Infer = "all"
) -> TypedTable:
    """Make the bad rows rejects, and give the rest their types."""
    as_found = table.copy()
    codes = _unwrap_codes(table) if table.separator else set()
    bad_rows, error_cells = _clear_error_cells(table, options)
    declared = {}
    for at, name in table.names.items():
        if name in options.columns:
            declared[at], misfits = ColumnConverter(table, at, options).declared(options.columns[name])
            bad_rows += misfits
            table.columns[at].free_caches()
    good = table.all_but(rejects.add(as_found, bad_rows)) if bad_rows else None
    del as_found
    if good is not None:
        table.keep(good)
        declared = {at: values.filter(good) for at, values in declared.items()}
    headers = {name: table.headers[at] for at, name in table.names.items() if at in table.headers}
    typed = TypedTable(table.place, table.rows, {}, error_cells, headers)
    for at, name in table.names.items():
        cells = typed.as_written[name] = table.columns[at]
        if at in declared:
            typed.columns[name] = declared[at]
        elif at not in codes and (infer == "all" or (infer == "dates" and _may_be_dates(cells))):
            typed.columns[name] = ColumnConverter(table, at, options).inferred()
        else:
            typed.columns[name] = cells.values
        cells.free_caches()
    return typed


def _unwrap_codes(table: RawTable) -> set[int]:
    """Read `="0042"`, by which an export keeps Excel from making a number of a code, as that code."""
    found = {at for at in table.names if len(table.columns[at].matching('^="[^"]*"$'))}
    for at in found:
        texts = table.columns[at].values.str.replace('^="([^"]*)"$', "${1}").replace("", None)
        table.columns[at] = Cells(texts, special=table.columns[at].special)
    return found


def _clear_error_cells(table: RawTable, options: ReadOptions) -> tuple[list[BadRows], int]:
    """Make error cells null. Return those of declared columns as bad rows, and a count of the others."""
    bad_rows, count = [], 0
    for at, name in table.names.items():
        if not len(errors := table.columns[at].matching(rf"^\s*{ERROR_CELL}\s*$")):
            continue
        if name in options.columns:
            bad_rows.append(BadRows(errors, at, "is an error cell", _ERROR_ADVICE))
        else:
            count += len(errors)
            more = f", as were {len(errors) - 1:,} more error cells below it" if len(errors) > 1 else ""
            table.place_of(errors[0], at).note(
                f"{table.columns[at].values[errors[0]]} was read as null{more}", is_warning=True
            )
        cells = table.columns[at] = table.columns[at].without(errors)
        cells.plain = parse_plain(cells, options)
    return bad_rows, count


def _may_be_dates(cells: Cells) -> bool:
    return not cells.values.count() or (cells.values.dtype == pl.String and dates.may_be_date(cells.first))


def add_cells(
    typed: TypedTable,
    values: Mapping[str, tuple[PlaceInFile, Any]],
    options: ReadOptions,
    separator: str | None,
) -> None:
    """Add the `cells` option's values as columns. A value that does not fit its type fails the file."""
    for name, (place, value) in values.items():
        cells = Cells.of([value if str(value).strip() else None])
        scan_text_columns([cells], options)
        table = RawTable(place, row_numbers(place.row or 1, 1), {0: cells}, {0: name}, {0: name}, separator)
        cell = typed_table(table, options, misfits := Rejects(place.file))
        for problem in misfits.first_problems():
            raise problem.place.error(f'"{problem.value}" {problem.reason}', "Correct the cell")
        typed.add(name, cell.columns[name], "cells")
        typed.as_written[name] = Cells(cells.text.new_from_index(0, len(typed.rows)))
        typed.error_cells += cell.error_cells
