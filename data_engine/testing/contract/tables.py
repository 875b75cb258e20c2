"""What every destination that holds tables does."""

import random
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import polars as pl
import pytest

from data_engine.errors import DataError, LostResultError, OutputPausedError, TypeConflictError
from data_engine.model.receipts import Receipt
from data_engine.testing.contract.place import Place

TEXTS = ["", " a ", 'q"\\,\n\r{}', "\\.", "NULL", "\\N", "名", None]
MOMENTS = [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999), None]
STORED_EVERYWHERE = [
    pl.Series("bool", [True, False, None]),
    *(
        pl.Series(str(t), pl.select(pl.concat_list(t.min(), t.max(), None)).item(), t)
        for t in (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
    ),
    pl.Series("int128", [10**37, -1], pl.Int128),
    pl.Series("float16", [0.1, None], pl.Float16),
    pl.Series("float32", [0.1, 3.4e38, None], pl.Float32),
    pl.Series("float64", [0.1 + 0.2, 5e-324, -0.0, None]),
    pl.Series("decimal", [Decimal("1234567890123456789012345678.0123456789"), None], pl.Decimal(38, 10)),
    pl.Series("text", TEXTS),
    pl.Series("categorical", ["b", "a"], pl.Categorical),
    pl.Series("enum", ["b", None], pl.Enum(["b", "a"])),
    pl.Series("binary", [b"\0\xff\\", b"", None]),
    pl.Series("date", [date.min, date.max, None]),
    pl.Series("wall time", MOMENTS),
    pl.Series("milliseconds", [datetime(2026, 1, 2, 3, 4, 5, 6000)], pl.Datetime("ms")),
    pl.Series("instant", [datetime(2026, 3, 29, 1, 30, tzinfo=UTC)]).dt.convert_time_zone("Europe/Paris"),
    pl.Series("null", [None]),
]
STORED_OR_REFUSED = {
    "time": pl.Series([time(23, 59, 59, 999999), None]),
    "duration": pl.Series([timedelta(days=-400, microseconds=1), timedelta(days=99999, microseconds=1)]),
    "nanoseconds": pl.Series([1], dtype=pl.Datetime("ns")),
    "nanoseconds of a day": pl.Series([1]).cast(pl.Time),
    "short duration": pl.Series([1], dtype=pl.Duration("ns")),
    "huge": pl.Series([2**127 - 1], dtype=pl.Int128),
    "struct": pl.Series([{"a": 1, "b": ["x"]}, None]),
    "lists": pl.Series([[[1], [2, 3]]]),
    "nul": pl.Series(["a\0b"]),
    "object": pl.Series([object()], dtype=pl.Object),
    "é" * 32: pl.Series([1]),
    "two\nlines": pl.Series([1]),
    "xmin": pl.Series([1]),
    "not finite": pl.Series([float("nan"), float("inf"), float("-inf")]),
    "texts": pl.Series([TEXTS, [], None]),
    "binaries": pl.Series([[b'\\"', None]]),
    "array": pl.Series([[1, 2]], dtype=pl.Array(pl.UInt8, 2)),
}


def plain(column: pl.Series) -> list[Any]:
    """Values as Python compares them, with NaN equal to itself."""
    return ["nan" if value != value else value for value in column.to_list()]


class TableContract:
    seed, steps_for_each_rule = 4, 7
    """These shape the random history."""

    def test_every_type_comes_back_with_the_same_values(self, place: Place) -> None:
        rows = max(map(len, STORED_EVERYWHERE))
        frame = pl.DataFrame([one.extend_constant(None, rows - len(one)) for one in STORED_EVERYWHERE])
        place.put("a", frame.with_row_index())
        stored = place.read().sort("index")
        assert {one.name: plain(stored[one.name]) for one in frame} == {one.name: plain(one) for one in frame}

    def test_other_types_and_names_are_stored_exactly_or_refused_by_name(self, place: Place) -> None:
        refused = set()
        for name, column in STORED_OR_REFUSED.items():
            try:
                stored = place.read([place.put(name, column.alias(name).to_frame())])[name]
            except DataError as error:
                assert f'"{name}"' in str(error)
                refused.add(name)
            else:
                assert stored.cast(column.dtype).equals(column), name
        assert refused == place.refuses

    def test_column_names_are_kept_as_they_are(self, place: Place) -> None:
        names = [
            "Net Amount",
            "a.b",
            'q"x',
            "100%s",
            "$1",
            "?",
            "select",
            "a :b",
            "é(;=)",
            "c0",
            "k0",
            "place",
        ]
        frame = pl.DataFrame({name: [n] for n, name in enumerate(names)})
        for file in "ab":
            place.put(file, frame, key=names[:6], order_by=names[6:])
        assert place.read().drop("source_file", "source_flow").equals(frame)
        place.put(
            "b", frame.with_columns(pl.lit(1).alias("Margin % :new")), key=names[:6], order_by=names[6:]
        )
        assert place.values("Margin % :new") == [1]
        for bad in ({"a": [1], "A": [2]}, {"Source_File": [1]}, {"": [1]}):
            with pytest.raises(DataError, match="Rename"):
                place.put("c", pl.DataFrame(bad))

    def test_a_column_widens_if_every_value_survives_and_otherwise_nothing_changes(
        self, place: Place
    ) -> None:
        money = pl.Series([Decimal("0.10")], dtype=pl.Decimal(4, 2))
        place.put("a", pl.DataFrame({"n": [1], "at": [date(2026, 1, 1)], "big": [2**53 + 1], "money": money}))
        place.put("b", pl.DataFrame({"n": [0.5], "at": [datetime(2026, 1, 1, 12)], "money": [0.1 + 0.2]}))
        rows = [(0.5, datetime(2026, 1, 1, 12), None, 0.1 + 0.2), (1.0, datetime(2026, 1, 1), 2**53 + 1, 0.1)]
        assert place.values("n", "at", "big", "money") == rows
        receipts = place.receipts()
        for misfit in ({"big": [0.5]}, {"n": ["x"]}):
            with pytest.raises(TypeConflictError, match=f'"{min(misfit)}"'):
                place.sync(
                    place.make("c", pl.DataFrame({"extra": [1]})), place.make("b", pl.DataFrame(misfit))
                )
        assert place.values("n", "at", "big", "money") == rows
        assert place.receipts() == receipts and "extra" not in place.read().schema

    def test_new_code_drops_and_retypes_columns_once_no_row_needs_them(self, place: Place) -> None:
        place.sync(*(place.make(file, pl.DataFrame({"n": [1.0], "old": [1]})) for file in "ab"))
        place.put("a", pl.DataFrame({"n": [2]}), version="2")
        assert "old" in place.read().schema
        place.sync(*(place.make(file, pl.DataFrame({"n": [3]}), version="3") for file in "ab"))
        assert dict(place.read().schema) == {
            "n": pl.Int64,
            "source_file": pl.String,
            "source_flow": pl.String,
        }

    def test_files_whose_columns_differ_share_a_table(self, place: Place) -> None:
        place.put("a", pl.DataFrame({"n": [1], "only_a": ["x"], "late": [None]}))
        place.put("b", pl.DataFrame({"N": [2.5], "late": [True]}))
        assert place.values("n", "only_a", "late") == [(1.0, "x", None), (2.5, None, True)]

    def test_a_change_that_ends_badly_shows_nothing(self, place: Place) -> None:
        old = place.put("a", pl.DataFrame({"n": [1]}))
        change = place.change(place.make("b", pl.DataFrame({"n": [2]})), remove=[old])

        def rows_that_run_out() -> Iterator[tuple[Receipt, pl.DataFrame]]:
            yield from change.rows()
            raise LostResultError("The store lacks a result.")

        with pytest.raises(LostResultError):
            place.apply(replace(change, rows=rows_that_run_out))
        assert place.receipts() == [old]
        assert place.values("n") == [1]

    def test_a_batch_replaces_every_row_and_column(self, place: Place) -> None:
        files = [place.put(file, pl.DataFrame({"n": [1]}), key=["n"]) for file in "ab"]
        place.sync(batch := place.make("", pl.DataFrame({"m": ["x", "y"]})), remove=files)
        assert place.receipts() == [batch]
        assert place.read().sort("m").to_dict(as_series=False) == {"m": ["x", "y"]}
        place.delete_by_hand("m", "x")
        assert place.receipts() == [replace(batch, is_intact=False)]
        place.sync(remove=[batch])
        assert place.receipts() == [] and place.read([batch]).is_empty()

    def test_a_batch_with_no_columns_leaves_an_empty_table_and_its_receipt(self, place: Place) -> None:
        for _ in range(2):
            empty = place.put("", pl.DataFrame())
            assert place.receipts() == [empty] and place.read().is_empty()
            place.put("", pl.DataFrame({"n": [1]}))
            assert place.read().to_dict(as_series=False) == {"n": [1]}
        place.put("", pl.DataFrame(), version="2")
        assert place.read().columns == ["n"]

    def test_flows_share_a_table_unless_one_is_a_batch(self, place: Place) -> None:
        mine = place.put("a", pl.DataFrame({"n": [1]}))
        theirs = place.put("a", pl.DataFrame({"n": [2]}), flow="ws/other")
        assert place.read([mine])["n"].to_list() == [1]
        place.sync(remove=[theirs])
        with pytest.raises(DataError, match="rows that this flow did not write"):
            place.put("", pl.DataFrame({"n": [2]}), flow="ws/other")
        assert place.receipts() == [mine] and place.values("n") == [1]

    def test_rows_deleted_by_hand_are_missed_and_what_they_hid_comes_back(self, place: Place) -> None:
        def counts() -> list[tuple[int, bool]]:
            return [(one.rows, one.is_intact) for one in place.receipts()]

        place.put("a", pl.DataFrame({"id": [1, 2], "n": [1, 2]}), key=["id"])
        winner = place.put("b", pl.DataFrame({"id": [1, 2], "n": [3, 4]}), key=["id"])
        assert counts() == [(0, True), (2, True)]
        place.delete_by_hand("n", 3)
        assert counts() == [(0, True), (2, False)]
        place.sync(place.make("c", pl.DataFrame({"id": [9], "n": [9]}), key=["id"]), remove=[winner])
        assert counts() == [(2, True), (1, True)]
        assert place.values("n") == [1, 2, 9]

    def test_a_later_file_hides_the_range_that_it_covers_until_it_goes(self, place: Place) -> None:
        def put(file: str, *days: int) -> Receipt:
            return place.put(file, pl.DataFrame({"day": days, "of": file}), replace_by=["day"])

        put("a", 1, 2, 3, 4)
        later = put("b", 2, 3)
        assert place.values("day", "of") == [(1, "a"), (2, "b"), (3, "b"), (4, "a")]
        assert [(one.rows, one.is_intact) for one in place.receipts()] == [(2, True), (2, True)]
        place.sync(remove=[later])
        assert place.values("of") == ["a"] * 4

    def test_a_key_that_widens_still_finds_its_rows(self, place: Place) -> None:
        place.put("a", pl.DataFrame({"id": [1, 2], "m": [7, 8]}), key=["id"])
        winner = place.put("b", pl.DataFrame({"id": [1]}), key=["id"])
        place.put("c", pl.DataFrame({"ID": [2.0, 2.5], "m": [0.25, 0.5]}), key=["id"])
        place.sync(remove=[winner])
        assert place.values("id", "m") == [(1, 7), (2, 0.25), (2.5, 0.5)]

    def test_a_key_may_have_any_plain_type(self, place: Place) -> None:
        keys = [one.head(1) for one in STORED_EVERYWHERE if one.name != "null"]
        keys += [pl.Series("quotes", TEXTS[2:3])]
        keys += [
            STORED_OR_REFUSED[name].head(1).alias(name)
            for name in ("time", "duration", "not finite")
            if name not in place.refuses
        ]
        key = [one.name for one in keys]
        place.put("a", pl.DataFrame(keys).with_columns(n=1), key=key)
        winner = place.put("b", pl.DataFrame(keys).with_columns(n=2), key=key)
        assert place.values("n") == [2]
        place.sync(remove=[winner])
        assert place.values("n") == [1]

    def test_new_code_may_give_the_key_another_type(self, place: Place) -> None:
        place.put("a", pl.DataFrame({"id": [1]}), key=["id"])
        place.put("empty", pl.DataFrame(schema={"id": pl.Int64}), key=["id"])
        place.put("a", pl.DataFrame({"id": ["A1"]}), key=["id"], version="2")
        assert place.values("id") == ["A1"]

    def test_rows_that_lost_come_back_when_the_key_is_dropped_a_file_at_a_time(self, place: Place) -> None:
        frames = {"a": pl.DataFrame({"id": [1], "n": [1]}), "b": pl.DataFrame({"id": [1], "n": [2]})}
        place.sync(*(place.make(file, frame, key=["id"]) for file, frame in frames.items()))
        for file, frame in frames.items():
            place.put(file, frame)
        assert place.values("n") == [1, 2]

    def test_rows_from_before_the_key_are_never_merged_on_a_guess(self, place: Place) -> None:
        place.put("a", old := pl.DataFrame({"id": [1, 1, None], "n": [1, 2, 3]}))
        keyed = (
            place.make("a", old, key=["id"]),
            place.make("b", pl.DataFrame({"id": [2], "n": [4]}), key=["id"]),
        )
        with pytest.raises(OutputPausedError, match="kept of a,"):
            place.sync(*keyed, lasting=["a"])
        place.sync(*keyed)
        assert place.values("n") == [1, 2, 3, 4]

    def test_a_keyed_table_shows_the_right_rows_after_any_history_with_each_change_repeated(
        self, place: Place
    ) -> None:
        chance, steps = random.Random(self.seed), self.steps_for_each_rule
        files: dict[str, list[tuple[Any, ...]]] = {}
        rules = [(["id", "part"], ["at"]), (["id", "part"], []), ([], []), (["id"], ["at"])]
        schema = {"id": pl.Int64, "part": pl.String, "at": pl.String, "of": pl.String}
        for step in range(4 * steps):
            key, order_by = rules[step // steps]
            *names, going = chance.sample("abcdeB", 1 + chance.choice([0, 1, 2]) if step % steps else 2)
            for name in names:
                ids = chance.sample(range(5), chance.randint(0, 4))
                files[name] = [(n, chance.choice("xy"), chance.choice([None, "a", "B"]), name) for n in ids]
            files.pop(going, None)
            coming = [
                place.make(name, pl.DataFrame(files[name], schema, orient="row"), key=key, order_by=order_by)
                for name in (names if step % steps else files)  # A new rule changes every receipt.
            ]
            change = place.change(*coming, remove=[place.make(going, pl.DataFrame())])

            rows = [row for name in sorted(files) for row in files[name]]
            worst_first = sorted(rows, key=lambda row: row[2] or "") if order_by else rows
            shown = {row[: len(key)]: row for row in worst_first}.values() if key else rows
            counts = {name: (sum(row[-1] == name for row in shown), True) for name in files}
            for _ in range(2):
                place.apply(change)
                assert place.values(*schema) == sorted(shown, key=repr), step
                assert {one.file: (one.rows, one.is_intact) for one in place.receipts()} == counts, step
