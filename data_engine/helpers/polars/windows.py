"""Expressions that sort each group's rows, and return their results in the frame's own order."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, TypedDict, Unpack, get_args

import polars as pl

Column: TypeAlias = str | pl.Expr
Columns: TypeAlias = Column | Sequence[Column]
Which: TypeAlias = Literal["first", "last", "before_first", "after_first", "before_last", "after_last"]


class _Options(TypedDict, total=False):
    where: pl.Expr | None
    descending: bool | Sequence[bool]
    nulls_last: bool
    ignore_nulls: bool


def propagate_value(
    value: Column,
    *,
    over: Columns,
    sort_by: Columns,
    which: Which = "last",
    where: pl.Expr | None = None,
    descending: bool | Sequence[bool] = False,
    nulls_last: bool = False,
    ignore_nulls: bool = True,
) -> pl.Expr:
    """Repeat one row's value on all rows of its group: the first or last match, or the row beside that."""
    if which not in get_args(Which):
        raise ValueError(f"which must be one of {', '.join(get_args(Which))}, not {which!r}.")
    column = _column(value, "value")
    matches = column.is_not_null() if ignore_nulls else pl.repeat(True, pl.len())
    if where is not None:
        matches &= _column(where, "where")
    order = _order(sort_by, descending, nulls_last)
    side, _, end = which.rpartition("_")
    values = column.gather(order).shift({"before": 1, "": 0, "after": -1}[side]).filter(matches.gather(order))
    return (values.first() if end == "first" else values.last()).over(_columns(over, "over"))


def propagate_first_value(
    value: Column, *, over: Columns, sort_by: Columns, **options: Unpack[_Options]
) -> pl.Expr:
    """`propagate_value` with `which="first"`."""
    return propagate_value(value, over=over, sort_by=sort_by, which="first", **options)


def propagate_last_value(
    value: Column, *, over: Columns, sort_by: Columns, **options: Unpack[_Options]
) -> pl.Expr:
    """`propagate_value` with `which="last"`."""
    return propagate_value(value, over=over, sort_by=sort_by, which="last", **options)


def visit_counter(
    value: Column,
    *,
    over: Columns,
    sort_by: Columns,
    descending: bool | Sequence[bool] = False,
    nulls_last: bool = False,
) -> pl.Expr:
    """Count, for each row, the separate runs of its value so far: `a a b b a` gives `1 1 1 1 2`."""
    groups = _columns(over, "over")
    # Sort the whole frame, since `over()` would repeat all of this work for each group.
    order = _order(sort_by, descending, nulls_last)
    order = order.sort_by([group.gather(order) for group in groups], maintain_order=True)
    column = _column(value, "value")
    name = column.meta.output_name(raise_if_undetermined=False) or "visit"
    group_and_value = pl.struct(part.alias(str(number)) for number, part in enumerate([*groups, column]))
    # Put the runs of each value together, and then number them from that value's first run.
    by_value = pl.int_range(pl.len()).sort_by(group_and_value.gather(order), maintain_order=True)
    run = group_and_value.gather(order).rle_id().gather(by_value).rle_id()
    rows = order.gather(by_value)
    first_run = pl.when(group_and_value.gather(rows).rle_id().is_first_distinct()).then(run).forward_fill()
    return (run - first_run + 1).gather(rows.arg_sort()).cast(pl.Int64).alias(name)


def _order(sort_by: Columns, descending: bool | Sequence[bool], nulls_last: bool) -> pl.Expr:
    """The row indexes in sorted order. Ties keep the frame's order."""
    keys = _columns(sort_by, "sort_by")
    if not isinstance(descending, bool) and len(descending) != len(keys):
        raise ValueError(f"descending has {len(descending)} values for {len(keys)} sort_by columns.")
    rows = pl.int_range(pl.len())
    return rows.sort_by(keys, descending=descending, nulls_last=nulls_last, maintain_order=True)


def _column(value: Column, argument: str) -> pl.Expr:
    if not isinstance(value, str | pl.Expr):
        raise TypeError(f"{argument} must be a column name or an expression, not {value!r}.")
    return pl.col(value) if isinstance(value, str) else value


def _columns(values: Columns, argument: str) -> list[pl.Expr]:
    columns = [_column(one, argument) for one in ([values] if isinstance(values, str | pl.Expr) else values)]
    if not columns:
        raise ValueError(f"{argument} needs at least one column.")
    return columns
