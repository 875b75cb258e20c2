"""What every destination does."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest

from data_engine.errors import UnavailableError
from data_engine.runtime.syncing.changes import change_between
from tests.support.places import EVERY, REMOTE, on


def numbers(*values):
    return pl.DataFrame({"n": pl.Series(values, dtype=pl.Int64)})


@on(EVERY)
def test_outputs_are_added_replaced_and_removed_with_their_receipts(place):
    assert place.receipts() == []
    a, b, empty = place.make("a", numbers(1, 2)), place.make("sub/b", numbers(3)), place.make("z", numbers())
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


@on(EVERY)
def test_applying_a_change_twice_gives_the_same_as_applying_it_once(place):
    def twice(*coming, remove=()):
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


@on(EVERY)
def test_file_names_are_never_taken_for_sql_or_patterns(place):
    names = ["it's", 'a"; DROP TABLE t; --', "a*", "ab", "[ab]", "100% $1 ?x=#", "a\\", "Ünï 名"]
    names = [name for name in names if "\\" not in name or place.kind != "parquet"]
    if place.address.url.startswith("smb"):  # A name that a share refuses is one file's fault.
        with pytest.raises(OSError, match="NAME_INVALID"):
            place.put("a*", numbers(1))
        names = [name for name in names if not set(name) & set('"*?')]
    place.sync(*(receipts := [place.make(name, numbers(n)) for n, name in enumerate(names)]))
    assert [one.of.key for one in place.receipts()] == sorted(names)
    assert [place.read([one])["n"].item() for one in receipts] == list(range(len(names)))
    place.sync(remove=receipts[::2])
    assert place.values("n") == list(range(1, len(names), 2))


@on(EVERY)
def test_writers_at_the_same_time_lose_nothing(place):
    def write(writer):
        for turn in range(2):
            frame = numbers(10 * writer + turn).with_columns(pl.lit(1).alias(f"own{writer}"))
            receipt = place.make(f"file{writer}", frame)
            place.apply(change_between({}, {"slot": receipt}, {"slot"}, lambda *_, rows=frame: rows, ()))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, [1, 2, 3]))
    assert place.values("n") == [11, 21, 31]
    assert [one.rows for one in place.receipts()] == [1, 1, 1]


@on([kind for kind in REMOTE if kind.values[0].startswith("parquet on")])
def test_a_large_object_is_read_in_ranges(place, monkeypatch):
    monkeypatch.setattr("data_engine.filesystems.folders.LARGE", 512)
    place.put("a", numbers(*range(1000)))
    assert sorted(place.values("n")) == list(range(1000))


@on(REMOTE)
def test_a_server_that_goes_away_in_mid_change_is_unavailable_until_it_is_back(place):
    old, cable = place.put("a", numbers(1)), place.server.cable
    change = place.change(new := place.make("a", numbers(2)))

    def rows_with_the_cable_cut():
        cable.cut()
        return change.rows()

    with pytest.raises(UnavailableError) as cut_short:
        place.apply(replace(change, rows=rows_with_the_cable_cut))
    errors = [cut_short.value]
    for call in (place.destination.probe, place.receipts, lambda: place.read([old])):
        with pytest.raises(UnavailableError) as raised:
            call()
        errors.append(raised.value)
    assert not [error for error in errors if "dummy" in str(error) or error.__cause__]

    cable.mend()
    place.destination.probe()
    assert place.values("n") == [1]
    place.apply(change)
    assert place.values("n") == [2]
    assert place.receipts() == [new]
