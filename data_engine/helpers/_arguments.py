"""Checks on the arguments that several helpers share."""

from collections.abc import Iterable
from os import PathLike
from typing import TypeAlias, TypeVar

import polars as pl

AnyFrame: TypeAlias = pl.DataFrame | pl.LazyFrame
FrameT = TypeVar("FrameT", pl.DataFrame, pl.LazyFrame)
Names: TypeAlias = str | Iterable[str]
StrPath: TypeAlias = str | PathLike[str]


def lazy(df: AnyFrame) -> pl.LazyFrame:
    if not isinstance(df, pl.DataFrame | pl.LazyFrame):
        raise TypeError(f"Expected a Polars DataFrame or LazyFrame, not {type(df).__name__}.")
    return df.lazy()


def eager(df: AnyFrame) -> pl.DataFrame:
    return df if isinstance(df, pl.DataFrame) else lazy(df).collect()


def text(value: str, argument: str) -> str:
    """Check that `value` is a string that is not blank."""
    if not isinstance(value, str):
        raise TypeError(f"{argument} must be a string, not {type(value).__name__}.")
    if not value.strip():
        raise ValueError(f"{argument} must not be empty.")
    return value


def names(values: Names, argument: str) -> list[str]:
    """Check that `values` is one or more column names, each given once, and return them as a list."""
    listed = [text(name, argument) for name in ([values] if isinstance(values, str) else values)]
    if not listed:
        raise ValueError(f"{argument} needs at least one column name.")
    refuse_repeats(listed, argument)
    return listed


def refuse_repeats(values: Iterable[str], argument: str) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f'{argument} has "{value}" twice. Give each name once.')
        seen.add(value)


def select_columns(frame: pl.DataFrame, wanted: Iterable[str]) -> pl.DataFrame:
    """Select columns by their exact names. Polars' `select` would read `^a$` as a pattern."""
    wanted = list(wanted)
    for name in wanted:
        if name not in frame.schema:
            raise ValueError(f'The frame has no column "{name}". It has: {", ".join(frame.columns)}.')
    return pl.DataFrame([frame.get_column(name) for name in wanted])
