from datetime import date, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from data_engine import helpers
from data_engine.helpers import networkdays, propagate_value, visit_counter, workday
from data_engine.storage import unit_hooks

FRIDAY, SATURDAY, MONDAY = date(2026, 1, 2), date(2026, 1, 3), date(2026, 1, 5)
DAYS = st.dates(date(1969, 12, 10), date(1970, 1, 25))
MASKS = st.tuples(*[st.booleans()] * 7)


def value(expression):
    return pl.select(expression).item()


@seed(4)
@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(DAYS, DAYS), min_size=1), MASKS, st.lists(DAYS, max_size=25), st.booleans())
@example([(FRIDAY, MONDAY)], (False,) * 7, [], True)
def test_networkdays_agrees_with_counting_day_by_day(spans, mask, holidays, count_first_day):
    def count(start, end):
        days = [min(start, end) + timedelta(step) for step in range(abs((end - start).days) + 1)]
        total = sum(
            (mask[day.weekday()] and day not in holidays) or (count_first_day and day == start)
            for day in days
        )
        return total if start <= end else -total

    frame = pl.DataFrame(spans, schema=["start", "end"], orient="row")
    result = frame.select(
        networkdays("start", "end", holidays=holidays, mask=mask, count_first_day=count_first_day)
    )
    assert result.dtypes == [pl.Int64]
    assert result.to_series().to_list() == [count(*span) for span in spans]


@seed(4)
@settings(max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.tuples(DAYS, st.integers(-12, 12)), min_size=1),
    MASKS.filter(any),
    st.lists(DAYS, max_size=25),
    st.booleans(),
)
def test_workday_agrees_with_walking_day_by_day(moves, mask, holidays, count_first_day):
    def is_open(day):
        return mask[day.weekday()] and day not in holidays

    def walk(day, days):
        left = max(abs(days) - 1, 0) if count_first_day else abs(days) or int(not is_open(day))
        while left:
            day += timedelta(-1 if days < 0 else 1)
            left -= is_open(day)
        return day

    frame = pl.DataFrame(moves, schema=["start", "days"], orient="row")
    result = frame.select(
        workday("start", "days", holidays=holidays, mask=mask, count_first_day=count_first_day)
    )
    assert result.to_series().to_list() == [walk(*move) for move in moves]


def test_zero_days_from_a_day_off_is_the_next_business_day_unless_it_counts():
    assert value(workday(SATURDAY, 0)) == MONDAY
    assert {value(workday(SATURDAY, days, count_first_day=True)) for days in (-1, 0, 1)} == {SATURDAY}


def test_datetimes_are_taken_by_their_own_day():
    early_monday = datetime(2026, 1, 5, 0, 30, tzinfo=ZoneInfo("Asia/Tokyo"))
    frame = pl.LazyFrame({"end": [early_monday], "days": [1]})
    result = frame.select(
        a=networkdays(datetime(2026, 1, 2, 23), pl.col("end")), b=workday(early_monday, "days")
    )
    assert result.collect().rows() == [(2, date(2026, 1, 6))]


def test_a_fixed_start_meets_a_column_of_days():
    frame = pl.DataFrame({"days": [0, 1, -1]})
    assert frame.select(workday(SATURDAY, "days")).to_series().to_list() == [MONDAY, MONDAY, FRIDAY]


@pytest.mark.parametrize("holiday", [FRIDAY, datetime(2026, 1, 2, 9), "2026-01-02"])
def test_holidays_may_be_dates_datetimes_or_iso_strings(holiday):
    assert value(networkdays(FRIDAY, MONDAY, holidays=[holiday])) == 1


@pytest.mark.parametrize("count_first_day", [False, True])
def test_null_in_gives_null_out(count_first_day):
    frame = pl.DataFrame({"a": [None, FRIDAY], "b": [MONDAY, None], "days": [1, None], "void": [None, None]})
    result = frame.select(
        span=networkdays("a", "b", count_first_day=count_first_day),
        due=workday("a", "days", count_first_day=count_first_day),
        untyped=networkdays("void", "b", count_first_day=count_first_day),
        untyped_days=workday("b", "void", count_first_day=count_first_day),
    )
    assert result.rows() == [(None,) * 4] * 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: networkdays("a", "b", mask=[True] * 5), ValueError, "seven"),
        (lambda: networkdays("a", "b", mask=[1] * 7), TypeError, "True and False"),
        (lambda: networkdays("a", "b", holidays=["25/12/2026"]), ValueError, "ISO"),
        (lambda: networkdays("a", "b", holidays=[1]), TypeError, "holiday"),
        (lambda: networkdays(1, "b"), TypeError, "start"),
        (lambda: workday("a", 1.5), TypeError, "days"),
        (lambda: workday("a", 1, mask=[False] * 7), ValueError, "no business day"),
        (lambda: propagate_value("a", over="g", sort_by="t", which="middle"), ValueError, "which"),
        (lambda: propagate_value("a", over=[], sort_by="t"), ValueError, "over"),
        (lambda: visit_counter("a", over="g", sort_by="t", descending=[True] * 2), ValueError, "descending"),
    ],
)
def test_bad_arguments_are_refused_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call()


EVENTS = pl.DataFrame(
    {
        "claim": [1, 2, 1, 1, 1, 1],
        "at": [3, 1, 5, 1, 4, 2],
        "who": ["c", "z", None, "a", "d", "b"],
        "done": [False, None, False, False, True, True],
    }
)


@pytest.mark.parametrize(
    ("options", "first_claim", "second_claim"),
    [
        ({}, "d", "z"),
        ({"ignore_nulls": False}, None, "z"),
        ({"descending": True}, "a", "z"),
        ({"which": "first", "where": pl.col("done")}, "b", None),
        ({"which": "before_first", "where": pl.col("done")}, "a", None),
        ({"which": "after_first", "where": pl.col("done")}, "c", None),
        ({"which": "before_last", "where": pl.col("done")}, "c", None),
        ({"which": "after_last", "where": pl.col("at") < 3}, "c", None),
        ({"which": "before_first"}, None, None),
    ],
)
def test_one_rows_value_reaches_every_row_of_its_group(options, first_claim, second_claim):
    result = EVENTS.lazy().select(propagate_value("who", over="claim", sort_by="at", **options)).collect()
    assert result["who"].to_list() == [first_claim, second_claim, *[first_claim] * 4]


def test_the_presets_choose_an_end_and_nulls_sort_first_unless_asked():
    frame = pl.DataFrame({"g": [None] * 3, "at": [2, None, 1], "x": ["b", "?", "a"]})
    result = frame.select(
        first=helpers.propagate_first_value("x", over="g", sort_by="at"),
        last=helpers.propagate_last_value("x", over=["g"], sort_by=[pl.col("at")], nulls_last=True),
        tied=helpers.propagate_last_value("x", over="g", sort_by="g"),
    )
    assert result.row(0) == ("?", "?", "a")


@seed(4)
@settings(max_examples=50, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 5), st.sampled_from(["a", "b", None]))),
    st.booleans(),
)
@example([(0, at, queue) for at, queue in enumerate("aabba")], False)
def test_visits_are_counted_per_value_and_come_back_in_row_order(rows, descending):
    expected, previous, visits = {}, {}, {}
    for place, (group, _, queue) in sorted(enumerate(rows), key=lambda row: row[1][1], reverse=descending):
        visits[group, queue] = visits.get((group, queue), 0) + (previous.get(group, "") != queue)
        expected[place], previous[group] = visits[group, queue], queue
    frame = pl.DataFrame(rows, schema={"g": pl.Int8, "at": pl.Int8, "queue": pl.String}, orient="row")
    result = frame.select(visit_counter("queue", over="g", sort_by="at", descending=descending))
    assert result.to_series().to_list() == [expected[place] for place in range(len(rows))]


def test_null_columns_are_removed_and_lazy_stays_lazy():
    frame = pl.DataFrame({"a": [None, 1], "b": [None, None], "^c$": ["", None]})
    assert helpers.remove_null_columns(frame).columns == ["a", "^c$"]
    assert helpers.remove_null_columns(frame.lazy()).collect().columns == ["a", "^c$"]
    assert helpers.remove_null_columns(frame.select("b")).columns == []


WRITERS = [
    (helpers.write_parquet_atomic, pl.read_parquet),
    (helpers.sink_parquet_atomic, pl.read_parquet),
    (helpers.write_excel_atomic, pl.read_excel),
]


@pytest.mark.parametrize(("write", "read"), WRITERS)
def test_a_writer_makes_parents_and_a_failure_leaves_the_old_file(tmp_path, monkeypatch, write, read):
    monkeypatch.chdir(tmp_path)
    write(pl.DataFrame({"a": [1]}), "new/out")
    path = write(pl.LazyFrame({"a": [2]}), "new/out")
    assert path == tmp_path.resolve() / "new" / "out"
    with pytest.raises(pl.exceptions.InvalidOperationError):
        write(pl.LazyFrame({"a": ["x"]}).cast(pl.Int64), path)
    with pytest.raises(TypeError, match="no_such_option"):
        write(pl.DataFrame({"a": [3]}), path, no_such_option=1)
    assert read(path.read_bytes()).rows() == [(2,)]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "write", [*(write for write, _ in WRITERS), lambda frame, path: frame.de.compose_excel(path)]
)
def test_a_unit_can_lead_a_writer_to_a_scratch_file(tmp_path, write):
    token = unit_hooks.active_unit.set(SimpleNamespace(output_path=lambda path: path.with_name("scratch")))
    try:
        written = write(pl.DataFrame({"a": [1]}), tmp_path / "real")
    finally:
        unit_hooks.active_unit.reset(token)
    assert list(tmp_path.iterdir()) == [written] == [tmp_path / "scratch"]


def test_options_that_would_not_write_one_file_are_refused(tmp_path):
    with pytest.raises(ValueError, match="lazy=True"):
        helpers.sink_parquet_atomic(pl.LazyFrame({"a": [1]}), tmp_path / "out", lazy=True)
    with pytest.raises(ValueError, match="partitioned"):
        helpers.write_parquet_atomic(pl.DataFrame({"a": [1]}), tmp_path / "out", partition_by="a")
