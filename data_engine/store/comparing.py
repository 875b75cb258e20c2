"""Comparing two sets of rows, whatever their order."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import polars as pl

from data_engine.errors import DataError
from data_engine.model.column_names import distinct_keys, same_column
from data_engine.storage.widening import combine

CHANGE = "change"
_IS_NEW, _NUMBER = "\0is new", "\0number"
_MOST_SUMS_SAID = 8


class Difference(NamedTuple):
    """How two sets of rows differ. It holds no row's values, so it can go to Dagster and into alerts."""

    added: int
    removed: int
    sums: dict[str, tuple[Decimal, Decimal]]
    """For each number column, its sum before and after."""

    def __bool__(self) -> bool:
        return bool(self.added or self.removed)

    def __str__(self) -> str:
        moved = [
            f"the sum of {name} from {old:,f} to {new:,f}"
            for name, (old, new) in self.sums.items()
            if old != new
        ]
        rows = f"{self.added:,} {'row' if self.added == 1 else 'rows'} added, {self.removed:,} removed"
        return "; ".join([rows, *moved[:_MOST_SUMS_SAID]])


def difference(before: pl.DataFrame, after: pl.DataFrame) -> Difference:
    before, after = alike(before, after)
    added = (rows := _unmatched(before, after))[_IS_NEW].sum()
    sums = {one.name: (_sum(before[one.name]), _sum(one)) for one in after if one.dtype.is_numeric()}
    return Difference(int(added), rows.height - int(added), sums)


def changed_rows(before: pl.DataFrame, after: pl.DataFrame, key: Sequence[str] = ()) -> pl.DataFrame:
    """The rows that differ, with the column `change`. With a key, the others are there as old and new."""
    before, after = alike(before, after)
    rows = _unmatched(before, after).rename({CHANGE: f"{CHANGE}_in_file"}, strict=False)
    added, removed = (rows.filter(side).drop(_IS_NEW) for side in (pl.col(_IS_NEW), ~pl.col(_IS_NEW)))
    if not key:
        change = pl.when(_IS_NEW).then(pl.lit("added")).otherwise(pl.lit("removed"))
        return rows.select(change.alias(CHANGE), pl.exclude(_IS_NEW))
    names = [_key_column(added.columns, name) for name in key]
    if any(one.select(names).is_duplicated().any() for one in (added, removed)):
        raise DataError(
            f"{', '.join(names)} is the same in several rows, so it is no key. Add a column to it."
        )
    others = [name for name in added.columns if name not in names]
    old = removed.rename({name: f"{name}_old" for name in others}).with_columns(pl.lit(True).alias(_NUMBER))
    new = added.rename({name: f"{name}_new" for name in others}).with_columns(pl.lit(True).alias(_IS_NEW))
    both = old.join(new, on=names, how="full", coalesce=True, nulls_equal=True, maintain_order="left_right")
    change = (
        pl.when(pl.col(_NUMBER).is_null())
        .then(pl.lit("added"))
        .when(pl.col(_IS_NEW).is_null())
        .then(pl.lit("removed"))
        .otherwise(pl.lit("changed"))
    )
    return both.select(
        change.alias(CHANGE), *names, *(f"{name}_{side}" for name in others for side in ("old", "new"))
    )


def alike(*frames: pl.DataFrame) -> list[pl.DataFrame]:
    """The frames with the same columns and types. A column with no common type becomes text."""
    by_key = [dict(zip(distinct_keys(one.columns), one, strict=True)) for one in frames]
    names = {key: column.name for columns in by_key for key, column in columns.items()}
    results: list[list[pl.Series]] = [[] for _ in frames]
    for key, name in names.items():
        parts = [
            columns[key].alias(name)
            if key in columns
            else pl.Series(name, [None]).new_from_index(0, frame.height)
            for columns, frame in zip(by_key, frames, strict=True)
        ]
        stacked, start = _stacked(parts), 0
        for result, part in zip(results, parts, strict=True):
            result.append(stacked.slice(start, len(part)))
            start += len(part)
    return [pl.DataFrame(columns) for columns in results]


def _stacked(parts: Sequence[pl.Series]) -> pl.Series:
    with suppress(DataError):
        return combine({str(place): one.to_frame() for place, one in enumerate(parts)}).to_series()
    return pl.concat(
        [one.map_elements(str, pl.String) if one.dtype.is_nested() else one.cast(pl.String) for one in parts]
    )


def _unmatched(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """The rows that the other side lacks. Of three equal rows against two, that is one."""
    if not after.width:
        return pl.DataFrame(schema={_IS_NEW: pl.Boolean})
    sides = [one.with_columns(pl.repeat(one is after, pl.len()).alias(_IS_NEW)) for one in (before, after)]
    rows = pl.concat(sides).with_columns(pl.int_range(pl.len()).over(pl.struct(pl.all())).alias(_NUMBER))
    return rows.filter(rows.drop(_IS_NEW).is_unique()).drop(_NUMBER)


def _sum(column: pl.Series) -> Decimal:
    """Fractions are rounded to twelve digits, which hides the noise of adding them in another order."""
    if column.dtype.is_float():
        return Decimal(f"{column.cast(pl.Float64).sum():.12g}")
    return Decimal((column.cast(pl.Int128) if column.dtype.is_integer() else column).sum())


def _key_column(names: Sequence[str], wanted: str) -> str:
    if (found := same_column(names, wanted)) is None:
        raise DataError(f'There is no column "{wanted}" to use as a key. There are: {", ".join(names)}.')
    return found
