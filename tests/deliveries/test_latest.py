"""`latest_by`: a resend replaces its original."""

import itertools
from datetime import date, timedelta

import pytest

from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.errors import FlowExecutionError
from data_engine.runtime.tick import recover_and_look
from data_engine.testing import run_flow
from tests.support.direct import Direct

WATCH = "pattern='Sales_{branch}_{month:%Y-%m}*.csv', latest_by=('branch', 'month')"
WRITES = ".step(noted).read(columns={'n': pl.Int64}).write_parquet().write_table('db.duckdb', 'docs')"
NOTED = "def noted(context): note(context.source.path.name)"
FIRST, SECOND, THIRD = (
    "Sales_North_2026-03.csv",
    "sales_NORTH_2026-03 (2).csv",
    "Sales_North_2026-03 final.csv",
)
SOUTH = "Sales_South_2026-03.csv"


@pytest.fixture
def sales(site):
    site.flow(f"inbox({WATCH}){WRITES}", NOTED)
    return site


def rows(site):
    """The table's values, which the Parquet files must agree with."""
    table = sorted(n for (n,) in site.sql("SELECT n FROM docs"))
    assert table == sorted(n for values in site.outputs().values() for n in values)
    return table


@pytest.mark.slow
@pytest.mark.parametrize("order", list(itertools.permutations([1, 2, 3])), ids=str)
def test_the_order_of_arrival_does_not_matter(sales, deliver, order):
    for count, number in enumerate(order, 1):
        deliver([FIRST, SECOND, THIRD][number - 1], number, at=number)
        sales.sync()
        assert rows(sales) == [max(order[:count])]
    status = sales.status()
    assert {status[name]["reason"] for name in (FIRST, SECOND)} == {f"replaced by {THIRD}, which is later"}


def test_a_latest_file_that_fails_or_goes_leaves_the_one_before(sales, deliver):
    for name, number in ((FIRST, 1), (SECOND, 2), (SOUTH, 10)):
        deliver(name, number, at=number)
    deliver(THIRD, "tbc", at=3)
    sales.sync()
    assert (rows(sales), sales.calls()) == ([2, 10], sorted([SECOND, THIRD, SOUTH]))
    assert sales.states() == {FIRST: "superseded", SECOND: "done", THIRD: "failed", SOUTH: "done"}

    deliver(THIRD, 3, at=3)
    sales.sync()
    assert (rows(sales), sales.calls()) == ([3, 10], [THIRD])

    deliver(THIRD, "broken again", at=4)
    sales.sync()
    assert rows(sales) == [2, 10]

    (sales.inbox / SECOND).unlink()
    sales.sync()
    assert rows(sales) == [1, 10]
    assert (sales.states()[FIRST], sales.states()[THIRD]) == ("done", "failed")


@pytest.mark.parametrize("change", ["resend", "deletion"])
def test_no_reader_sees_both_or_neither(site, deliver, monkeypatch, change):
    site.flow(f"inbox({WATCH}){WRITES}", NOTED)
    deliver(FIRST, 1, at=1)
    deliver(SECOND, 2, at=2)
    site.load().run_once()
    seen, apply = [], DuckDBDestination.apply

    def watched(*arguments):
        apply(*arguments)
        seen.append(site.sql("SELECT n FROM docs"))

    monkeypatch.setattr(DuckDBDestination, "apply", watched)
    deliver(THIRD, 3, at=3) if change == "resend" else (site.inbox / SECOND).unlink()
    site.sync()
    assert {tuple(table) for table in seen} == {((3 if change == "resend" else 1,),)}


def test_fields_decide_before_the_modified_time_and_the_name_last(files, deliver):
    files.flow("inbox(pattern='stock_{day:%d.%m.%Y}_v{version:d}*.csv', latest_by=()).read().write_parquet()")
    names = [
        "stock_31.01.2026_v11.csv",
        "stock_01.02.2026_v9.csv",
        "stock_01.02.2026_v10.csv",
        "stock_01.02.2026_v10b.csv",
    ]
    for number, (name, at) in enumerate(zip(names, [9, 8, 1, 1], strict=True)):
        deliver(name, number, at=at)
        files.load().run_once()
        assert list(files.outputs().values()) == [[number]]


@pytest.mark.slow
def test_a_resend_with_the_same_bytes_and_a_touched_original_count_once(sales, deliver):
    deliver(FIRST, 1, at=1)
    sales.sync()
    deliver(SECOND, 1, at=2)
    sales.sync()
    assert (rows(sales), sales.states()) == ([1], {FIRST: "superseded", SECOND: "done"})
    deliver(FIRST, 1, at=3)
    sales.sync()
    assert (rows(sales), sales.states()) == ([1], {FIRST: "superseded", SECOND: "done"})


@pytest.mark.slow
def test_adding_and_dropping_latest_by_follows_the_code(site, deliver):
    deliver(FIRST, 1, at=1)
    deliver(SECOND, 2, at=2)
    for options, expected in (("", [1, 2]), (WATCH, [2]), ("", [1, 2])):
        site.flow(f"inbox({options}){WRITES}", NOTED)
        site.sync()
        assert rows(site) == expected


READ = """
def read_one(file):
    return helpers.read_file(file, columns={"n": pl.Int64})

def read_all(context):
    return [read_one(file) for file in context.current]

def stack(context):
    note("stacked")
    return pl.concat(context.current)
"""


def batch(site, reading=".map(read_one)", code=""):
    site.flow(f"inbox({WATCH}, run_as='batch').collect('.csv'){reading}.step(stack)", READ + code)


def test_a_batch_takes_the_latest_of_each(site, deliver):
    batch(site)
    for name, number in ((FIRST, 1), (SECOND, 2), (SOUTH, 10)):
        deliver(name, number, at=number)
    site.sync()
    assert sorted(site.outputs()["docs.parquet"]) == [2, 10]
    assert f"superseded {FIRST}: replaced by {SECOND}" in site.command("status", "docs").output

    deliver(THIRD, "tbc", at=3)
    site.sync()
    assert site.states() == {None: "done", FIRST: "superseded", THIRD: "failed"}
    assert '"tbc"' in site.status()[THIRD]["reason"]
    assert site.tick().skip_message.startswith(f"{THIRD} failed.")


@pytest.mark.parametrize(
    "reading",
    [".map(read_one)", ".step(read_all)", pytest.param(".map(read_one, cache=True)", marks=pytest.mark.slow)],
)
def test_in_a_batch_only_the_latest_that_loads_counts(files, deliver, reading):
    batch(files, reading)
    direct = Direct(files)

    def synced():
        direct.sync()
        failed = [
            key for key, one in recover_and_look(direct.open()).batch_files.items() if one.state == "failed"
        ]
        return sorted(files.outputs()["docs.parquet"]), sorted(failed), len(files.calls())

    for name, value, at in ((FIRST, 1, 1), (SECOND, "tbc", 2), (THIRD, "tbc", 3), (SOUTH, 10, 1)):
        deliver(name, value, at=at)
    assert synced() == ([1, 10], sorted([SECOND, THIRD]), 1)
    deliver(SOUTH, 10, at=2)  # Only touched.
    assert synced() == ([1, 10], sorted([SECOND, THIRD]), 0)
    deliver(SECOND, 2, at=2)
    assert synced() == ([2, 10], [THIRD], 1)
    (files.inbox / SECOND).unlink()
    assert synced() == ([1, 10], [THIRD], 1)

    deliver(FIRST, "tbc", at=1)  # With no good file left in a group, the batch fails and keeps its output.
    assert (synced(), direct.states()) == (([1, 10], [THIRD], 0), {"": "failed"})
    deliver(FIRST, 4, at=1)
    assert synced() == ([4, 10], [THIRD], 1)
    deliver(THIRD, 3, at=3)
    assert synced() == ([3, 10], [], 1)


def test_a_file_that_a_batch_passes_over_is_still_late(files, deliver):
    flow = "inbox(pattern='stock_{month:%Y-%m}.csv', latest_by=(), run_as='batch')"
    files.flow(f"{flow}.expect_files(every='month', within='1d').collect('csv').map(read_one)", READ)
    months = [f"{date.today().replace(day=15) - timedelta(days=days):%Y-%m}" for days in (90, 60)]
    deliver(f"stock_{months[0]}.csv", 1, at=1)
    deliver(f"stock_{months[1]}.csv", "tbc", at=2)
    (direct := Direct(files)).sync()
    assert f"stock_{months[1]}.csv" in [late.key for late in recover_and_look(direct.open()).late]


def test_a_batch_does_not_take_an_earlier_file_because_the_latest_is_open_elsewhere(files, deliver):
    batch(files, ".map(locked)", f"def locked(file):\n    if file.name == {SECOND!r}: raise PermissionError")
    deliver(FIRST, 1, at=1)
    deliver(SECOND, 2, at=2)
    with pytest.raises(FlowExecutionError, match="PermissionError"):
        files.load().run_once()
    assert files.calls() == []


def test_a_bad_file_that_a_batch_passes_over_is_reported_to_scripts_and_downstream(files, deliver):
    batch(files)
    files.flow("Flow(group='Docs').load('docs')", name="total")
    good, bad = deliver(FIRST, 1, at=1), deliver(SECOND, "tbc", at=2)
    with pytest.raises(FlowExecutionError, match="tbc"):
        files.load().run_once()
    assert files.outputs() == {"docs.parquet": [1]}
    files.load("total").run_once()
    [file] = Direct(files).open("total").files().values()
    assert list(file.latest.left_out) == [f"ws/docs: {SECOND}"]
    with pytest.raises(FlowExecutionError, match="tbc"):
        run_flow("docs", files={FIRST: good, SECOND: bad})


@pytest.mark.parametrize(("errors", "expected"), [(1, [2]), (99, [1])])
def test_a_batch_retries_an_error_before_it_takes_an_earlier_file(
    files, deliver, no_backoff, errors, expected
):
    code = f"""
def flaky(file):
    if file.name == {SECOND!r}:
        note("tried")
        if (PROJECT / "calls.log").read_text().count("tried") <= {errors}:
            raise RuntimeError("the service is busy")
    return read_one(file)
"""
    batch(files, ".map(flaky)", code)
    deliver(FIRST, 1, at=1)
    deliver(SECOND, 2, at=2)
    Direct(files).sync()
    assert files.outputs() == {"docs.parquet": expected}
