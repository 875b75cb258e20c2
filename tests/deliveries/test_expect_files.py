"""`expect_files`: what is missing is late."""

import os
import random
import time
from datetime import date, datetime, timedelta

import pytest

from data_engine import FlowValidationError
from data_engine.model.expected_files import ExpectedFiles
from data_engine.model.pattern import FilePattern
from data_engine.planning.lateness import MOST_LATE_FILES_LISTED, Arrival, Lateness
from tests.support.shown import check

MONTHLY, DAILY = "Sales_{branch}_{month:%Y-%m}*.csv", "bank_{day:%Y-%m-%d}.csv"
BRANCHES = {"branch": ["North", "South"]}


def lateness(
    names, now, *, text=MONTHLY, every="month", within="3d", each=BRANCHES, near=(), failed=(), **calendar
):
    pattern = FilePattern.parse(text)
    deliveries = [
        Arrival(name, pattern.match(name), date.min, "failed" if name in failed else "loaded")
        for name in names
    ]
    return Lateness(
        ExpectedFiles.of(every, within, each, **calendar),
        pattern,
        deliveries,
        near,
        datetime.fromisoformat(now),
    )


def late(*arguments, **options):
    return {one.key: one.reason for one in lateness(*arguments, **options).listed()}


def test_a_file_is_late_from_the_moment_that_its_time_is_up():
    names = ["Sales_north_2025-12 (2).csv"]
    assert late(names, "2026-01-03 23:59") == {}
    assert late(names, "2026-01-04 00:00") == {"Sales_South_2025-12*.csv": "was due by the end of 2026-01-03"}
    assert late([], "2026-01-04") == {}


@pytest.mark.parametrize(
    ("every", "now", "expected"),
    [
        ("day", "2026-03-09 09:00", ["bank_2026-03-08.csv", "bank_2026-03-07.csv", "bank_2026-03-06.csv"]),
        ("weekday", "2026-03-09 08:59", []),
        ("weekday", "2026-03-09 09:00", ["bank_2026-03-06.csv"]),
        ("weekday", "2026-03-10 08:59", ["bank_2026-03-06.csv"]),
        ("weekday", "2026-03-10 09:00", ["bank_2026-03-09.csv", "bank_2026-03-06.csv"]),
        ("week", "2026-03-16 08:59", []),
        ("week", "2026-03-16 09:00", ["bank_*.csv for the week of 2026-03-09"]),
        ("month", "2026-05-01 09:00", ["bank_*.csv for 2026-04"]),
    ],
)
def test_periods_after_a_file_of_thursday_the_fifth(every, now, expected):
    found = lateness(["bank_2026-03-05.csv"], now, text=DAILY, every=every, within="9h", each=None)
    assert [found.name_of(slot) for slot in found.overdue()] == expected


@pytest.mark.parametrize(
    ("within", "due", "said"),
    [
        ("9h", "2026-04-07 09:00", "2026-04-07 09:00"),
        ("1d", "2026-04-08", "the end of 2026-04-07"),
        ("33h", "2026-04-08 09:00", "2026-04-08 09:00"),
    ],
)
def test_the_time_for_a_weekdays_file_runs_only_on_working_days(within, due, said):
    options = {"text": DAILY, "every": "weekday", "within": within, "each": None, "holidays": "GB-ENG"}
    just_before = str(datetime.fromisoformat(due) - timedelta(seconds=1))
    assert late(["bank_2026-04-01.csv"], just_before, **options) == {}
    assert late(["bank_2026-04-01.csv"], due, **options) == {"bank_2026-04-02.csv": f"was due by {said}"}


def test_no_statement_is_due_for_a_holiday_and_fridays_is_due_on_the_next_working_day():
    names = ["bank_2026-04-01.csv"]  # Good Friday is the 3rd, and Easter Monday the 6th.
    options = {"text": DAILY, "every": "weekday", "within": "1wd", "each": None}
    for holidays in ("GB-ENG", ["2026-04-03", date(2026, 4, 6)]):
        assert late(names, "2026-04-07 23:59", holidays=holidays, **options) == {}
        assert late(names, "2026-04-09", holidays=holidays, **options) == {
            "bank_2026-04-07.csv": "was due by the end of 2026-04-08",
            "bank_2026-04-02.csv": "was due by the end of 2026-04-07",
        }
    assert late(["bank_2026-04-02.csv"], "2026-04-07", **options) == {
        "bank_2026-04-03.csv": "was due by the end of 2026-04-06"
    }
    sunday = late(["bank_2026-04-09.csv"], "2026-04-14", holidays="SA", **options)
    assert list(sunday) == ["bank_2026-04-12.csv"]


@pytest.mark.parametrize(
    ("text", "sent", "awaited"),
    [
        ("{day:%Y-Q%q}", "2025-Q3", "2025-Q4"),
        ("{day:Q%q %y}", "q3 25", "Q4 25"),
        ("{day:%Y%m}", "202509", "* for 2025-Q4"),
    ],
)
def test_a_quarters_file_is_due_some_working_days_after_it(text, sent, awaited):
    options = {"text": text, "every": "quarter", "within": "3wd", "each": None, "holidays": "DE-BY"}
    assert late([sent], "2026-01-07 23:59", **options) == {}
    assert late([sent], "2026-01-08", **options) == {awaited: "was due by the end of 2026-01-07"}


def test_since_and_until_bound_what_is_expected_and_a_value_may_have_its_own():
    each = {"branch": {"North": {}, "South": {"until": "2025-01"}, "West": {"since": date(2025, 3, 15)}}}
    names = ["Sales_North_2020-01.csv", "Sales_North_2025-02.csv"]
    found = lateness(names, "2026-06-01", each=each, since="2025", until="2025-Q1")
    assert [one.key[6:-5] for one in found.listed()] == [
        "North_2025-03",
        "West_2025-03",
        "North_2025-01",
        "South_2025-01",
    ]
    assert found.count == 4
    assert list(late([], "2026-06-01", since="2025", until="2025")) == ["every file for 2025-01 to 2025-12"]


def test_the_reason_names_what_may_be_the_awaited_file():
    names = ["Sales_North_2026-01.csv", "Sales_Wset_2026-01.csv"]
    each = {"branch": ["North", "South", "West"]}
    found = late(names, "2026-02-10", each=each, near=["Sales South Jan.csv"], failed=names[:1])
    assert found["Sales_North_2026-01*.csv"].endswith("Sales_North_2026-01.csv is there, but failed")
    assert (
        "almost match the pattern, and are ignored: Sales South Jan.csv" in found["Sales_South_2026-01*.csv"]
    )
    assert found["Sales_West_2026-01*.csv"].endswith(
        "-03; Sales_Wset_2026-01.csv came, which each= does not list"
    )


def test_a_long_silence_is_one_line_and_the_list_has_an_end():
    found = lateness(
        ["bank_1900-01-01.csv"], "2026-01-01 12:00", text=DAILY, every="day", within="1h", each=None
    )
    assert [one.key for one in found.listed()] == ["every file for 1900-01-02 to 2025-12-31"]
    assert found.count == (date(2025, 12, 31) - date(1900, 1, 1)).days

    names = [f"Sales_North_{year}-{month:02}.csv" for year in range(2016, 2026) for month in range(1, 13)]
    listed = list(late(names, "2026-01-10"))
    assert (len(listed), listed[0], listed[-1]) == (
        MOST_LATE_FILES_LISTED + 1,
        "Sales_South_2025-12*.csv",
        "70 more",
    )


@pytest.mark.parametrize("every", ["day", "weekday", "week", "month"])
def test_the_count_is_that_of_going_through_the_calendar(every):
    period_of = {"week": lambda day: day.isocalendar()[:2], "month": lambda day: (day.year, day.month)}.get(
        every, lambda day: day
    )
    for seed in range(30):
        rng = random.Random(seed)
        days = [date(2025, 11, 1) + timedelta(days=number) for number in range(120)]
        today, days = rng.choice(days), [day for day in days if every != "weekday" or day.weekday() < 5]
        sent = {(rng.choice(BRANCHES["branch"]), day) for day in rng.sample(days, rng.randint(1, 30))}
        first = period_of(min(day for _, day in sent))
        counted = (day for back in range(1, 9) if (day := today - timedelta(days=back)).weekday() < 5)
        cutoff = list(counted)[2] if every == "weekday" else today - timedelta(days=3)
        over = {period_of(day) for day in days if first <= period_of(day) < period_of(cutoff)}
        missing = {(branch, one) for branch in BRANCHES["branch"] for one in over} - {
            (branch, period_of(day)) for branch, day in sent
        }
        found = lateness(
            [f"{branch}_{day}" for branch, day in sent],
            str(today),
            text="{branch}_{day:%Y-%m-%d}",
            every=every,
        )
        assert found.count == len(list(found.overdue())) == len(missing)


@pytest.mark.parametrize(
    ("watch", "options", "advice"),
    [
        ("", "every='year', within='1d'", "weekday"),
        ("", "every='day', within='1.5wd'", "working days"),
        ("", "every='weekday', within='1000d'", "working days"),
        ("", "every='day', within='1wd', holidays=__import__('holidays').GB()", "GB-ENG"),
        ("", "every='day', within='1d', holidays='GB'", "change nothing"),
        ("", "every='day', within='1wd', holidays='England'", "GB-ENG"),
        ("", "every='day', within='1wd', holidays=['2026-02-30']", "A holiday must be a date"),
        ("", "every='day', within='1d', since='2026', until='2025-12'", "before since"),
        ("", "every='day', within='1d', each={'branch': {'North': '2026'}}", "its since and until"),
        ("pattern='{year:%Y}.csv'", "every='quarter', within='1d'", "give the quarter"),
        ("", "every='day', within='3 days'", "within must be"),
        ("", "every='day', within='1d', each={'branch': 'North'}", "a list of texts"),
        ("", "every='day', within='1d', each={'branch': ['North']}", "Write it into the pattern"),
        (
            f"pattern={MONTHLY!r}",
            "every='month', within='1d', each={'region': ['N']}",
            "one of: branch, month",
        ),
        (f"pattern={MONTHLY!r}", "every='month', within='1d', each={'month': ['2026-01']}", "Leave it out"),
        (f"pattern={MONTHLY!r}", "every='week', within='1d'", "names that give the day"),
    ],
)
def test_a_wrong_expectation_fails_when_the_flow_loads(files, watch, options, advice):
    files.flow(f"inbox({watch}).expect_files({options}).read()")
    with pytest.raises(FlowValidationError, match=advice):
        files.load()


def test_a_change_of_calendar_runs_no_step(files):
    versions = set()
    for calendar in ("within='1d'", "within='2wd', holidays='FR', until='2030'"):
        files.flow(f"inbox().expect_files(every='day', {calendar}).read()")
        versions.add(files.load().version)
    assert len(versions) == 1


def late_rows(site):
    return {file: row["reason"] for file, row in site.status().items() if row["state"] == "late"}


@pytest.mark.parametrize(
    ("watch", "steps"),
    [
        ("archive='../../archive', latest_by=('branch', 'month')", ".read()"),
        pytest.param("run_as='batch'", ".collect('.csv').map(helpers.read_file)", marks=pytest.mark.slow),
    ],
)
def test_status_chases_a_file_until_it_has_loaded(site, watch, steps):
    month = f"{date.today().replace(day=1) - timedelta(days=1):%Y-%m}"
    expect = f".expect_files(every='month', within='1ms', each={BRANCHES})"
    site.flow(f"inbox(pattern={MONTHLY!r}, extensions='.csv', {watch}){expect}{steps}")
    site.drop(f"Sales_North_{month}.csv")
    miss = site.drop(f"Sales_South_{month}.xlsx")
    site.sync()
    [(name, reason)] = late_rows(site).items()
    assert (name, reason.rpartition(": ")[2]) == (f"Sales_South_{month}*.csv", miss.name)
    assert ", 1 late" in site.command("status").output
    verdict = check(site, "files_arrived")
    assert (verdict.passed, verdict.metadata["late"].records[0].data["file"]) == (False, name)
    assert check(site).passed

    site.drop(f"Sales_South_{month}.csv", 2)
    assert late_rows(site)[name].endswith("is there, but has not loaded yet")
    site.sync()
    assert (late_rows(site), check(site, "files_arrived").passed) == ({}, True)


@pytest.mark.parametrize(
    "watch",
    [
        "",
        pytest.param("source='../../inbox/export.csv'", marks=pytest.mark.slow),
        pytest.param("archive='../../archive'", marks=pytest.mark.slow),
    ],
)
def test_with_no_date_in_its_name_a_file_counts_for_the_day_it_came(site, watch):
    site.flow(f"inbox({watch}).expect_files(every='day', within='1ms').read()")
    os.utime(
        site.drop("export.csv", 1), (time.mktime((date.today() - timedelta(days=2)).timetuple()) + 60,) * 2
    )
    site.sync()
    assert list(late_rows(site)) == [f"the file for {date.today() - timedelta(days=1)}"]
    site.drop("export.csv", 2)
    site.sync()
    assert late_rows(site) == {}


@pytest.mark.slow
def test_files_that_a_later_one_replaced_have_still_come(site):
    site.flow(f"inbox(pattern={DAILY!r}, latest_by=()).expect_files(every='day', within='1ms').read()")
    for age in (4, 3, 1):
        site.drop(f"bank_{date.today() - timedelta(days=age)}.csv", age)
    site.sync()
    assert list(late_rows(site)) == [f"bank_{date.today() - timedelta(days=2)}.csv"]
