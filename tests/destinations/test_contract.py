"""What every destination does."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest

from data_engine.errors import UnavailableError
from tests.support.places import EVERY, REMOTE, on


def numbers(*values):
    return pl.DataFrame({"n": pl.Series(values, dtype=pl.Int64)})


@on(EVERY)
def test_outputs_are_added_replaced_and_removed_with_their_receipts(place):
    assert place.receipts() == []
    a, b, empty = place.publish(
        place.stage("a", numbers(1, 2)), place.stage("sub/b", numbers(3)), place.stage("z", numbers())
    )
    assert place.receipts([a, b, empty]) == [a, b, empty]
    assert [one.rows for one in place.receipts()] == [2, 1, 0]
    before = place.destination.read([a, b], place.folder / "copies")

    change = place.stage("a", numbers(4))
    for _ in range(2):
        [new] = place.publish(change, remove=[b, empty])
        assert place.receipts([new]) == [new]
        assert place.values("n") == [4]
    assert not new.made_alike(a)
    assert sorted(before.collect()["n"]) == [1, 2, 3]

    place.publish(remove=[new])
    assert place.receipts([new]) == []


@on(EVERY)
def test_a_change_shows_only_once_its_block_has_ended_well(place):
    old = place.put("a", numbers(1))
    with pytest.raises(ZeroDivisionError), place.destination.publish([place.stage("b", numbers(2))], [old]):
        raise ZeroDivisionError
    assert place.receipts([old]) == [old]
    assert place.values("n") == [1]


@on(EVERY)
def test_file_names_are_never_taken_for_sql_or_patterns(place):
    names = ["it's", 'a"; DROP TABLE t; --', "a*", "ab", "[ab]", "100% $1 ?x=#", "a\\", "Ünï 名"]
    names = [name for name in names if "\\" not in name or place.kind != "parquet"]
    if place.address.url.startswith("smb"):  # A name that a share refuses is one file's fault.
        with pytest.raises(OSError, match="NAME_INVALID"):
            place.put("a*", numbers(1))
        names = [name for name in names if not set(name) & set('"*?')]
    receipts = place.publish(*(place.stage(name, numbers(n)) for n, name in enumerate(names)))
    assert sorted(one.key for one in place.receipts(receipts)) == sorted(names)
    assert [place.read([one])["n"].item() for one in receipts] == list(range(len(names)))
    place.publish(remove=receipts[::2])
    assert place.values("n") == list(range(1, len(names), 2))


@on(EVERY)
def test_files_whose_columns_differ_are_read_as_one_frame(place):
    place.put("a", pl.DataFrame({"n": [1], "only_a": ["x"], "late": [None]}))
    place.put("b", pl.DataFrame({"N": [2.5], "late": [True]}))
    assert place.values("n", "only_a", "late") == [(1.0, "x", None), (2.5, None, True)]


@on(EVERY)
def test_writers_at_the_same_time_lose_nothing(place):
    def write(writer):
        for turn in range(2):
            frame = numbers(10 * writer + turn).with_columns(pl.lit(1).alias(f"own{writer}"))
            place.put(f"file{writer}", frame)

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
    change = place.stage("a", numbers(2))
    with pytest.raises(UnavailableError) as cut_short, place.destination.publish([change], []):
        cable.cut()
    errors = [cut_short.value]
    for call in (place.destination.probe, place.receipts, lambda: place.read([old])):
        with pytest.raises(UnavailableError) as raised:
            call()
        errors.append(raised.value)
    assert not [error for error in errors if "dummy" in str(error) or error.__cause__]

    cable.mend()
    place.destination.probe()
    assert place.values("n") == [1]
    [new] = place.publish(change)
    assert place.values("n") == [2]
    assert [replace(one, signature="") for one in place.receipts([new])] == [change.receipt]
