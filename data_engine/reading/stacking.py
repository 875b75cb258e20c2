"""Step 4: join the tables of several sheets, or of a zip's members, into one frame."""

from collections.abc import Sequence

import polars as pl

from data_engine.model.column_names import name_key
from data_engine.reading.messages import listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.values.typed import TypedTable


def stacked(tables: Sequence[TypedTable]) -> pl.DataFrame:
    """Stack the tables, matching their columns by name.

    A column whose types differ between the tables gets a type that holds them all exactly, or else becomes
    text.
    """
    if len(tables) == 1:
        return pl.DataFrame([values.alias(name) for name, values in tables[0].columns.items()])
    spellings: dict[str, str] = {}
    by_name: dict[str, dict[int, str]] = {}
    for index, table in enumerate(tables):
        for name in table.columns:
            first = spellings.setdefault(name_key(name), name)
            by_name.setdefault(name if first in table.columns else first, {})[index] = name
    columns = {}
    for name, own_names in by_name.items():
        pieces = {index: tables[index].columns[own] for index, own in own_names.items()}
        if (dtype := _common_type(list(pieces.values()))) is None:
            dtype = pl.String()
            pieces = {index: tables[index].as_written[own].text for index, own in own_names.items()}
        empty = pl.Series(dtype=dtype)
        columns[name] = pl.concat(
            pieces[index].cast(dtype) if index in pieces else empty.extend_constant(None, len(table.rows))
            for index, table in enumerate(tables)
        )
    return pl.DataFrame(columns)


def _common_type(pieces: list[pl.Series]) -> pl.DataType | None:
    """The type that holds every piece exactly, if there is one."""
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


def check_same_table(tables: Sequence[TypedTable], options: ReadOptions) -> None:
    """Refuse a zip whose members share at most half their columns, unless the columns are declared."""
    first, *others = [table for table in tables if table.columns] or tables
    wanted = set(map(name_key, first.columns))
    for table in () if options.required else others:
        found = set(map(name_key, table.columns))
        if not (wanted <= found or found <= wanted or 2 * len(wanted & found) > len(wanted | found)):
            raise table.place.error(
                f"the columns are {listed(table.columns)}, but {first.place} has {listed(first.columns)}",
                "Pack only files that hold the same table together",
            )
