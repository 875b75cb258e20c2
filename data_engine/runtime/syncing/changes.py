"""The `Change` that takes an output from one set of receipts to another."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from data_engine.errors import DataError, LostResultError, OutputPausedError
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Receipt, as_valid_text
from data_engine.model.seams import Change
from data_engine.model.steps import Rule
from data_engine.planning.copies import Receipts
from data_engine.store.results import shown_rows
from data_engine.store.winners import (
    PLACE,
    ROW,
    Reader,
    key_ranges,
    keys_of,
    rows_by_place,
    rows_that_show,
    winners,
    with_rivals,
)


class _Share(NamedTuple):
    """What a table with a rule holds of one result."""

    receipt: Receipt
    rows: pl.Series
    """The numbers of the result's rows that win."""


def change_between(
    before: Receipts, after: Receipts, slots: Collection[str], read: Reader, lasting: Collection[str]
) -> Change:
    """The change for these slots. `lasting` are the keys whose rows, of earlier code, stay as they are.

    Only receipts with a rule hide each other's rows. Any other stands for all the rows of its result.
    """
    going = [before[slot] for slot in slots if slot in before]
    coming = sorted((after[slot] for slot in slots if slot in after), key=lambda one: one.of.key)
    rule = next((one.rule for one in (*coming, *after.values()) if one.rule.names), None)
    if rule is None:
        return _change(going, coming, {}, after, read)
    steady = [one for slot, one in after.items() if slot not in slots and one.rule.names]
    if rule.replace_by:
        return _change_of_ranges(going, coming, steady, rule, read)
    had_key = [one for one in before.values() if one.key_columns]
    if steady and all(one.is_intact and one.rule == rule for one in had_key):
        # The keys that go cannot be compared if their result is lost, or if new code gives another type.
        with suppress(LostResultError, DataError):
            return _change_of_keys(going, coming, steady, rule, read, lasting)
    # Rows that a person has deleted, or that are no longer known, may have been hiding others under any key.
    going, coming = [*going, *steady], [replace(one, is_intact=True) for one in (*coming, *steady)]
    keyed = [one for one in coming if one.key_columns]
    keys = keys_of(read, keyed, rule)
    _require_keys(keys, keyed, rule, lasting)
    return _change(going, coming, _shares(keyed, keys, winners(keys, keyed, rule), rule), after, read)


def _change_of_ranges(
    going: list[Receipt], coming: list[Receipt], steady: list[Receipt], rule: Rule, read: Reader
) -> Change:
    """An unchanged file is written again if the changed ones hide other rows of it than they did."""
    new, old = ([*steady, *(one for one in some if one.replace_by)] for some in (coming, going))
    shows, touched = rows_that_show(read, new, rule), steady
    with suppress(LostResultError, DataError):
        if all(one.is_intact and one.rule == rule for one in going if not one.match):
            pairs = zip(steady, rows_that_show(read, old, rule), shows, strict=False)
            touched = [one for one, was, now in pairs if not was.equals(now) or one.rows != len(now)]
    shares = {
        one.file: _Share(replace(one, rows=len(rows)), rows) for one, rows in zip(new, shows, strict=True)
    }
    after = {one.table_slot: one for one in (*coming, *steady)}
    return _change([*going, *touched], [*coming, *touched], shares, after, read)


def _change_of_keys(
    going: list[Receipt],
    coming: list[Receipt],
    steady: list[Receipt],
    rule: Rule,
    read: Reader,
    lasting: Collection[str],
) -> Change:
    """Only the keys that are in the changed files can have another winner."""
    new, old = ([one for one in some if one.key_columns] for some in (coming, going))
    receipts = [*new, *old, *steady]
    changed = keys_of(read, [*new, *old], rule)
    _require_keys(changed, new, rule, lasting)
    first_steady = len(new) + len(old)
    keys = with_rivals(changed, read, dict(enumerate(steady, first_steady)), rule)
    is_new, is_steady = pl.col(PLACE) < len(new), pl.col(PLACE) >= first_steady
    was, now = (winners(keys.filter(one), receipts, rule) for one in (~is_new, is_new | is_steady))
    showed, shows = was.filter(is_steady), now.filter(is_steady)
    lost = showed.join(shows, on=[PLACE, ROW], how="anti")
    gained = shows.join(showed, on=[PLACE, ROW], how="anti")
    losses, gains = rows_by_place(lost), rows_by_place(gained)
    recounted = {
        place: replace(
            receipts[place],
            rows=receipts[place].rows + len(gains.get(place, ())) - len(losses.get(place, ())),
        )
        for place in sorted({*losses, *gains})
    }
    moved = pl.concat([lost, gained])  # Rows that come back are deleted first, so that this can be repeated.
    owners = pl.DataFrame(
        [(one.of.flow, as_valid_text(one.file)) for one in receipts], [SOURCE_FLOW, SOURCE_FILE], orient="row"
    )
    after = {one.table_slot: one for one in (*coming, *steady)}
    change = _change(going, coming, _shares(new, changed, now.filter(is_new), rule), after, read)

    def rows() -> Iterator[tuple[Receipt, pl.DataFrame]]:
        yield from change.rows()
        for place, shown in gains.items():
            yield from _rows_of(recounted[place], shown, read)

    keys_out = owners[moved[PLACE]].hstack(moved.select(rule.key))
    return replace(change, keys_out=keys_out, rows=rows, receipts=[*change.receipts, *recounted.values()])


def _change(
    going: Sequence[Receipt],
    coming: Sequence[Receipt],
    shares: Mapping[str, _Share],
    after: Receipts,
    read: Reader,
) -> Change:
    """`shares` has each file in a table with a rule."""
    coming = [shares[one.file].receipt if one.file in shares else one for one in coming]
    shown = {file: share.rows for file, share in shares.items()}
    versions = {one.of.version for one in coming}
    reshapes = bool(coming) and any(old.of.version not in versions or not old.of.version for old in going)
    had, has = (_names_in(some) for some in (going, after.values()))
    return Change(
        remove=[*going, *coming],
        rows=lambda: (rows for one in coming for rows in _rows_of(one, shown.get(one.file), read)),
        receipts=coming,
        reshapes=reshapes,
        abandoned=frozenset(had - has if reshapes and has else ()),
    )


def _names_in(receipts: Iterable[Receipt]) -> set[str]:
    shapes = {(one.columns, one.casts): one for one in receipts}
    return {name.lower() for one in shapes.values() for name in one.column_names}


def _shares(
    receipts: Sequence[Receipt], keys: pl.DataFrame, winning: pl.DataFrame, rule: Rule
) -> dict[str, _Share]:
    by_place, ranges, shares = rows_by_place(winning), key_ranges(keys, rule), {}
    for place, one in enumerate(receipts):
        rows = by_place.get(place, pl.Series(dtype=pl.UInt32))
        shares[one.file] = _Share(replace(one, rows=len(rows), key_range=ranges.get(place, ())), rows)
    return shares


def _rows_of(
    receipt: Receipt, shown: pl.Series | None, read: Reader
) -> Iterator[tuple[Receipt, pl.DataFrame]]:
    return ((receipt, batch) for batch in shown_rows(read(receipt.of.result, None), receipt.casts, shown))


def _require_keys(
    keys: pl.DataFrame, receipts: Sequence[Receipt], rule: Rule, lasting: Collection[str]
) -> None:
    """The steps have checked the key of every result but those from before the table had this key."""
    for place, receipt in enumerate(receipts):
        own = keys.filter(pl.col(PLACE) == place).select(rule.key) if receipt.of.key in lasting else None
        if own is not None and (own.n_unique() < own.height or any(column.has_nulls() for column in own)):
            names = ", ".join(f'"{name}"' for name in rule.key)
            raise OutputPausedError(
                f"The key {names} is null or repeated in the rows that are kept of {receipt.file}, so the "
                f"table {receipt.name} cannot have that key. Choose another, or delete them with data-engine "
                "forget."
            )
