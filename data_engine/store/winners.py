"""Which rows of several results show, in a table with `key=` or `replace_by=`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from data_engine.model.column_names import same_column
from data_engine.model.facts import RESPELT
from data_engine.model.receipts import Receipt
from data_engine.model.steps import Rule
from data_engine.storage.batches import AnyRows, in_memory
from data_engine.storage.widening import combine
from data_engine.store.results import with_casts

PLACE, ROW, _RANK = "\0place", "\0row", "\0rank"
"""No stored column can have these names."""

Reader = Callable[[str, list[str] | None], AnyRows]
"""Gives some columns, or all, of the result with this name in the store."""


def keys_of(read: Reader, receipts: Sequence[Receipt], rule: Rule) -> pl.DataFrame:
    """The key and order of each row, with its receipt's `PLACE` and its `ROW` in the result."""
    parts = {f"{one.file} ({place})": _keys_in(read, one, place, rule) for place, one in enumerate(receipts)}
    if not parts:
        return pl.DataFrame(schema=dict.fromkeys([*rule.names, ROW, PLACE], pl.UInt32))
    return combine(parts)


def rows_that_show(read: Reader, receipts: Sequence[Receipt], rule: Rule) -> list[pl.Series]:
    """For each receipt, the numbers of its result's rows that no other hides."""
    keys = keys_of(read, receipts, rule)
    shown = rows_by_place(winners(keys, receipts, rule) if rule.key else _unreplaced(keys, receipts, rule))
    return [shown.get(place, pl.Series(ROW, dtype=pl.UInt32)) for place in range(len(receipts))]


def key_ranges(keys: pl.DataFrame, rule: Rule) -> dict[int, tuple[int | str, ...]]:
    """By place, the lowest and highest value in the key's first column, if JSON can hold them."""
    first = keys[rule.key[0]]
    if not (first.dtype.is_integer() or first.dtype in (pl.Date, pl.String)):
        return {}
    values = pl.DataFrame({PLACE: keys[PLACE], "value": first.to_physical()}).drop_nulls()
    ends = values.group_by(PLACE).agg(low=pl.min("value"), high=pl.max("value"))
    return {place: (low, high) for place, low, high in ends.rows()}


def with_rivals(keys: pl.DataFrame, read: Reader, others: Mapping[int, Receipt], rule: Rule) -> pl.DataFrame:
    """The rows from `keys_of`, and those of the receipts at other places that share a key with one."""
    ends = [end for both in key_ranges(keys, rule).values() for end in both]
    span = (min(ends), max(ends)) if ends else ()
    parts = {"the changed files": keys}
    for place, receipt in others.items() if keys.height else ():
        if not _are_apart(receipt.key_range, span):
            parts[f"{receipt.file} ({place})"] = _keys_in(read, receipt, place, rule)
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
    best_first = _with_ranks(contested, receipts).sort(
        [*rule.order_by, _RANK], descending=True, nulls_last=True
    )
    wins = pl.col(PLACE).first().over(columns) == pl.col(PLACE)
    won = best_first.filter(wins | pl.any_horizontal(one.is_null() for one in columns)).drop(_RANK)
    return pl.concat([keys.filter(~is_contested), won]).select(*columns, PLACE, ROW)


def rows_by_place(shown: pl.DataFrame) -> dict[int, pl.Series]:
    """For each receipt's place, the numbers of its rows among these, in their order."""
    parts = shown.select(PLACE, ROW).partition_by(PLACE, as_dict=True)
    return {place: rows[ROW].sort() for (place,), rows in parts.items()}


def _unreplaced(keys: pl.DataFrame, receipts: Sequence[Receipt], rule: Rule) -> pl.DataFrame:
    """The rows that are not between the first and last value that a later file has for their group."""
    *groups, along = (pl.col(name) for name in rule.replace_by)
    group = pl.struct(groups).rank("dense") if groups else pl.lit(0)
    rows = _with_ranks(keys, receipts).select(PLACE, ROW, rank=_RANK, group=group, value=along)
    ranges = rows.group_by("group", "rank").agg(first=pl.min("value"), last=pl.max("value"))
    # Few values are distinct, so each is given the latest file that covers it before the rows are.
    covering = (
        rows.lazy()
        .select("group", "value")
        .unique()
        .join(ranges.lazy(), on="group")
        .filter(pl.col("value").is_between("first", "last"))
        .group_by("group", "value")
        .agg(latest=pl.max("rank"))
        .collect(engine="streaming")
    )
    rows = rows.join(covering, on=["group", "value"], how="left")
    return rows.filter(pl.col("latest").is_null() | (pl.col("latest") == pl.col("rank")))


def _with_ranks(keys: pl.DataFrame, receipts: Sequence[Receipt]) -> pl.DataFrame:
    ranks = pl.Series([one.rank for one in receipts], dtype=pl.String).rank("ordinal")
    return keys.with_columns(ranks.gather(keys[PLACE]).alias(_RANK))


def _keys_in(read: Reader, receipt: Receipt, place: int, rule: Rule) -> pl.DataFrame:
    """The columns are spelled as the rule spells them. One that the result lacks is null."""
    own = {name: same_column([column.name for column in receipt.columns], name) for name in rule.names}
    types = [one for one in receipt.casts if one.type != RESPELT]
    wanted = [*{*filter(None, own.values())}] or None
    frame = with_casts(in_memory(read(receipt.of.result, wanted), wanted), types)
    columns = [
        (frame[one] if one else pl.repeat(None, frame.height, eager=True)).alias(name)
        for name, one in own.items()
    ]
    places = pl.Series(PLACE, [place], pl.UInt32).new_from_index(0, frame.height)
    return pl.DataFrame([*columns, places]).with_row_index(ROW)


def _are_apart(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    """Whether two ranges are known to share no value. Most extracts have a range of keys of their own."""
    return bool(one and other and type(one[0]) is type(other[0]) and (one[1] < other[0] or other[1] < one[0]))
