"""`incremental` and `map(cache=True)`."""

import os
import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from data_engine import FlowExecutionError
from tests.support.site import Site

QUICK = settings(
    derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
ROWS = """
def rows(context):
    return pl.read_parquet(PROJECT / "rows.parquet")

def same(frame):
    for key in frame["id"]:
        note(key)
    return frame

def spread(frame):
    return same(frame).with_columns(part=pl.int_ranges(pl.col("n").fill_null(0))).explode("part").drop_nulls("part").reverse()

def gate(context):
    assert not (PROJECT / "fail").exists()
    return context.current
"""
BATCH = "inbox(run_as='batch').collect('csv').map(one, cache=True, max_parallel=2).step(stack).step(gate)"
FILES = f"""{ROWS}
def one(file):
    note(file.name)
    return pl.read_csv(file.path).with_columns(file=pl.lit(file.name))

def stack(context):
    return pl.concat(context.current)
"""


def run_rows(site, rows):
    pl.DataFrame(rows, schema={"id": pl.Int64, "n": pl.Int64}, orient="row").write_parquet(
        site.root / "rows.parquet"
    )
    return site.load().run_once()[0].current


@pytest.mark.slow
@QUICK
@given(
    st.sampled_from(["same", "spread"]),
    st.lists(
        st.tuples(st.dictionaries(st.integers(0, 4), st.none() | st.integers(0, 2)), st.booleans()),
        max_size=6,
    ),
)
def test_incremental_equals_computing_from_scratch(tmp_path, fn, versions):
    site = Site(Path(tempfile.mkdtemp(dir=tmp_path)))
    site.flow(f"Flow(group='Docs').step(rows).incremental({fn}, key='id', chunk_size=2).step(gate)", ROWS)
    done = {}
    for rows, fails in versions:
        if fails:
            (site.root / "fail").touch()
            with pytest.raises(FlowExecutionError, match="Gate"):
                run_rows(site, list(rows.items()))
            (site.root / "fail").unlink()
        else:
            result = run_rows(site, list(rows.items())).rows()
            spread = [(key, n, part) for key, n in rows.items() for part in reversed(range(n or 0))]
            assert result == (spread if fn == "spread" else list(rows.items()))
        assert site.calls() == sorted(str(key) for key, _ in rows.items() - done.items())
        done = done if fails else rows


@pytest.mark.slow
@QUICK
@given(
    st.lists(
        st.dictionaries(st.sampled_from(["a.csv", "b.csv", "c.csv"]), st.integers(1, 2), min_size=1),
        max_size=5,
    )
)
def test_a_cached_map_equals_reading_every_file(tmp_path, versions):
    site = Site(Path(tempfile.mkdtemp(dir=tmp_path)))
    site.flow(BATCH, FILES)
    done = {}
    for version in versions:
        for file in site.inbox.iterdir():
            file.unlink()
        for name, value in version.items():
            os.utime(site.drop(name, value), (0, 0))
        assert site.load().run_once()[0].current.rows() == [(version[name], name) for name in sorted(version)]
        assert site.calls() == sorted(name for name, _ in version.items() - done.items())
        assert len(list(site.workspace.glob(".state/flows/docs/units/*/*"))) == len(version)
        done = version


@pytest.mark.parametrize(
    ("rows", "words"), [([(1, 1), (1, 2)], "duplicates in 2 rows"), ([(1, 1), (None, 2)], "null in 1 row")]
)
def test_duplicate_or_null_keys_are_an_error(files, rows, words):
    files.flow("Flow(group='Docs').step(rows).incremental(same, key='id')", ROWS)
    with pytest.raises(FlowExecutionError, match=words):
        run_rows(files, rows)


def test_a_key_that_was_not_given_is_an_error(files):
    files.flow("Flow(group='Docs').step(rows).incremental(lambda frame: frame * 2, key='id')", ROWS)
    with pytest.raises(FlowExecutionError, match="not given"):
        run_rows(files, [(1, 1)])


def test_one_edit_among_200_workbooks_calls_the_reader_once(site):
    site.flow(BATCH.replace("'csv'", "'xlsx'"), FILES.replace("pl.read_csv", "helpers.read_file"))
    workbook = site.drop("0.xlsx", 1).read_bytes()
    for number in range(200):
        (site.inbox / f"{number}.xlsx").write_bytes(workbook)
    site.sync()
    assert len(site.calls()) == 200
    site.drop("7.xlsx", 2)
    site.sync()
    assert site.calls() == ["7.xlsx"]
    assert sum(site.outputs()["docs.parquet"]) == 201
    assert site.metadata("docs")["One: files cached"] == 199


def test_the_cache_moves_only_on_success_and_is_dropped_with_code_or_config(files):
    files.flow(BATCH, FILES)
    files.drop("a.csv")
    (files.root / "fail").touch()
    with pytest.raises(FlowExecutionError):
        files.load().run_once()
    files.calls()
    for change, calls in [
        ((files.root / "fail").unlink, ["a.csv"]),
        (lambda: None, []),
        (lambda: files.write("config/rates.toml", "x = 1"), ["a.csv"]),
        (lambda: files.flow(BATCH, f"{FILES}\nEDITED = 1"), ["a.csv"]),
    ]:
        change()
        files.load().run_once()
        assert files.calls() == calls
