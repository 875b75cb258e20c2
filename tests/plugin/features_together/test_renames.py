"""Files that are renamed, or saved again under another name."""

import shutil

import polars as pl
import pytest

from tests.plugin.test_follow_the_folder import FAIL_ON_NEGATIVE, ROWS, TABLE

pytestmark = pytest.mark.slow


def test_a_run_that_borrows_a_key_does_not_colour_it_for_another_file(two, no_backoff):
    (two.root / "rates").mkdir()
    shutil.copy(two.inbox / "a.csv", two.root / "rates")
    two.flow("inbox(source='../../rates').read()", name="lookup")
    two.flow("inbox(on_delete='remove').load('lookup').step(read).step(validate)", FAIL_ON_NEGATIVE)
    two.sync("lookup", "docs")
    (two.inbox / "a.csv").touch()
    two.drop("b.csv", -1)
    two.sync()
    assert two.colours() == {"a.csv": "MATERIALIZED", "b.csv": "FAILED"}
    (two.inbox / "b.csv").unlink()
    two.sync("lookup", "docs")
    assert two.colours() == {"a.csv": "MATERIALIZED"}


@pytest.mark.parametrize("delete_first", [True, False])
def test_a_file_saved_again_in_another_format_gives_its_rows_once(two, delete_first):
    two.flow("inbox().read().write_table('db.duckdb', 'docs')")
    two.sync()
    changes = [(two.inbox / "a.csv").unlink, lambda: two.drop("a.xlsx", 1)]
    for change in changes if delete_first else reversed(changes):
        change()
        two.sync()
    assert two.sql(ROWS) == [("a.xlsx", 1), ("b.csv", 2)]


def test_a_failing_file_keeps_its_last_good_output_through_a_rename(two, no_backoff):
    two.flow("inbox(on_delete='keep').step(read).step(validate)", FAIL_ON_NEGATIVE)
    two.sync()
    two.drop("a.csv", -1)
    two.sync()
    (two.inbox / "a.csv").rename(two.inbox / "c.csv")
    two.sync()
    assert two.outputs() == {"c.parquet": [1], "b.parquet": [2]}
    two.drop("c.csv", 3)
    two.sync()
    assert (two.outputs(), two.partitions()) == ({"b.parquet": [2], "c.parquet": [3]}, ["b.csv", "c.csv"])


def test_a_waiting_file_runs_once_its_old_name_is_used_again(two):
    two.flow(TABLE.format("on_code_change='keep'"))
    two.sync()
    (two.inbox / "a.csv").rename(two.inbox / "january.csv")
    two.sync()
    two.drop("a.csv", 5)
    two.sync()
    assert two.sql(ROWS) == [("a.csv", 5), ("b.csv", 2), ("january.csv", 1)]


def test_a_partitioned_dataset_is_undone_and_follows_a_rename(two):
    two.flow(
        "inbox().read().sink(lambda c: c.current.write_parquet(c.mirror.with_suffix('.parquet'), partition_by='n')).step(validate).step(lambda c: None)",
        FAIL_ON_NEGATIVE,
    )
    two.drop("bad.csv", -1)
    two.launch()
    (two.inbox / "a.csv").rename(two.inbox / "c.csv")
    two.launch()
    assert sorted(name.rpartition("/")[0] for name in two.outputs()) == ["b.parquet/n=2", "c.parquet/n=1"]


def test_a_file_that_is_no_longer_watched_gives_up_its_output(two, no_backoff):
    two.flow("inbox().read()")
    two.drop("a.xlsx", 7)
    two.sync()
    two.flow("inbox(extensions='xlsx').read()")
    two.sync()
    assert pl.read_parquet(two.out / "docs/a.parquet").item() == 7


def test_a_missing_one_file_source_is_named(two):
    two.flow("inbox(source='../../inbox/typo.csv').read()")
    assert "typo.csv is missing" in two.tick().skip_message


def test_a_file_with_other_rows_is_not_taken_for_one_saved_again(two):
    two.flow("inbox(on_delete='keep').read().write_table('db.duckdb', 'docs')")
    two.drop("a.xlsx", 7)
    two.sync()
    (two.inbox / "a.csv").unlink()
    two.sync()
    assert two.sql(ROWS) == [("a.csv", 1), ("a.xlsx", 7), ("b.csv", 2)]


def test_rows_follow_a_rename_even_if_the_steps_then_fail(two, no_backoff):
    code = "def not_final(context):\n    assert 'final' not in context.source.path.name"
    two.flow(TABLE.format("on_delete='keep'") + ".check(not_final)", code)
    two.sync()
    two.calls()
    (two.inbox / "a.csv").rename(two.inbox / "final.csv")
    two.sync()
    assert (two.outputs(), two.sql(ROWS)) == (
        {"final.parquet": [1], "b.parquet": [2]},
        [("b.csv", 2), ("final.csv", 1)],
    )
    assert two.states()["final.csv"] == "failed"
    (two.inbox / "final.csv").rename(two.inbox / "c.csv")
    two.sync()
    assert (two.outputs(), two.sql(ROWS)) == (
        {"b.parquet": [2], "c.parquet": [1]},
        [("b.csv", 2), ("c.csv", 1)],
    )
    assert two.partitions() == ["b.csv", "c.csv"]
    assert set(two.calls()) == {"c.csv", "final.csv"}
