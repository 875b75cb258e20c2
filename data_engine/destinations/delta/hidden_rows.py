"""Applying `key=` in Polars. `shared/sql/hidden_rows.py` has the same rules in SQL."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import polars as pl

from data_engine.destinations.delta.snapshot import OWNER, RowOwner
from data_engine.destinations.shared.keys import TableKey
from data_engine.model.receipts import SOURCE_FILE

_PLACE, _IS_SHOWN = "\0place", "\0is shown"
"""No stored column can have these names."""


class Moves(NamedTuple):
    """The rows that change sides. Each is identified by its flow, its file and its key."""

    to_show: pl.DataFrame
    to_hide: pl.DataFrame

    def owners(self, *, only_to_show: bool = False) -> set[RowOwner]:
        frames = [self.to_show] if only_to_show else list(self)
        return {(flow, file) for frame in frames for flow, file in frame.select(OWNER).unique().rows()}


def find_moves(
    shown: pl.DataFrame, waiting: pl.DataFrame, key: TableKey, in_order: Sequence[RowOwner]
) -> Moves:
    """Find each key's winner among the `shown` rows and the `waiting` ones, which are hidden or new.

    `in_order` has the latest file last. A row from before the table had this key may have a null in the key.
    Such a row is always shown.
    """
    identity = list(dict.fromkeys([*OWNER, *key.columns]))
    if not key.columns:
        return Moves(waiting.select(identity).unique(), shown.select(identity))
    places = pl.DataFrame(in_order, dict.fromkeys(OWNER, pl.String), orient="row").with_row_index(_PLACE)
    sides = (frame.with_columns(pl.lit(frame is shown).alias(_IS_SHOWN)) for frame in (shown, waiting))
    candidates = pl.concat(sides).join(places, on=OWNER)
    candidates = candidates.sort([*key.order_by, _PLACE], descending=True, nulls_last=True)
    columns = [pl.col(name) for name in key.columns]
    wins = (pl.col(_PLACE).first().over(columns) == pl.col(_PLACE)) | pl.any_horizontal(
        c.is_null() for c in columns
    )
    misplaced = candidates.filter(wins != pl.col(_IS_SHOWN))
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
