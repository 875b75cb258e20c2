"""`key=`: which rows of several results show, so that a table has one for each key."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from data_engine.model.receipts import Receipt
from data_engine.storage.widening import combine, spelling_in
from data_engine.store.results import with_casts

PLACE, ROW, _RANK = "\0place", "\0row", "\0rank"
"""No stored column can have these names."""

Reader = Callable[[str, list[str] | None], pl.DataFrame]
"""Gives some columns, or all, of the result with this name in the store."""


class Rule(NamedTuple):
    key: tuple[str, ...]
    order_by: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.key, *self.order_by]))


def keys_of(read: Reader, receipts: Sequence[Receipt], rule: Rule) -> pl.DataFrame:
    """The key and order of each row, with its receipt's `PLACE` and its `ROW` in the result."""
    parts = {
        f"{one.file} ({place})": _numbered(_columns(read, one, rule), place)
        for place, one in enumerate(receipts)
    }
    return (
        combine(parts) if parts else pl.DataFrame(schema=dict.fromkeys([*rule.names, ROW, PLACE], pl.UInt32))
    )


def with_rivals(keys: pl.DataFrame, read: Reader, others: Mapping[int, Receipt], rule: Rule) -> pl.DataFrame:
    """The rows from `keys_of`, and those of the receipts at other places that share a key with one."""
    first, parts = keys[rule.key[0]], {"the changed files": keys}
    # Extracts mostly have ranges of keys of their own, which rules most of them out at little cost.
    has_range = (first.dtype.is_integer() or first.dtype in (pl.String, pl.Date)) and not first.has_nulls()
    low, high = (first.min(), first.max()) if has_range else (None, None)
    for place, receipt in others.items() if keys.height else ():
        columns = _columns(read, receipt, rule)
        if not (has_range and _is_outside(columns[0], first.dtype, low, high)):
            parts[f"{receipt.file} ({place})"] = _numbered(columns, place)
    if len(parts) == 1:
        return keys
    both = combine(parts)
    own, rest = both[: keys.height], both[keys.height :]
    return pl.concat([own, rest.join(own, on=rule.key, how="semi")])


def winners(keys: pl.DataFrame, receipts: Sequence[Receipt], rule: Rule) -> pl.DataFrame:
    """Of the rows from `keys_of`, those that show.

    Results from before the table had this key may have it null or twice. Such rows are never merged.
    """
    columns = [pl.col(name) for name in rule.key]
    if keys.select(columns).n_unique() == keys.height:
        return keys.select(*columns, PLACE, ROW)
    is_contested = keys.select(columns).is_duplicated()
    contested = keys.filter(is_contested)
    ranks = pl.Series([one.rank for one in receipts], dtype=pl.String).rank("ordinal")
    best_first = contested.with_columns(ranks.gather(contested[PLACE]).alias(_RANK)).sort(
        [*rule.order_by, _RANK], descending=True, nulls_last=True
    )
    wins = pl.col(PLACE).first().over(columns) == pl.col(PLACE)
    won = best_first.filter(wins | pl.any_horizontal(one.is_null() for one in columns)).drop(_RANK)
    return pl.concat([keys.filter(~is_contested), won]).select(*columns, PLACE, ROW)


def rows_by_place(shown: pl.DataFrame) -> dict[int, pl.Series]:
    """For each receipt's place, the numbers of its rows among these, in their order."""
    parts = shown.select(PLACE, ROW).partition_by(PLACE, as_dict=True)
    return {place: rows[ROW].sort() for (place,), rows in parts.items()}


def _columns(read: Reader, receipt: Receipt, rule: Rule) -> list[pl.Series]:
    """A result's columns that the rule names, under the rule's spelling. One that it lacks is null."""
    own = {name: spelling_in([column.name for column in receipt.columns], name) for name in rule.names}
    frame = with_casts(read(receipt.of.result, [*{*filter(None, own.values())}] or None), receipt.casts)
    return [
        (frame[one] if one else pl.repeat(None, frame.height, eager=True)).alias(name)
        for name, one in own.items()
    ]


def _numbered(columns: list[pl.Series], place: int) -> pl.DataFrame:
    places = pl.Series(PLACE, [place], pl.UInt32).new_from_index(0, len(columns[0]))
    return pl.DataFrame([*columns, places]).with_row_index(ROW)


def _is_outside(values: pl.Series, dtype: pl.DataType, low: Any, high: Any) -> bool:
    if values.null_count() == len(values):
        return True
    return values.dtype == dtype and bool(high < values.min() or low > values.max())
