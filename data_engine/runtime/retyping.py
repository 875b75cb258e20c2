"""Giving rows that cannot be made again the column types that the flow's code gives now."""

from collections.abc import Iterable, Mapping

import polars as pl

from data_engine.model.receipts import Receipt
from data_engine.storage.widening import cast_exactly

_PLAIN_TYPES = {
    str(dtype): dtype for dtype in (pl.String(), pl.Int64(), pl.Float64(), pl.Date(), pl.Boolean())
}


def types_given_by(version: str, receipts: Iterable[Receipt]) -> dict[str, pl.DataType]:
    """By lower-case name, the types that this version of the code has given one output's columns."""
    columns = {
        column for shape in {one.columns for one in receipts if one.version == version} for column in shape
    }
    # A column may be Int64 in one file and Float64 in another. The reverse order lets Float64 win.
    return {
        name.lower(): _PLAIN_TYPES[dtype]
        for name, dtype in sorted(columns, reverse=True)
        if dtype in _PLAIN_TYPES
    }


def with_text_retyped(frame: pl.DataFrame, types: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Convert the columns that the code now gives as text, or no longer does, if no value is lost.

    Other differences of type are left alone, because stacking the frames widens those.
    """
    changed = {
        name.lower(): types[name.lower()]
        for name, dtype in frame.schema.items()
        if name.lower() in types and (dtype == pl.String) != (types[name.lower()] == pl.String)
    }
    new = with_types(frame, changed) if changed else None
    return frame if new is None else new


def with_types(frame: pl.DataFrame, types: Mapping[str, pl.DataType]) -> pl.DataFrame | None:
    """The frame with these types, by lower-case column name, or `None` if a value would be lost."""
    columns = []
    for column in frame:
        dtype = types.get(column.name.lower(), column.dtype)
        if (new := _as_text(column) if dtype == pl.String else cast_exactly(column, dtype)) is None:
            return None
        columns.append(new)
    return pl.DataFrame(columns)


def _as_text(column: pl.Series) -> pl.Series | None:
    """A column as text. A whole float gives `7` and not `7.0`, as it does in `read_file`."""
    if column.dtype.is_nested():
        return None
    text = column.cast(pl.String, strict=False)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text
