"""Normalize column names, and describe how to select, cast, rename and drop a table's columns."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl
from polars._typing import PolarsDataType

from data_engine.helpers._arguments import FrameT, Names, lazy, refuse_repeats, text

__all__ = ["TableSchema", "normalize_column_name", "normalize_column_names", "normalized_column_renames"]


def normalize_column_name(name: object) -> str:
    """`" Workflow / To "` gives `workflow/to`, and `"Claim  Id"` gives `claim_id`."""
    return "_".join(re.sub(r"\s*([#_/\\-])\s*", r"\1", str(name)).split()).lower()


def normalized_column_renames(columns: Iterable[object]) -> dict[str, str]:
    """Map each name that normalizing would change to its new form."""
    return {old: new for old in map(str, columns) if (new := normalize_column_name(old)) != old}


def normalize_column_names(df: FrameT, columns: Names | None = None) -> FrameT:
    """Normalize every name, or those of `columns` that are present."""
    present = lazy(df).collect_schema().names()
    chosen = set(present if columns is None else [columns] if isinstance(columns, str) else columns)
    renames = normalized_column_renames(name for name in present if name in chosen)
    origins: dict[str, str] = {}
    for old in present:
        new = renames.get(old, old)
        if origins.setdefault(new, old) != old:
            raise ValueError(f'"{origins[new]}" and "{old}" would both be "{new}". Rename one of them first.')
    return df.rename(renames)


def _stripped(values: Names, part: str) -> list[str]:
    listed = [text(name, f"A name in {part}") for name in ([values] if isinstance(values, str) else values)]
    listed = [name.strip() for name in listed]
    refuse_repeats(listed, part)
    return listed


class ColumnSelection(tuple[str, ...]):
    """The columns to keep, in order."""

    def __new__(cls, columns: Names = ()) -> Self:
        return super().__new__(cls, _stripped(columns, "columns"))

    def apply(self, df: FrameT) -> FrameT:
        """Select the listed columns, or all columns if none are listed."""
        return df.select(self) if self else df

    def normalize_column_names(self, df: FrameT) -> FrameT:
        """Normalize the names of just these columns."""
        return normalize_column_names(df, self)


class ColumnCasts(dict[str, PolarsDataType]):
    """The type to cast each column to, by name."""

    def apply(self, df: FrameT) -> FrameT:
        """Cast the listed columns that are present, and the rest to text."""
        schema = lazy(df).collect_schema()
        return df.with_columns(
            _cast(pl.nth(place), dtype, self.get(name, pl.String))
            for place, (name, dtype) in enumerate(schema.items())
        )


def _cast(column: pl.Expr, current: pl.DataType, wanted: PolarsDataType) -> pl.Expr:
    # Polars cannot cast text to dates. Parse only the ISO form, since its parser would guess at 03/04/2026.
    if current == pl.String and wanted == pl.Date:
        return column.str.to_date("%Y-%m-%d")
    if current == pl.String and wanted == pl.Time:
        return column.str.to_time("%H:%M:%S%.f")
    if current == pl.String and wanted == pl.Datetime:
        stamp = column.str.replace(" ", "T").str.replace(r"^[\d-]{10}$", "${0}T00:00:00")
        return stamp.str.to_datetime(
            "%Y-%m-%dT%H:%M:%S%.f",
            time_unit=getattr(wanted, "time_unit", None) or "us",
            time_zone=getattr(wanted, "time_zone", None),
        )
    return column.cast(wanted)


class ColumnRenames(dict[str, str]):
    """The new name of each column, by its old name."""

    def apply(self, df: FrameT) -> FrameT:
        """Rename the columns, which must be present."""
        return df.rename(self)


class ColumnDrops(tuple[str, ...]):
    """The columns to leave out."""

    def __new__(cls, columns: Names = ()) -> Self:
        return super().__new__(cls, _stripped(columns, "drop"))

    def apply(self, df: FrameT) -> FrameT:
        """Drop the listed columns that are present."""
        return df.drop(self, strict=False)


@dataclass(frozen=True, init=False)
class TableSchema:
    """What to select, cast, rename and drop. Each part has `apply(df)`, so the order is the caller's."""

    columns: ColumnSelection
    dtypes: ColumnCasts
    rename: ColumnRenames
    drop: ColumnDrops

    def __init__(
        self,
        columns: Names = (),
        dtypes: Mapping[str, PolarsDataType] | None = None,
        rename: Mapping[str, str] | None = None,
        drop: Names = (),
    ) -> None:
        dtypes, rename = dict(dtypes or {}), dict(rename or {})
        new_names = _stripped(rename.values(), "rename")
        vars(self).update(
            columns=ColumnSelection(columns),
            dtypes=ColumnCasts(zip(_stripped(dtypes, "dtypes"), dtypes.values(), strict=True)),
            rename=ColumnRenames(zip(_stripped(rename, "rename"), new_names, strict=True)),
            drop=ColumnDrops(drop),
        )

    def normalize_column_names(self, df: FrameT) -> FrameT:
        """Normalize all of the frame's names."""
        return normalize_column_names(df)
