"""What every destination does."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import polars as pl

from data_engine.model.receipts import Receipt
from data_engine.runtime.syncing.changes import change_between
from data_engine.testing.contract.place import Place


def numbers(*values: int) -> pl.DataFrame:
    return pl.DataFrame({"n": pl.Series(values, dtype=pl.Int64)})


def _given(frame: pl.DataFrame, *_: object) -> pl.DataFrame:
    return frame


class DestinationContract:
    def test_outputs_are_added_replaced_and_removed_with_their_receipts(self, place: Place) -> None:
        assert place.receipts() == []
        a, b, empty = (
            place.make("a", numbers(1, 2)),
            place.make("sub/b", numbers(3)),
            place.make("z", numbers()),
        )
        place.sync(a, b, empty)
        assert place.receipts() == [a, b, empty]
        assert [one.rows for one in place.receipts()] == [2, 1, 0]
        before = place.destination.rows(place.output, [a, b])

        place.sync(new := place.make("a", numbers(4)), remove=[b, empty])
        assert place.receipts() == [new]
        assert place.values("n") == [4]
        assert sorted(before.collect()["n"]) == [1, 2, 3]

        place.sync(remove=[new])
        assert place.receipts() == []

    def test_applying_a_change_twice_gives_the_same_as_applying_it_once(self, place: Place) -> None:
        def twice(*coming: Receipt, remove: Sequence[Receipt] = ()) -> list[Any]:
            change, states = place.change(*coming, remove=remove), []
            for _ in range(2):
                place.apply(change)
                states.append((place.receipts(), place.values("n")))
            assert states[0] == states[1] and all(one.is_intact for one in place.receipts())
            return states[1][1]

        a, b = place.make("a", numbers(1, 2)), place.make("b", numbers(3))
        assert twice(a, b) == [1, 2, 3]
        assert twice(a := place.make("a", numbers(4)), remove=[b]) == [4]
        assert twice(batch := place.make("", numbers(5)), remove=[a]) == [5]
        assert twice(place.make("", numbers(6))) == [6]
        assert twice(remove=[batch]) == []

    def test_file_names_are_never_taken_for_sql_or_patterns(self, place: Place) -> None:
        names = ["it's", 'a"; DROP TABLE t; --', "a*", "ab", "[ab]", "100% $1 ?x=#", "a\\", "Ünï 名"]
        names += [] if place.output.is_folder else ["AB", "ab "]  # A database may take these for "ab".
        names = [name for name in names if not set(name) & set(place.not_in_names)]
        place.sync(*(receipts := [place.make(name, numbers(n)) for n, name in enumerate(names)]))
        assert [one.of.key for one in place.receipts()] == sorted(names)
        assert [place.read([one])["n"].item() for one in receipts] == list(range(len(names)))
        place.sync(remove=receipts[::2])
        assert place.values("n") == list(range(1, len(names), 2))

    def test_writers_at_the_same_time_lose_nothing(self, place: Place) -> None:
        def write(writer: int) -> None:
            for turn in range(2):
                frame = numbers(10 * writer + turn).with_columns(pl.lit(1).alias(f"own{writer}"))
                receipt = place.make(f"file{writer}", frame)
                place.apply(change_between({}, {"slot": receipt}, {"slot"}, partial(_given, frame), ()))

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(write, [1, 2, 3]))
        assert place.values("n") == [11, 21, 31]
        assert [one.rows for one in place.receipts()] == [1, 1, 1]
