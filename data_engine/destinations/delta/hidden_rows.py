"""Which row shows for each key, worked out in Polars. `sql/hidden.py` has the same rules in SQL."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import polars as pl

from data_engine.destinations.delta.snapshot import OWNER, Owner
from data_engine.destinations.shared.keys import TableKey
from data_engine.model.receipts import SOURCE_FILE

_PLACE, _IS_SHOWN = "\0place", "\0is shown"
"""No stored column can have these names."""


class Moves(NamedTuple):
    """Rows, each named by its owner and its key."""

    rising: pl.DataFrame
    sinking: pl.DataFrame

    def owners(self, *, only_rising: bool = False) -> set[Owner]:
        frames = [self.rising] if only_rising else list(self)
        return {(flow, file) for frame in frames for flow, file in frame.select(OWNER).unique().rows()}


def find_moves(shown: pl.DataFrame, waiting: pl.DataFrame, key: TableKey, in_order: Sequence[Owner]) -> Moves:
    """`waiting` are hidden and new rows, and `in_order` has the latest file last.

    A row that was written before the table had this key may have a null in it. It competes with none.
    """
    identity = list(dict.fromkeys([*OWNER, *key.columns]))
    if not key.columns:
        return Moves(waiting.select(identity).unique(), shown.select(identity))
    places = pl.DataFrame(in_order, dict.fromkeys(OWNER, pl.String), orient="row").with_row_index(_PLACE)
    sides = (frame.with_columns(pl.lit(frame is shown).alias(_IS_SHOWN)) for frame in (shown, waiting))
    rivals = pl.concat(sides).join(places, on=OWNER)
    rivals = rivals.sort([*key.order_by, _PLACE], descending=True, nulls_last=True)
    columns = [pl.col(name) for name in key.columns]
    wins = (pl.col(_PLACE).first().over(columns) == pl.col(_PLACE)) | pl.any_horizontal(
        c.is_null() for c in columns
    )
    misplaced = rivals.filter(wins != pl.col(_IS_SHOWN))
    return Moves(*(misplaced.filter(pl.col(_IS_SHOWN) == side)[identity] for side in (False, True)))


def among(frame: pl.DataFrame, rows: pl.DataFrame, how: Literal["semi", "anti"] = "semi") -> pl.DataFrame:
    """The part of a frame that agrees with one of `rows` in their columns or, with `anti`, with none."""
    return frame.join(rows, on=rows.columns, how=how, nulls_equal=True, maintain_order="left")


def files_with_bad_keys(frames: Iterable[pl.DataFrame], key: TableKey) -> list[str]:
    """The files in which the key is null or repeated."""
    wanted = {name.lower() for name in (*key.columns, *OWNER)}
    if not (parts := [frame[[name for name in frame.columns if name.lower() in wanted]] for frame in frames]):
        return []
    rows = pl.concat(parts)
    is_bad = rows.is_duplicated() | rows.select(pl.any_horizontal(pl.all().is_null())).to_series()
    return rows.filter(is_bad)[SOURCE_FILE].unique().to_list()
