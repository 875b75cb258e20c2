"""Type one table's columns, and stack the tables of several sheets or files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import polars as pl

from data_engine.helpers.reading import dates
from data_engine.helpers.reading.cells import Cells
from data_engine.helpers.reading.columns import Typist
from data_engine.helpers.reading.names import key
from data_engine.helpers.reading.options import Options
from data_engine.helpers.reading.place import Place, listed
from data_engine.helpers.reading.rejects import Rejects
from data_engine.helpers.reading.survey import plain, survey
from data_engine.helpers.reading.table import Fault, Table, numbered
from data_engine.helpers.reading.words import ERROR_CELL

Infer = Literal["all", "dates", "none"]
"""Which undeclared columns of text may get another type."""

_ERROR_ADVICE = "Correct the formula, or leave the column out of columns to read its errors as null"


@dataclass
class Part:
    """One table with its types."""

    place: Place
    rows: pl.Series
    columns: dict[str, pl.Series]
    error_cells: int
    as_written: dict[str, Cells] = field(default_factory=dict)
    """The cells before they got their types, in case another part needs the column to be text."""

    def add(self, name: str, values: pl.Series, option: str) -> None:
        """Add a column of one value, or of one for each row."""
        if any(name.casefold() == other.casefold() for other in self.columns):
            raise self.place.error(
                f'the table has a column "{name}", and {option} would add another',
                f"Rename the column, or do without {option}",
            )
        self.columns[name] = values.new_from_index(0, len(self.rows)) if len(values) == 1 else values


def typed(table: Table, options: Options, rejects: Rejects, *, infer: Infer = "all") -> Part:
    """Set the bad rows aside, and give the rest their types."""
    typist, as_found = Typist(table, options), replace(table, columns=dict(table.columns))
    faults, error_cells = _clear_error_cells(table, options)
    declared = {}
    for at, name in table.names.items():
        if name in options.declared:
            declared[at], misfits = typist.declared(at, options.declared[name])
            faults += misfits
            table.columns[at].forget_readings()
    good = table.all_but(rejects.add(as_found, faults)) if faults else None
    del as_found
    if good is not None:
        table.keep(good)
        declared = {at: values.filter(good) for at, values in declared.items()}
    part = Part(table.place, table.rows, {}, error_cells)
    for at, name in table.names.items():
        cells = part.as_written[name] = table.columns[at]
        if at in declared:
            part.columns[name] = declared[at]
        elif infer == "all" or (infer == "dates" and (_may_be_dates(cells) or not cells.values.count())):
            part.columns[name] = typist.inferred(at)
        else:
            part.columns[name] = cells.values
        cells.forget_readings()
    return part


def _clear_error_cells(table: Table, options: Options) -> tuple[list[Fault], int]:
    """Make error cells null. Give those of declared columns as faults, and count the others."""
    faults, count = [], 0
    for at, name in table.names.items():
        if not len(errors := table.columns[at].matching(rf"^\s*{ERROR_CELL}\s*$")):
            continue
        if name in options.declared:
            faults.append(Fault(errors, at, "is an error cell", _ERROR_ADVICE))
        else:
            count += len(errors)
            more = f", as were {len(errors) - 1:,} more error cells below it" if len(errors) > 1 else ""
            table.place_of(errors[0], at).warn(
                f"{table.columns[at].values[errors[0]]} was read as null{more}"
            )
        cells = table.columns[at] = table.columns[at].without(errors)
        cells.plain = plain(cells)
    return faults, count


def _may_be_dates(cells: Cells) -> bool:
    return cells.values.dtype == pl.String and dates.may_be_date(cells.first)


def add_cells(
    part: Part, values: Mapping[str, tuple[Place, Any]], options: Options, separator: str | None
) -> None:
    """Add cells from outside the table as columns. One that does not fit fails the file, not a row."""
    for name, (place, value) in values.items():
        cells = Cells.of([value if str(value).strip() else None])
        survey([cells])
        table = Table(place, numbered(place.row or 1, 1), {0: cells}, {0: name}, separator)
        misfits = Rejects(place.file, max_rejects=0)
        cell = typed(table, options, misfits)
        misfits.check()
        part.add(name, cell.columns[name], "cells")
        part.as_written[name] = Cells(cells.text.new_from_index(0, len(part.rows)))
        part.error_cells += cell.error_cells


def stacked(parts: Sequence[Part]) -> pl.DataFrame:
    """Columns are matched as declared names are. One whose types cannot be widened exactly becomes text."""
    if len(parts) == 1:
        return pl.DataFrame([values.alias(name) for name, values in parts[0].columns.items()])
    spellings: dict[str, str] = {}
    by_name: dict[str, dict[int, str]] = {}
    for index, part in enumerate(parts):
        for name in part.columns:
            first = spellings.setdefault(key(name), name)
            by_name.setdefault(name if first in part.columns else first, {})[index] = name
    columns = {}
    for name, own_names in by_name.items():
        pieces = {index: parts[index].columns[own] for index, own in own_names.items()}
        if (dtype := _common_type(list(pieces.values()))) is None:
            dtype = pl.String()
            pieces = {index: parts[index].as_written[own].text for index, own in own_names.items()}
        empty = pl.Series(dtype=dtype)
        columns[name] = pl.concat(
            pieces[index].cast(dtype) if index in pieces else empty.extend_constant(None, len(part.rows))
            for index, part in enumerate(parts)
        )
    return pl.DataFrame(columns)


def _common_type(pieces: list[pl.Series]) -> pl.DataType | None:
    dtypes = {piece.dtype for piece in pieces} - {pl.Null()}
    if len(dtypes) < 2:
        return next(iter(dtypes), pl.Null())
    if all(dtype.is_integer() or dtype.is_float() for dtype in dtypes):
        wholes = [piece for piece in pieces if piece.dtype.is_integer()]
        if all(piece.is_between(-(2**53), 2**53).all() for piece in wholes):
            return pl.Float64() if any(dtype.is_float() for dtype in dtypes) else pl.Int64()
    for narrow, wide in ((pl.Date(), pl.Datetime("us")), (pl.Time(), pl.Duration("us"))):
        if dtypes == {narrow, wide}:
            return wide
    return None


def check_same_table(parts: Sequence[Part], options: Options) -> None:
    """Files that share at most half their columns are different tables, unless those are declared."""
    first, *others = [part for part in parts if part.columns] or parts
    wanted = set(map(key, first.columns))
    for part in () if options.expected else others:
        found = set(map(key, part.columns))
        if not (wanted <= found or found <= wanted or 2 * len(wanted & found) > len(wanted | found)):
            raise part.place.error(
                f"the columns are {listed(part.columns)}, but {first.place} has {listed(first.columns)}",
                "Pack only files that hold the same table together",
            )
