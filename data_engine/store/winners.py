"""`key=`: which rows of several results show, so that a table has one for each key."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from data_engine.model.receipts import Receipt
from data_engine.storage.widening import combine, spelling_in
from data_engine.store.results import with_casts

PLACE, ROW = "\0place", "\0row"
"""No stored column can have these names."""

Reader = Callable[[str, list[str] | None], pl.DataFrame]
"""Gives some columns, or all, of the result with this name in the store."""


class Rule(NamedTuple):
    key: tuple[str, ...]
    order_by: tuple[str, ...]


def keys_of(
    read: Reader, receipts: Sequence[Receipt], rule: Rule, among: pl.DataFrame | None = None
) -> pl.DataFrame:
    """The key and order of each row, with its receipt's `PLACE` and its `ROW` in the result.

    With `among`, only the rows that have one of those keys are given.
    """
    names = list(dict.fromkeys([*rule.key, *rule.order_by]))
    parts = {}
    for place, receipt in enumerate(receipts):
        own = {name: spelling_in([column.name for column in receipt.columns], name) for name in names}
        frame = with_casts(read(receipt.of.result, [*{*filter(None, own.values())}] or None), receipt.casts)
        columns = [
            frame[one].alias(n) if one else pl.repeat(None, frame.height, eager=True).alias(n)
            for n, one in own.items()
        ]
        frame = pl.DataFrame(columns).with_row_index(ROW)
        if among is not None and all(frame.schema[name] == dtype for name, dtype in among.schema.items()):
            frame = _among(frame, among)
        parts[f"{receipt.file} ({place})"] = frame.with_columns(
            pl.Series(PLACE, [place], pl.UInt32).new_from_index(0, frame.height)
        )
    if among is None:
        return (
            combine(parts) if parts else pl.DataFrame(schema=dict.fromkeys([*names, ROW, PLACE], pl.UInt32))
        )
    both = combine({**parts, "the changed files": among})
    return (
        _among(both.head(-among.height), both.tail(among.height).select(among.columns))
        if among.height
        else both.clear()
    )


def winners(keys: pl.DataFrame, receipts: Sequence[Receipt], rule: Rule) -> pl.DataFrame:
    """Of the rows from `keys_of`, those that show.

    Results from before the table had this key may have it null or twice. Such rows are never merged.
    """
    ranks = pl.Series([one.rank for one in receipts], dtype=pl.String).rank("ordinal").gather(keys[PLACE])
    columns = [pl.col(name) for name in rule.key]
    best_first = keys.with_columns(ranks.alias("\0rank")).sort(
        [*rule.order_by, "\0rank"], descending=True, nulls_last=True
    )
    wins = pl.col(PLACE).first().over(columns) == pl.col(PLACE)
    return best_first.filter(wins | pl.any_horizontal(one.is_null() for one in columns)).select(
        *rule.key, PLACE, ROW
    )


def rows_by_place(shown: pl.DataFrame) -> dict[int, pl.Series]:
    """For each receipt's place, the numbers of its rows among these, in their order."""
    parts = shown.select(PLACE, ROW).partition_by(PLACE, as_dict=True)
    return {place: rows[ROW].sort() for (place,), rows in parts.items()}


def _among(frame: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    first = keys.to_series()
    # This is far quicker than the join.
    if first.dtype.is_integer() and not first.has_nulls() and len(first):
        frame = frame.filter(frame[first.name].is_between(first.min(), first.max()))
    return frame.join(keys, on=keys.columns, how="semi", nulls_equal=True) if frame.height else frame
