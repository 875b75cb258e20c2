import unicodedata
from datetime import date, datetime

import polars as pl
import pytest

from data_engine import Flow, FlowExecutionError, FlowValidationError

SALES = "Sales_{branch}_{month:%Y-%m}*.csv"
MARCH = date(2026, 3, 1)


def watching(pattern, **options):
    return Flow(group="G").watch(mode="manual", source="inbox", pattern=pattern, **options)


@pytest.mark.parametrize(
    ("pattern", "name", "fields"),
    [
        (SALES, "Sales_North_2026-03.csv", {"branch": "North", "month": MARCH}),
        (SALES, "old/SALES_New York_2026-03 (2).CSV", {"branch": "New York", "month": MARCH}),
        (SALES, "Sales_North_East_2026-03_2026-04.csv", {"branch": "North_East", "month": MARCH}),
        (SALES, "Sales_North _2026-03.csv", {"branch": "North", "month": MARCH}),
        (SALES, unicodedata.normalize("NFD", "Sales_Köln_2026-03.csv"), {"branch": "Köln", "month": MARCH}),
        (SALES, "Sales_North_2026-13.csv", None),
        (SALES, "Sales_North_2026-03.csv.bak", None),
        ("*{version:d}.csv", "report12.csv", {"version": 12}),
        ("{month:%B %Y}.csv", "march 2026.csv", {"month": MARCH}),
        ("*{month:%B %Y}.csv", "Sales March 2026.csv", {"month": MARCH}),
        ("{branch}{month:%B%Y}.csv", "NorthMarch2026.csv", {"branch": "North", "month": MARCH}),
        ("*{month:%Y-%m}*.csv", "Sales 2026-03 resent 2026-04-02.csv", {"month": MARCH}),
        ("*_{month:%Y-%m}*.csv", "Sales_2026-03_resent_2026-04-02.csv", {"month": MARCH}),
        ("*{day:%Y%m%d}*.csv", "export_20260301120101.csv", {"day": MARCH}),
        ("*{day:%Y%m%d}*.csv", "account_40110215_20260301.csv", {"day": MARCH}),
        ("*{day:%Y%m%d}*.csv", "account_20456789_20260301.csv", {"day": MARCH}),
        (SALES, "Sales_North_2206-03.csv", None),
        ("*_{branch}_{month:%Y-%m}.csv", "Net_Sales_North_2026-03.csv", {"branch": "North", "month": MARCH}),
        ("x_{at:%Y%m%d_%H%M}.csv", "x_20260301_0930.csv", {"at": datetime(2026, 3, 1, 9, 30)}),
        ("{branch}/*.csv", "North/a.csv", {"branch": "North"}),
        ("{branch}/*.csv", "North/old/a.csv", None),
        ("**/{branch}/a.csv", "2026/q1/North/a.csv", {"branch": "North"}),
        ("{month:%Y/%m}/*.csv", "2026/03/a.csv", {"month": MARCH}),
        ("Q1 [final] {{x}}.csv", "Q1 [final] {x}.csv", {}),
    ],
)
def test_a_name_gives_its_fields(files, pattern, name, fields):
    files.drop(name)
    contexts = watching(pattern).step(lambda context: None).run_once()
    assert [context.fields for context in contexts] == ([] if fields is None else [fields])


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        ("Sales_{branch.csv", "lone {. Write {branch} for text"),
        ("Sales_{}.csv", "names no field"),
        ("{a}_{A}.csv", "Write * for the second"),
        ("{month:YYYY-MM}.csv", "{month:%Y-%m} for a date"),
        ("{month:%m}.csv", "Add %Y"),
        ("{month:%Y-%M}.csv", "Write %m for the month"),
        ("{day:%Y-%M-%d}.csv", "Add %m"),
        ("Sales_{branch}*.csv", "as in {branch}_*"),
        ("*{branch}.csv", "as in *_{branch}"),
        ("{a}{b}.csv", "as in {a}_{b}"),
        ("Sales_??.csv", "Write * for any text"),
        ("in\\*.csv", "forward slashes"),
        ("/in/*.csv", "under the source"),
        ("./*.csv", "under the source"),
    ],
)
def test_a_bad_pattern_says_what_to_write(pattern, advice):
    with pytest.raises(FlowValidationError) as refusal:
        watching(pattern)
    assert advice in str(refusal.value)


def test_latest_by_must_name_fields_of_the_pattern(files):
    files.flow(f"inbox(pattern={SALES!r}, latest_by=['region']).read()")
    with pytest.raises(
        FlowValidationError, match=r"docs.py, line \d+: latest_by names 'region'.*branch, month"
    ):
        files.load()


def test_read_adds_the_fields_and_a_column_of_that_name_must_agree(files):
    flow = watching(SALES).read()
    files.drop("Sales_North_2026-03.csv", Branch=["north", None], n=[1, 2])
    assert flow.preview().rows() == [("north", 1, MARCH), ("North", 2, MARCH)]
    files.drop("Sales_North_2026-03.csv", month=[date(2026, 3, 17)])
    assert flow.preview().equals(pl.DataFrame({"month": [date(2026, 3, 17)], "branch": ["North"]}))
    files.drop("Sales_North_2026-03.csv", branch=["South"])
    with pytest.raises(FlowExecutionError, match=r'branch is "North", but its column "branch" holds "South"'):
        flow.preview()


def test_a_field_is_spelled_as_each_lists_it_so_that_one_branch_has_one_total(files):
    for name in ("Sales_North_2026-01.csv", "sales_NORTH_2026-02.csv", "Sales_WEST_2026-02.csv"):
        files.drop(name)
    flow = watching(SALES).expect_files(every="month", within="3d", each={"branch": ["North"]}).read()
    assert sorted(context.current["branch"].item() for context in flow.run_once()) == [
        "North",
        "North",
        "WEST",
    ]


def test_status_tells_a_near_miss_from_a_stranger(site):
    site.flow(f"inbox(pattern={SALES!r}).read()")
    near = [
        "Sales North 2026-03.csv",
        "Copy of Sales_North_2026-03.csv",
        "Slaes_North_2026-3.csv",
    ]
    for name in [*near, "notes.csv", "Sales_North_2026-03.xlsx", "Sales_North_2026-13.csv"]:
        site.drop(name)
    output = site.command("status", "docs").output
    assert [name for name in near if f"{name}: almost matches the pattern {SALES}" not in output] == []
    assert f"2026-03.xlsx: it has .xlsx, and the pattern {SALES} takes only .csv" in output
    assert "2026-13.csv: the calendar has no 2026-13, the month in" in output
    assert "notes.csv: does not match the pattern" in output
