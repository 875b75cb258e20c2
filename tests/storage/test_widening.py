from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

from data_engine.errors import DataError
from data_engine.storage.widening import combine


def stack(*columns):
    return combine({f"{place}.csv": pl.DataFrame({"x": column}) for place, column in enumerate(columns)})["x"]


def test_no_frames_give_an_empty_frame():
    assert combine({}).shape == (0, 0)


def test_columns_are_matched_by_name_whatever_the_case_and_order():
    frames = {
        "jan": pl.DataFrame({"Amount": [1], "id": ["a"]}),
        "feb": pl.DataFrame({"note": ["late"], "amount": [2]}),
    }
    assert combine(frames).to_dict(as_series=False) == {
        "Amount": [1, 2],
        "id": ["a", None],
        "note": [None, "late"],
    }


def test_names_that_one_frame_tells_apart_stay_apart():
    frames = {"jan": pl.DataFrame({"a": [1], "A": [2]}), "feb": pl.DataFrame({"A": [3]})}
    assert combine(frames).rows() == [(1, 2), (None, 3)]


@pytest.mark.parametrize(
    ("first", "second", "dtype", "values"),
    [
        ([10], [10.49], pl.Float64, [10, 10.49]),
        (pl.Series([-1], dtype=pl.Int8), pl.Series([255], dtype=pl.UInt8), pl.Int16, [-1, 255]),
        ([-1], pl.Series([2**64 - 1], dtype=pl.UInt64), pl.Decimal(38, 0), [-1, 2**64 - 1]),
        ([2**60], [Decimal("0.5")], pl.Decimal(38, 1), [2**60, Decimal("0.5")]),
        ([Decimal("1.5")], [Decimal("1.25")], pl.Decimal(38, 2), [Decimal("1.5"), Decimal("1.25")]),
        ([Decimal("1.25")], [0.1], pl.Decimal(38, 2), [Decimal("1.25"), Decimal("0.1")]),
        (
            [date(2026, 1, 2)],
            [datetime(2026, 1, 2, 3)],
            pl.Datetime("us"),
            [datetime(2026, 1, 2), datetime(2026, 1, 2, 3)],
        ),
        (
            [date(9999, 12, 31)],
            pl.Series([datetime(2026, 1, 2)], dtype=pl.Datetime("ns")),
            pl.Datetime("us"),
            [datetime(9999, 12, 31), datetime(2026, 1, 2)],
        ),
        (
            pl.Series([timedelta(1)], dtype=pl.Duration("ms")),
            [timedelta(microseconds=1)],
            pl.Duration("us"),
            [timedelta(1), timedelta(microseconds=1)],
        ),
        (pl.Series([None], dtype=pl.String), [1], pl.Int64, [None, 1]),
        (pl.Series([], dtype=pl.String), [1], pl.Int64, [1]),
        ([None], pl.Series([None], dtype=pl.Date), pl.Date, [None, None]),
        (pl.Series(["a"], dtype=pl.Categorical), ["b"], pl.String, ["a", "b"]),
        ([Decimal("0.25")], pl.Series([0.8], dtype=pl.Float32), pl.Float64, [0.25, 0.800000011920929]),
        ([[]], [[1]], pl.List(pl.Int64), [[], [1]]),
        ([{"a": 1}], [{"a": 0.5}], pl.Struct({"a": pl.Float64}), [{"a": 1}, {"a": 0.5}]),
    ],
)
def test_a_column_widens_when_every_value_survives(first, second, dtype, values):
    forward, backward = stack(first, second), stack(second, first)
    assert (forward.dtype, forward.to_list()) == (dtype, values)
    assert (backward.dtype, backward.to_list()) == (dtype, values[::-1])


def test_different_time_zones_meet_in_utc():
    noon = pl.Series([datetime(2026, 1, 1, 12)])
    result = stack(noon.dt.replace_time_zone("Asia/Tokyo"), noon.dt.replace_time_zone("Europe/Paris"))
    assert result.dtype == pl.Datetime("us", "UTC")
    assert result.to_list() == [datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in (3, 11)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([7], ["007"]),
        ([True], [1]),
        ([2**53 + 1], [0.5]),
        ([2**63 - 1], [0.5]),
        ([[2**53 + 1]], [[0.5]]),
        ([Decimal("0.12345678901234567890")], [float("nan")]),
        ([datetime(2026, 1, 1)], [datetime(2026, 1, 1, tzinfo=UTC)]),
        ([date(9999, 12, 31)], pl.Series([1], dtype=pl.Datetime("ns"))),
        ([{"a": 1}], [{"b": 1}]),
    ],
)
def test_a_conflict_names_both_files_the_column_and_the_types(first, second):
    with pytest.raises(DataError) as caught:
        stack(first, second)
    expected = f'"x" is {pl.Series(first).dtype} in 0.csv but {pl.Series(second).dtype} in 1.csv'
    assert expected in str(caught.value)


def test_a_conflict_blames_the_file_that_holds_the_value():
    with pytest.raises(DataError, match=r"Int64 in 1\.csv but Float64 in 2\.csv"):
        stack([1], [2**53 + 1], [0.5])
